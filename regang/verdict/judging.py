"""Runs a pod through the operator's rules, then through ours."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from regang.api import names
from regang.kube.meta import epoch
from regang.kube.pods import Pod, is_device
from regang.verdict import containers, custom
from regang.verdict.case import Case
from regang.verdict.containers import Exit
from regang.verdict.model import Evidence, Verdict
from regang.verdict.rules import first_match
from regang.verdict.rules.rule import Blame, Rule

if TYPE_CHECKING:
    from regang.api import policy

GRACE = 180

_LONGEST_QUOTE = 1024
_DEVICE_NAME = re.compile(r"(?:devices?|unavailable for|resource:) ([\w.-]{1,253}/[\w.-]{0,62}\w)")


def classify(
    pod: Pod | Mapping[str, Any],
    *,
    now: float | None = None,
    logs: Mapping[str, str] | None = None,
    rules: Sequence[policy.Rule] = (),
    events: Sequence[tuple[str, str]] = (),
    grace: float = GRACE,
) -> Verdict | None:
    """Says whose fault a pod's failure is, or returns None if nothing is wrong with it.

    Args:
        pod: A pod, or its JSON as a mapping.
        now: Seconds since the epoch. If None, every grace period has run out.
        logs: The last lines of the logs, by container name. See `log_containers`.
        rules: The operator's rules, which are tried first.
        events: The reason and message of each of the pod's Events.
        grace: How many seconds a pod may be stuck, starting or ending, before it gets a verdict.
    """
    if not isinstance(pod, Pod):
        pod = msgspec.convert(pod, Pod)
    if pod.status.phase == "Succeeded":
        return None
    case = Case(pod, now=now, grace=grace, logs=logs or {}, events=events)
    if not case.troubled:
        return None
    if matched := custom.first_match(case, rules):
        return _operators_verdict(case, *matched)
    rule = first_match(case)
    return _verdict(case, rule) if rule else None


def log_containers(pod: Pod, rules: Sequence[policy.Rule] = ()) -> list[str]:
    """Returns the containers whose last lines could change the verdict."""
    case = _plain_case(pod)
    if not (case.failed and case.troubled and case.first):
        return []
    wanted = custom.log_containers(case, rules)
    first = case.first
    if (
        first.ran
        and _log_could_show_a_fault(case, first)
        and not custom.first_match(case, rules)
        and not first_match(case, until_output=True)
    ):
        wanted.append(first.container)
    return list(dict.fromkeys(wanted))


def failed_at(pod: Pod) -> float | None:
    """Returns when the failure began, as nearly as the status tells, or None if there is none."""
    case = _plain_case(pod)
    if not case.failed:
        return None
    first = case.first
    times = [case.disruption and case.disruption.at, first and first.at]
    if case.stall and case.stall.last_transition_time:
        times.append(epoch(case.stall.last_transition_time))
    if known := [time for time in times if time and math.isfinite(time)]:
        return min(known)
    ready = case.pod.condition("Ready")
    stamp = pod.status.start_time or pod.metadata.creation_timestamp
    # A rejection's later statuses get fresh conditions, but the pod failed as it arrived.
    if ready and ready.last_transition_time and not containers.never_started(pod):
        stamp = ready.last_transition_time
    return epoch(stamp) if stamp else None


def _log_could_show_a_fault(case: Case, ended: Exit) -> bool:
    """Returns whether the container depended on a device, a peer, a mount or a store."""
    if ended.executor:
        return not ended.names_its_error
    return (
        case.held_device(ended.container)
        or names.GANG in case.pod.metadata.labels
        or any(volume.may_be_remote for volume in case.pod.spec.volumes)
    )


def _plain_case(pod: Pod) -> Case:
    """Builds a case from the pod's status alone, with every grace period over."""
    return Case(pod, now=None, grace=GRACE, logs={}, events=())


def _verdict(case: Case, rule: Rule) -> Verdict:
    """Builds the verdict of a built-in rule that matched."""
    summary = rule.summary.format(
        node=_node(case),
        container=case.first.container if case.failed and case.first else case.stuck_container,
        code=case.first.state.exit_code if case.first else "",
        kubelet=_quote(case.pod.status.message or case.pod.status.reason),
        stall=_quote(case.stall.message if case.stall else ""),
        disruption=_quote(case.disruption.message if case.disruption else ""),
    )
    return Verdict(
        cause=rule.blame.cause,
        rule=rule.name,
        node_at_fault=rule.blame.node_at_fault,
        summary=summary.removesuffix(": "),
        evidence=rule.blame.evidence,
        resource=_device(case) if rule.about_device else None,
        unclear=rule.blame is Blame.UNCLEAR,
    )


def _operators_verdict(case: Case, rule: policy.Rule, evidence: Evidence) -> Verdict:
    """Builds the verdict of an operator's rule that matched."""
    said = _quote(case.pod.status.message)
    summary = f"the cluster's rule {rule.name} matched the pod on node {_node(case)}: {said}"
    return Verdict(
        cause=rule.cause,
        rule=rule.name,
        node_at_fault=rule.node_at_fault,
        summary=summary.removesuffix(": "),
        evidence=evidence if rule.node_at_fault else Evidence.NONE,
        resource=_device(case) if rule.node_at_fault else None,
    )


def _node(case: Case) -> str:
    return case.pod.spec.node_name or "(none)"


def _quote(words: str) -> str:
    """Shortens the platform's message to one line for a summary."""
    return " ".join(words[:_LONGEST_QUOTE].split())


def _device(case: Case) -> str | None:
    """Returns the device that the kubelet names, or else the pod's own, a GPU before any other."""
    named = _DEVICE_NAME.findall(case.pod.status.message)
    if case.first and case.first.unhealthy_device:
        named.append(case.first.unhealthy_device)
    own = sorted(case.pod.devices(), key=lambda name: "gpu" not in name and "/mig-" not in name)
    return next((name for name in named + own if is_device(name) and ":" not in name), None)
