"""Builds Incidents as the controller stores them. Times are seconds after START."""

import itertools
from datetime import UTC, datetime

import msgspec

from regang.api import names
from regang.api.incident import Failure, Host, Incident, IncidentSpec, Recovery
from regang.kube.meta import Meta

START = 1_800_000_000
_numbers = itertools.count()


def at(seconds, start=START):
    return None if seconds is None else datetime.fromtimestamp(int(start + seconds), UTC)


def failure(failed, *, started=None, restarted=None, stopped=None, start=START, **fields):
    fields = {
        "id": f"failure-{next(_numbers)}",
        "gpus": 8,
        "recovery": Recovery.WAITING if restarted is None else Recovery.SUCCEEDED,
        "idle_until": at(restarted, start),
    } | fields
    times = {"started_at": started, "failed_at": failed}
    times |= {"stopped_at": stopped, "restarted_at": restarted}
    return Failure(**fields, **{name: at(each, start) for name, each in times.items()})


def incident(*failures, namespace="vision", node="gpu-1", provider_id="", **fields):
    fields = {"cause": "infrastructure", "rule": "gpu-ecc-error", "evidence": "platform"} | fields
    spec = IncidentSpec(node=Host(node, provider_id, "H100"), failures=failures, **fields)
    return Incident(Meta(failures[0].id, namespace), spec=spec)


def manifest(stored):
    return {"apiVersion": names.API_VERSION, "kind": "Incident", **msgspec.to_builtins(stored)}
