"""Decides which member's failure came first, and so whose fault a gang's end is. Pure."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
from pydantic import ValidationError

from regang.api import names, stall
from regang.api.gang import Cause
from regang.argo import error_status, held
from regang.groups.members import member_state
from regang.groups.rendezvous import rank_of
from regang.kube.meta import epoch
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang.verdict import Verdict, containers, failed_at

SURVIVOR = "gang-member-lost"
SYMPTOM = "peer-lost"
UNREAD = "log-unreadable"
UNREACHABLE = "node-unreachable"
# The reason with which the leader ends a member's hold.
RELEASED = "GangChecked"
# A loss that the gang has outlived for this many seconds did not cause the next one.
OUTLIVED = 60

# A kubelet whose status write fails sends it again within this many seconds.
_KUBELET_RESYNC = 10
# Kubernetes marks a dead node Unknown after 50 s by default. Some clusters wait for minutes.
_NODE_MONITOR_GRACE = 300
_LONGEST_STOP = 240
_PAUSE_A_MEMBER = 0.0005


class MemberFailure(NamedTuple):
    """Describes one member's failure, as a candidate for the gang's cause."""

    cause: Cause
    silent: bool = False
    """No kubelet reported the loss in time, so it began before its recorded time."""


def is_stopped(pod: Pod) -> bool:
    """Returns whether we have told the member to stop."""
    return names.STOPPED_FOR in pod.metadata.annotations


def answers_our_stop(pod: Pod, cause: Cause) -> bool:
    """Returns whether a member's failure may be its reaction to the signal that we had it sent."""
    if not is_stopped(pod) or cause.infrastructure or stall.recorded(pod):
        return False
    if cause.rule == "stopped-with-gang":
        return True
    # A kubelet that has acted on our deadline gives that as the pod's reason.
    if held.has_ended(pod) and not pod.status.reason and not pod.deleted_at:
        return False
    stopped_at = pod.metadata.annotations.get(names.STOPPED_AT, "")
    return not stopped_at.isdecimal() or cause.at >= float(stopped_at)


def pause(members: int) -> float:
    """Returns how long to gather changes, since each reconcile looks at every member."""
    return members * _PAUSE_A_MEMBER


def first(failures: Iterable[MemberFailure], provisional: Cause | None) -> Cause | None:
    """Picks the failure that ended the gang. `provisional` is the pick from what was known before.

    A member that was lost silently comes first, since nothing tells when it went. Otherwise the
    earliest failure does, and a crash that only says that a peer is gone comes last. Times are
    whole seconds: in a tie the provisional cause stands, and after it the infrastructure's.
    An unclear failure loses every tie, and yields to a later fault of the infrastructure.
    """
    found = sorted(failures, key=lambda each: (not each.cause.infrastructure, each.cause.pod))
    ranked = [each.cause for each in found]
    if provisional:
        ranked.insert(0, next((c for c in ranked if c.pod == provisional.pod), provisional))
    if lost := next((each.cause for each in found if each.silent), None):
        return lost.model_copy(update={"at": min(each.at for each in ranked)})
    pick = min(ranked, key=lambda cause: (is_weak(cause), cause.at, cause.unclear), default=None)
    if pick and pick.unclear and (faults := [each for each in ranked if each.infrastructure]):
        return min(faults, key=lambda cause: cause.at).model_copy(update={"at": pick.at})
    return pick


def is_weak(cause: Cause) -> bool:
    """Returns whether the failure may be a mere effect of another member's."""
    return cause.rule in (SYMPTOM, UNREAD)


def final_at(cause: Cause, unheard: Collection[Pod]) -> float:
    """Returns when the cause stands for good, if the `unheard` members have still not ended.

    The workload is blamed only after a dead node would have shown itself. The infrastructure is
    blamed sooner, since a mistake there costs one retry and not the job.
    """
    if not unheard:
        return 0
    if cause.infrastructure:
        return cause.at + _KUBELET_RESYNC
    grace = max(pod.spec.termination_grace_period_seconds for pod in unheard)
    return cause.at + min(grace, _LONGEST_STOP) + _NODE_MONITOR_GRACE


def before_our_stop(pod: Pod) -> Pod:
    """Returns the pod without the deadline that we set, if a container exited unasked."""
    pod = error_status.original(pod)
    if pod.status.reason != "DeadlineExceeded" or not is_stopped(pod):
        return pod
    exits = containers.exits(pod)
    if not exits or exits[0].killed:
        return pod
    status = msgspec.structs.replace(pod.status, reason="", message="")
    return msgspec.structs.replace(pod, status=status)


