"""Which member's failure came first. It decides whose fault the gang's end is."""

import asyncio
import heapq
from collections.abc import Collection, Iterable

from pydantic import ValidationError

from regang.api.gang import Cause
from regang.kube import reshaped
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang.verdict import Verdict, failed_at, has_succeeded
from regang_controller.cluster import Cluster
from regang_controller.gangs.wiring import rank_of

# On a member that we stopped. It holds the Cause, whose own pod may be gone by the time this ends.
STOPPED_FOR = "regang.io/stopped-for"
SYMPTOM = "peer-lost"
UNREACHABLE = "node-unreachable"

# A peer can notice a loss before the kubelet dates it: that takes up to a grace period.
_SYMPTOM_LEAD = 60
# A node is marked unreachable only once it has been silent for about this long.
_SILENCE = 50
_JUDGED = 8
_PAUSE_A_MEMBER = 0.0005


def has_failed(pod: Pod) -> bool:
    """True as soon as the work is lost, which can be well before the pod ends."""
    if has_succeeded(pod):
        # A program that traps SIGTERM exits 0 halfway through.
        return bool(pod.metadata.deletion_timestamp) and _disrupted(pod)
    if pod.status.phase == "Failed" or pod.metadata.deletion_timestamp:
        return True
    ended = any(each.state.terminated for each in pod.status.container_statuses)
    return ended and failed_at(pod) is not None


def can_wait(pod: Pod | None, members: int) -> float:
    """Seconds for which a change may go unread. Reading one costs a look at every member."""
    is_loss = pod is None or (STOPPED_FOR not in pod.metadata.annotations and has_failed(pod))
    return 0 if is_loss else members * _PAUSE_A_MEMBER


def first(causes: Iterable[Cause], settled: Cause | None = None) -> Cause | None:
    """Times are whole seconds. In a tie, what was seen first stands; then infrastructure."""
    fresh = list(causes)
    if settled:
        revised = [cause for cause in fresh if cause.pod == settled.pod]
        fresh = (revised or [settled]) + sorted(fresh, key=lambda cause: not cause.infrastructure)
    else:
        fresh.sort(key=lambda cause: not cause.infrastructure)
    return min(fresh, key=lambda c: c.at + _SYMPTOM_LEAD * (c.rule == SYMPTOM), default=None)


async def of_members(
    cluster: Cluster, members: Collection[Pod], *, read_logs: bool = True
) -> list[Cause]:
    """The failures that could be the first. Judging every member of a large gang would be slow."""
    failed = [pod for pod in members if has_failed(pod)]
    earliest = heapq.nsmallest(_JUDGED, failed, key=_first_exit)
    marked = [pod for pod in failed if _marked_by_platform(pod) and pod not in earliest]
    suspects = earliest + heapq.nsmallest(_JUDGED, marked, key=_first_exit)
    if read_logs:
        await asyncio.gather(*map(cluster.judge.verdict, earliest))
    now = cluster.clock()
    found = [of_pod(pod, cluster.judge.known(pod), now) for pod in suspects]
    found += [_of_silence(cluster, pod) for pod in members if not pod.finished]
    return [cause for cause in found if cause]


def of_pod(pod: Pod, verdict: Verdict | None, now: float) -> Cause | None:
    """None for a member that failed only because we stopped it."""
    meta = pod.metadata
    at = failed_at(pod) or now
    code = _exit_code(pod)
    who = describe(pod) + ("" if code is None else f", exit code {code}")
    deleted_at = None
    if meta.deletion_timestamp:
        deleted_at = epoch(meta.deletion_timestamp) - (meta.deletion_grace_period_seconds or 0)

    if verdict and verdict.cause == "infrastructure":
        infrastructure, rule, what = True, verdict.rule, verdict.summary
    elif STOPPED_FOR in meta.annotations:
        return None
    elif told := reshaped.mark(pod):
        # Argo has been told Error, and the other members must agree.
        infrastructure, rule, what = True, told.reason, told.message
    elif deleted_at and (verdict is None or verdict.rule == "deleted"):
        # Argo too reads a deleted pod as Error.
        infrastructure, rule, what = True, "deleted", "the pod was evicted or deleted"
    elif verdict:
        infrastructure, rule, what = False, verdict.rule, verdict.summary
    else:
        infrastructure, rule, what = False, "unexplained", "the pod failed"
    return Cause(
        pod=meta.name,
        at=int(min(at, deleted_at or at)),
        infrastructure=infrastructure,
        rule=rule,
        message=f"{who}: {what}",
        exit_code=code,
    )


def of_deletion(name: str, who: str, at: float) -> Cause:
    message = f"{who}: the pod was deleted"
    return Cause(pod=name, at=int(at), infrastructure=True, rule="deleted", message=message)


def recorded(members: Iterable[Pod]) -> Cause | None:
    """What we noted when we stopped these members."""
    notes = {
        note
        for pod in members
        if (note := pod.metadata.annotations.get(STOPPED_FOR)) and not has_succeeded(pod)
    }
    try:
        return first(map(Cause.model_validate_json, sorted(notes)))
    except ValidationError:
        return None


def describe(pod: Pod) -> str:
    rank = rank_of(pod)
    who = f"pod {pod.metadata.name}" if rank is None else f"rank {rank}"
    return f"{who} on node {pod.spec.node_name}" if pod.spec.node_name else who


def _of_silence(cluster: Cluster, pod: Pod) -> Cause | None:
    """A dead node reports nothing, so its member still reads Running while its peers crash."""
    node = cluster.nodes.get("", pod.spec.node_name)
    for condition in node.status.conditions if node else ():
        since = condition.last_transition_time
        if condition.type == "Ready" and condition.status == "Unknown" and since:
            return Cause(
                pod=pod.metadata.name,
                at=int(epoch(since)) - _SILENCE,
                infrastructure=True,
                rule=UNREACHABLE,
                message=f"{describe(pod)}: the node has stopped answering",
            )
    return None


def _disrupted(pod: Pod) -> bool:
    target = pod.condition("DisruptionTarget")
    return target is not None and target.status == "True"


def _marked_by_platform(pod: Pod) -> bool:
    by_kubelet = pod.status.reason not in ("", "DeadlineExceeded")
    return by_kubelet or bool(pod.metadata.deletion_timestamp) or _disrupted(pod)


def _first_exit(pod: Pod) -> str:
    ends = (each.state.terminated for each in pod.status.container_statuses)
    return min((end.finished_at or "" for end in ends if end and end.exit_code), default="")


def _exit_code(pod: Pod) -> int | None:
    status = reshaped.original(pod).status
    every = status.init_container_statuses + status.container_statuses
    ends = (each.state.terminated for each in sorted(every, key=lambda each: each.name != "main"))
    return next((end.exit_code for end in ends if end and end.exit_code), None)
