"""What `hack.fuzz` feeds, and what must hold whatever it is fed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from regang.api import health, names
from regang.api.policy import Quarantine
from regang.argo import error_status
from regang.argo.workflow import Workflow
from regang.kube import quantity
from regang.kube.pods import Pod
from regang.verdict import classify
from regang_controller.controllers.nodehealth import strikes
from regang_controller.services import status_rewrite
from regang_plugin.inheritance import NotYet
from regang_plugin.protocol import Call, Refusal
from regang_plugin.steps import Step
from tests.builders import GPU, node, raw_pod
from tests.scheduler.planner import plan, snapshot_of
from tests.verdict.cases import CASES

_NOW, _STAMP = 1_800_000_000, "2027-01-15T08:00:00Z"
_OWNER = {"name": "wf", "namespace": "team", "uid": "1"}
_NODES = [node(f"n{i}", labels={"zone": "ab"[i % 2], "size": str(i)}) for i in range(4)]


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: list[object]
    refusals: tuple[type[Exception], ...] = ()


def _review(data: bytes) -> None:
    """The status webhook's decision. Reshaping a pod must not change its verdict."""
    pod = msgspec.json.decode(data, type=Pod)
    verdict = classify(pod)
    if verdict is None or pod.status.phase != "Failed" or error_status.error_marker(pod):
        return
    raw = json.loads(msgspec.json.encode(pod))
    if not _named(raw):
        return
    mark = status_rewrite.new_error_marker(
        verdict.rule, verdict.summary, original=pod.status.message, at=_STAMP
    )
    raw["status"] = status_rewrite.rewrite_status(raw, mark)
    assert classify(raw) == verdict


def _named(pod: dict) -> bool:
    """The API server sees to this."""
    containers, status = pod.get("spec", {}).get("containers", []), pod["status"]
    entries = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
    entries += containers + pod.get("spec", {}).get("initContainers", [])
    return bool(containers) and all("name" in each for each in entries)


def _plugin_body(data: bytes) -> None:
    template = b'{"name": "train", "plugin": {"gang": %s}}' % data
    call = Call(msgspec.convert({"metadata": _OWNER}, Workflow), msgspec.Raw(template))
    inherited = {"podSpecPatch": "containers: [{name: main, env: [{name: A, value: b}]}]"}
    inherited |= {"volumes": [{"name": "ssh", "emptyDir": {}}], "tolerations": [{"key": "a"}]}
    status = {"nodes": {"wf": {"name": "wf"}}}
    workflow = msgspec.convert({"metadata": _OWNER, "spec": inherited, "status": status}, Workflow)
    msgspec.json.encode(Step(call, msgspec.Raw(data)).gang(workflow, inherited))


def _bodies() -> list[object]:
    files = sorted(Path(__file__).parents[1].glob("examples/*.yaml"))
    templates = [t for f in files for t in yaml.safe_load(f.read_text())["spec"]["templates"]]
    return [each["plugin"]["gang"] | {"id": "wf/0"} for each in templates if "plugin" in each]


def _quantity(data: bytes) -> None:
    text = msgspec.json.decode(data, type=str | int | float)
    assert all(abs(quantity.amount(name, text)) < 2**63 for name in ("cpu", "memory"))


def _selectors(data: bytes) -> None:
    """A plan is made or refused, and leaves no trace."""
    spec = json.loads(data)
    constraints = {key: spec[key] for key in _CONSTRAINED if isinstance(spec, dict) and key in spec}
    snapshot = snapshot_of(_NODES)
    plan(snapshot, [raw_pod(f"p{i}", labels={"app": "a"}, **constraints) for i in range(3)])
    assert not snapshot.occupancy.marked(None)


_OWN = {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a"]}]}}
_TERM = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["0"]}]}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_CONSTRAINED = {
    "nodeSelector": {"zone": "b"},
    "tolerations": [{"key": "a", "operator": "Exists", "effect": "NoSchedule"}],
    "topologySpreadConstraints": [
        _OWN | {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    ],
    "affinity": {
        "nodeAffinity": {
            _REQUIRED: {"nodeSelectorTerms": [_TERM]},
            _PREFERRED: [{"weight": 1, "preference": _TERM}],
        },
        "podAffinity": {_REQUIRED: [_OWN | {"topologyKey": "zone", "namespaceSelector": {}}]},
        "podAntiAffinity": {
            _PREFERRED: [{"weight": 1, "podAffinityTerm": _OWN | {"topologyKey": "size"}}]
        },
    },
}


def _annotation(data: bytes) -> None:
    """Whatever the record held, the next one can be stored and read back."""
    machine = node()
    machine.metadata.annotations[names.HEALTH] = data.decode()
    failure = strikes.NodeFailure(
        at=_NOW, rule="r", namespace="team", pod="p", resource=GPU, spoofable=False
    )
    record = strikes.advance(health.read(machine), machine, [failure], Quarantine(), _NOW)
    strikes.next_change(record)
    stored = health.patch(machine, record, tainted=True)["metadata"]["annotations"][names.HEALTH]
    machine.metadata.annotations[names.HEALTH] = stored
    assert health.read(machine).state == record.state


_STRIKE = {"at": _STAMP, "rule": "r", "pod": "team/p"}
_RECORD = {"version": 1, "state": "Quarantined", "until": _STAMP, "lastEnd": _STAMP, "repeats": 1}
_RECORD |= {"strikes": [_STRIKE], "accused": _STRIKE, "resource": GPU, "sawZero": True}
_BAD_JSON = (msgspec.DecodeError,)
_BAD_VALUE = (*_BAD_JSON, ValueError)

TARGETS = {
    "review": Target(_review, [case["pod"] for case in CASES], _BAD_VALUE),
    "plugin": Target(_plugin_body, _bodies(), (Refusal, NotYet)),
    "quantity": Target(_quantity, ["500m", "16Gi", "1e3", "+.5", 2], _BAD_VALUE),
    "selectors": Target(_selectors, [_CONSTRAINED], _BAD_JSON),
    "annotation": Target(_annotation, [_RECORD, _RECORD | {"hold": {"at": _STAMP}}]),
}