def of_pod(pod: Pod, verdict: Verdict | None, now: float) -> MemberFailure:
    """Describes the failure of a member whose work is lost."""
    meta = pod.metadata
    at = failed_at(pod) or now
    code = _exit_code(pod)
    who = describe(pod) + ("" if code is None else f", exit code {code}")
    if verdict and verdict.cause == "infrastructure":
        infrastructure, rule, what = True, verdict.rule, verdict.summary
    elif told := error_status.error_marker(pod):
        # Argo has been told Error, and the other members must agree.
        infrastructure, rule, what = True, told.reason, told.message
    elif pod.deleted_at and not is_stopped(pod) and (verdict is None or verdict.rule == "deleted"):
        # Argo too reads a deleted pod as Error.
        infrastructure, rule, what = True, "deleted", "the pod was evicted or deleted"
    elif verdict:
        infrastructure, rule, what = False, verdict.rule, verdict.summary
    else:
        infrastructure, rule, what = False, "unexplained", "the pod failed"
    cause = Cause(
        pod=meta.name,
        at=int(min(at, pod.deleted_at or at)),
        infrastructure=infrastructure,
        rule=rule,
        message=f"{who}: {what}",
        exit_code=code,
        unclear=bool(verdict and verdict.unclear and not infrastructure),
    )
    return MemberFailure(cause, silent=infrastructure and _was_lost_silently(pod))


def of_deletion(name: str, who: str, now: float) -> MemberFailure:
    """Describes a member whose pod vanished before its kubelet had reported an end."""
    message = f"{who}: the pod was deleted"
    cause = Cause(pod=name, at=int(now), infrastructure=True, rule="deleted", message=message)
    return MemberFailure(cause, silent=True)


def of_hang_after_error(pod: Pod, echo: Cause) -> Cause:
    """Describes a member whose program failed and did not exit. `echo` is what came of that."""
    message = f"{describe(pod)}: the program printed an error of its own and then hung"
    return Cause(
        pod=pod.metadata.name,
        at=echo.at,
        infrastructure=False,
        rule="hung-after-error",
        message=message,
        exit_code=echo.exit_code,
    )


def of_silence(pod: Pod, node: Node | None) -> MemberFailure | None:
    """Describes a member that still reads Running on a node that has stopped answering."""
    ready = node.condition("Ready") if node else None
    if ready is None or ready.status != "Unknown" or not ready.last_transition_time:
        return None
    cause = Cause(
        pod=pod.metadata.name,
        at=int(epoch(ready.last_transition_time)),
        infrastructure=True,
        rule=UNREACHABLE,
        message=f"{describe(pod)}: the node has stopped answering",
    )
    return MemberFailure(cause, silent=True)


def decided(pod: Pod) -> Cause | None:
    """Returns the final cause of the member's gang, once the leader has stored it on this pod."""
    return _parse(pod.metadata.annotations.get(names.GANG_CAUSE))


def provisional(members: Iterable[Pod]) -> Cause | None:
    """Returns the cause that was noted on these members when they were stopped."""
    notes: set[str] = set()
    for pod in members:
        note = pod.metadata.annotations.get(names.STOPPED_FOR)
        if note and note not in notes and not member_state(pod).exited_zero:
            notes.add(note)
    return first((MemberFailure(cause) for cause in map(_parse, notes) if cause), None)


def describe(pod: Pod) -> str:
    """Names a member for a message, such as "rank 3 on node gpu-7"."""
    rank = rank_of(pod)
    who = f"pod {pod.metadata.name}" if rank is None else f"rank {rank}"
    return f"{who} on node {pod.spec.node_name}" if pod.spec.node_name else who


def _parse(text: str | None) -> Cause | None:
    try:
        return Cause.model_validate_json(text, extra="ignore") if text else None
    except ValidationError:
        return None


def _was_lost_silently(pod: Pod) -> bool:
    """Returns whether the pod was lost earlier than its status says.

    A rebooted node dates the loss by its return, and a fenced one reports no exit at all.
    """
    states = [each.state for each in pod.status.container_statuses]
    if held.has_ended(pod) and any(state.running for state in states):
        return True
    reasons = {state.terminated.reason for state in states if state.terminated}
    lost = containers.LOST in reasons and not pod.status.reason and not pod.deleted_at
    return lost or containers.ORPHANED in reasons


def _exit_code(pod: Pod) -> int | None:
    status = error_status.original(pod).status
    every = status.init_container_statuses + status.container_statuses
    ends = (each.state.terminated for each in sorted(every, key=lambda each: each.name != "main"))
    return next((end.exit_code for end in ends if end and end.exit_code), None)
