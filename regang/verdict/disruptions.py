"""Finds out whether the platform set out to end a pod, and whether the pod had failed before."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from regang.api import names, stall
from regang.kube.meta import Condition, epoch
from regang.kube.pods import Pod
from regang.verdict import containers
from regang.verdict.containers import Exit

BY_KUBELET = "TerminationByKubelet"
BY_POD_GC = "DeletionByPodGC"
BY_KUEUE = "Kueue"
BY_VOLCANO = "Volcano"
BY_KARPENTER = "Karpenter"
FAILED_BY_KUEUE = "TerminatedByKueue"
KARPENTER_EVENT = "Disrupted"

_KUBELET_ENDINGS = ("Evicted", "Terminated", "Shutdown", "Preempting")
# Kueue marks a pod in the same way when its owner stops it, or its own time limit runs out.
_KUEUE_FOR_THE_OWNER = re.compile(
    r"WorkloadDeleted|Workload is deleted|deactivated|InactiveWorkload|maximum execution time", re.I
)
# A node's clock against the control plane's, and stamps that are cut to seconds.
_SKEW = 5
# How long before a late stamp a plain exit code still counts as the answer to SIGTERM.
_LONGEST_REACTION = 60
# Kubernetes withdraws a DisruptionTarget that no deletion has followed for this long.
_STALE_AFTER = 120


@dataclass(frozen=True, slots=True)
class Disruption:
    """Says why and when the platform set out to end a pod."""

    reason: str
    message: str
    at: float | None


def find(pod: Pod, first: Exit | None, events: Sequence[tuple[str, str]] = ()) -> Disruption | None:
    """Returns the disruption that ended the pod or is ending it, if there is one."""
    target = pod.condition("DisruptionTarget")
    if target and target.status == "True":
        marked = _marked(target, target.reason)
        if _followed(pod, marked, first):
            return marked
    if pod.status.reason in _KUBELET_ENDINGS:
        return Disruption(BY_KUBELET, pod.status.message, containers.last_finish(pod))
    # Kueue itself fails a pod whose node is tainted or unreachable.
    for kind in (FAILED_BY_KUEUE, "KueueFailureRecovery"):
        if (mark := pod.condition(kind)) and mark.status == "True":
            stamp = mark.last_transition_time
            return Disruption(
                FAILED_BY_KUEUE, mark.message, epoch(stamp) if stamp else pod.deleted_at
            )
    return _by_another_scheduler(pod, events) if pod.metadata.deletion_timestamp else None


def preceded_by(disruption: Disruption, first: Exit, pod: Pod) -> bool:
    """Returns whether the workload had failed before the disruption. Argo's exits do not count."""
    if disruption.at is None or first.executor or first.state.reason == containers.ORPHANED:
        return False
    if first.state.reason == "OOMKilled":
        return first.at <= disruption.at
    margin = _SKEW if first.killed else 0
    # The kubelet stamps its condition only once the last container is gone, so the signal may
    # have come a whole grace period earlier.
    if disruption.reason == BY_KUBELET and (containers.last_finish(pod) or 0) <= disruption.at:
        longest = math.inf if first.killed else _LONGEST_REACTION
        margin = _SKEW + int(min(pod.spec.termination_grace_period_seconds, longest))
    return first.at < disruption.at - margin


def was_interrupted(pod: Pod, events: Sequence[tuple[str, str]] = ()) -> bool:
    """Returns whether a workload that exited 0 did so because the platform told it to stop.

    A program that saves its state on SIGTERM exits 0 halfway through its work.
    """
    if stall.recorded(pod):
        return True
    found = find(pod, None, events)
    if found is None or found.at is None:
        return False
    if found.reason == BY_KUBELET:
        # The kubelet stamps its condition only once the last container is gone.
        grace = min(pod.spec.termination_grace_period_seconds, _LONGEST_REACTION)
        signalled_at = found.at - grace - _SKEW
    elif (deleted_at := pod.deleted_at) is not None:
        signalled_at = deleted_at
    else:
        return False
    finished_at = containers.work_finished_at(pod)
    return finished_at is None or finished_at >= signalled_at


def may_be_karpenters_deletion(pod: Pod) -> bool:
    """Returns whether the pod's Events are worth reading for Karpenter's forced deletion.

    Karpenter grants the time that the node has left, which is less than the pod's grace period.
    """
    granted = pod.metadata.deletion_grace_period_seconds or 0
    return 0 < granted < pod.spec.termination_grace_period_seconds and not find(pod, None)


def _marked(condition: Condition, reason: str) -> Disruption:
    stamp = condition.last_transition_time
    return Disruption(reason, condition.message, epoch(stamp) if stamp else None)


def _followed(pod: Pod, marked: Disruption, first: Exit | None) -> bool:
    """Returns whether an eviction followed the DisruptionTarget, which is written ahead of it."""
    if pod.metadata.deletion_timestamp or marked.reason.startswith(names.ENDED_BY_REGANG):
        return True
    if marked.reason in (BY_KUBELET, BY_POD_GC):
        return True
    if first is None or marked.at is None:
        return pod.finished
    latest = marked.at + pod.spec.termination_grace_period_seconds + _STALE_AFTER
    return first.killed and (first.at <= latest or math.isinf(first.at))


def _by_another_scheduler(pod: Pod, events: Sequence[tuple[str, str]]) -> Disruption | None:
    """Finds a deletion by Kueue, Karpenter or an older Volcano, which set no DisruptionTarget."""
    target = pod.condition("TerminationTarget")
    if target and target.status == "True":
        for_owner = _KUEUE_FOR_THE_OWNER.search(f"{target.reason} {target.message}")
        return None if for_owner else _marked(target, BY_KUEUE)
    ready = pod.condition("Ready")
    evicted = ready is not None and ready.reason == "Evict"
    # The kubelet soon overwrites the Ready condition; Volcano's Event stays.
    if evicted or any(reason == "Evict" for reason, _ in events):
        return Disruption(BY_VOLCANO, ready.message if ready and evicted else "", pod.deleted_at)
    if any(reason == KARPENTER_EVENT and "terminationTime" in text for reason, text in events):
        return Disruption(BY_KARPENTER, "", pod.deleted_at)
    return None
