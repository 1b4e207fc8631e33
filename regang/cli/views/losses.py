"""Adds up what the infrastructure's failures cost."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import msgspec

from regang.api import names
from regang.cli.views import gpus
from regang.cli.views.verdicts import Shown, Unreadable, View
from regang.kube.meta import epoch, timestamp
from regang.kube.pods import Pod
from regang.verdict import failed_at


class RuleLoss(View):
    """The pods and GPU time lost to one rule."""

    rule: str
    cause: str
    pods: int
    gpu_hours: float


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
    rules: list[RuleLoss]
    nodes: list[NodeLoss]
    """Those at fault, the worst first."""


class _Loss(msgspec.Struct, gc=False):
    """What one failed pod cost."""

    pod: Pod
    verdict: Shown
    at: float | None
    gpu_hours: float


def report(verdicts: Iterable[tuple[Pod, Shown]], logs_not_read: int) -> Report:
    """Adds up the failed pods by cause, by rule and by node."""
    losses = [_loss(pod, verdict) for pod, verdict in verdicts]
    ours = [loss for loss in losses if loss.verdict.cause == "infrastructure"]
    blamed = [loss for loss in ours if loss.verdict.node_at_fault]
    rules = [
        RuleLoss(rule, group[0].verdict.cause, len(group), _hours(group))
        for rule, group in _grouped(losses, lambda loss: loss.verdict.rule)
    ]
    nodes = [
        NodeLoss(node, len(group), _hours(group), _rule_counts(group), _time(max, group))
        for node, group in _grouped(blamed, lambda loss: loss.pod.spec.node_name)
    ]
    return Report(
        failed=len(losses),
        infrastructure=len(ours),
        user=len(losses) - len(ours),
        argo_steps=sum(names.ARGO_WORKFLOW in loss.pod.metadata.labels for loss in ours),
        gpu_hours_lost=_hours(ours),
        first_failure=_time(min, losses),
        last_failure=_time(max, losses),
        logs_not_read=logs_not_read,
        rules=sorted(rules, key=lambda each: each.cause),
        nodes=nodes,
    )


def _loss(pod: Pod, verdict: Shown) -> _Loss:
    """Works out a pod's cost, counting from the moment at which its kubelet admitted it."""
    try:
        at, start = failed_at(pod), pod.status.start_time
        held = max(0.0, at - epoch(start)) if at and start else 0.0
        return _Loss(pod, verdict, at, held and gpus.of_pod(pod) * held / 3600)
    except (ValueError, OverflowError) as error:
        raise Unreadable(pod, error) from error


def _grouped(losses: list[_Loss], key: Callable[[_Loss], str]) -> list[tuple[str, list[_Loss]]]:
    groups = defaultdict(list)
    for loss in losses:
        groups[key(loss)].append(loss)
    return sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))


def _rule_counts(losses: list[_Loss]) -> dict[str, int]:
    return dict(Counter(loss.verdict.rule for loss in losses).most_common())


def _hours(losses: list[_Loss]) -> float:
    return round(sum(loss.gpu_hours for loss in losses), 2)


def _time(pick: Callable[[list[float]], float], losses: list[_Loss]) -> str | None:
    times = [loss.at for loss in losses if loss.at is not None]
    return timestamp(pick(times)) if times else None
