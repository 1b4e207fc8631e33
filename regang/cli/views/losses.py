"""Adds up what the infrastructure's failures cost."""

import sys
from collections import Counter
from collections.abc import Callable

import msgspec

from regang.api import names
from regang.cli.views import gpus
from regang.cli.views.verdicts import Shown, Unreadable, View
from regang.incidents import totals
from regang.kube.meta import epoch, timestamp
from regang.kube.pods import Pod
from regang.verdict import failed_at, log_containers


class RuleLoss(View):
    """The pods and GPU time lost to one rule."""

    rule: str
    cause: str
    pods: int
    gpu_hours: float
    unclear: bool


class NodeLoss(View):
    """The pods and GPU time lost on one node."""

    node: str
    pods: int
    gpu_hours: float
    rules: dict[str, int]
    last_failure: str | None


class Report(View):
    """The totals that `regang audit` prints."""

    failed: int
    """Also those that are stuck, starting or ending."""
    infrastructure: int
    user: int
    argo_steps: int
    """The infrastructure's failures that were steps of a workflow."""
    gpu_hours_lost: float
    first_failure: str | None
    last_failure: str | None
    logs_not_read: int
    """Failed GPU pods that count as the user's, but whose log might show a hardware fault."""
    from_incidents: int
    """The failures that are counted by their Incidents, each gang's as one pod."""
    rules: list[RuleLoss]
    nodes: list[NodeLoss]
    """Those at fault, the worst first."""


class Loss(msgspec.Struct, gc=False):
    """What one failed pod cost. It does not keep the pod, since a file may hold millions."""

    cause: str
    rule: str
    node_at_fault: str | None
    is_step: bool
    log_not_read: bool
    at: float | None
    gpu_hours: float
    unclear: bool
    from_incident: bool = False


def report(losses: list[Loss]) -> Report:
    """Adds up the failed pods by cause, by rule and by node."""
    ours = [loss for loss in losses if loss.cause == "infrastructure"]
    blamed = [loss for loss in ours if loss.node_at_fault is not None]
    rules = [
        RuleLoss(rule, group[0].cause, len(group), _hours(group), group[0].unclear)
        for rule, group in _grouped(losses, lambda loss: loss.rule)
    ]
    nodes = [
        NodeLoss(node, len(group), _hours(group), _rule_counts(group), _time(max, group))
        for node, group in _grouped(blamed, lambda loss: loss.node_at_fault or "")
    ]
    return Report(
        failed=len(losses),
        infrastructure=len(ours),
        user=len(losses) - len(ours),
        argo_steps=sum(loss.is_step for loss in ours),
        gpu_hours_lost=_hours(ours),
        first_failure=_time(min, losses),
        last_failure=_time(max, losses),
        logs_not_read=sum(loss.log_not_read for loss in losses),
        from_incidents=sum(loss.from_incident for loss in losses),
        rules=sorted(rules, key=lambda each: (each.cause, not each.unclear)),
        nodes=nodes,
    )


def of_pod(pod: Pod, verdict: Shown, *, has_log: bool) -> Loss:
    """Works out a pod's cost, counting from the moment at which its kubelet admitted it."""
    try:
        at, start = failed_at(pod), pod.status.start_time
        held = max(0.0, at - epoch(start)) if at and start else 0.0
        hours = held and gpus.of_pod(pod) * held / 3600
    except (ValueError, OverflowError) as error:
        raise Unreadable(pod, error) from error
    return Loss(
        cause=verdict.cause,
        rule=verdict.rule,
        node_at_fault=sys.intern(pod.spec.node_name) if verdict.node_at_fault else None,
        is_step=names.ARGO_WORKFLOW in pod.metadata.labels,
        log_not_read=verdict.cause == "user" and not has_log and bool(log_containers(pod)),
        at=at,
        gpu_hours=hours,
        unclear=verdict.unclear,
    )


def of_record(recorded: totals.Loss) -> Loss:
    """Returns the cost of a failure by its Incident, which knows its whole gang and its wait."""
    spec = recorded.incident.spec
    return Loss(
        cause="infrastructure" if spec.cause == "infrastructure" else "user",
        rule=spec.rule,
        node_at_fault=None if spec.evidence == "none" else spec.node.name,
        is_step=bool(recorded.failure.workflow),
        log_not_read=False,
        at=recorded.at,
        gpu_hours=recorded.idle_gpu_hours + recorded.redone_gpu_hours,
        unclear=spec.cause == "unclear",
        from_incident=True,
    )


def _grouped(losses: list[Loss], key: Callable[[Loss], str]) -> list[tuple[str, list[Loss]]]:
    return sorted(totals.grouped(losses, key).items(), key=lambda group: (-len(group[1]), group[0]))


def _rule_counts(losses: list[Loss]) -> dict[str, int]:
    return dict(Counter(loss.rule for loss in losses).most_common())


def _hours(losses: list[Loss]) -> float:
    return round(sum(loss.gpu_hours for loss in losses), 4)


def _time(pick: Callable[[list[float]], float], losses: list[Loss]) -> str | None:
    times = [loss.at for loss in losses if loss.at is not None]
    return timestamp(pick(times)) if times else None
