"""Tells how far one member of a group has got. Whatever counts members asks here. Pure."""

from enum import Enum, auto

from regang.api import stall
from regang.argo import error_status
from regang.kube.pods import Pod
from regang.verdict import failed_at, has_succeeded, was_interrupted


class MemberState(Enum):
    """The state of a member's work, which can be over well before its pod's phase says so."""

    PENDING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    INTERRUPTED = auto()
    """The program exited 0, but only because the platform told it to stop."""
    FAILED = auto()

    @property
    def has_failed(self) -> bool:
        """Whether the member's work is lost."""
        return self in (MemberState.FAILED, MemberState.INTERRUPTED)

    @property
    def exited_zero(self) -> bool:
        """Whether the pod's owner reads it as a success, and so will not replace it."""
        return self in (MemberState.SUCCEEDED, MemberState.INTERRUPTED)


def member_state(pod: Pod) -> MemberState:
    """Returns the state of a member's work, even while the pod's end is held back."""
    if error_status.error_marker(pod) or stall.recorded(pod):
        return MemberState.FAILED
    pod = error_status.original(pod)
    if has_succeeded(pod):
        return MemberState.INTERRUPTED if was_interrupted(pod) else MemberState.SUCCEEDED
    has_exits = any(each.state.terminated for each in pod.status.container_statuses)
    if not is_live(pod) or (has_exits and failed_at(pod) is not None):
        return MemberState.FAILED
    return MemberState.RUNNING if pod.status.phase == "Running" else MemberState.PENDING


def is_live(pod: Pod) -> bool:
    """Returns whether the pod keeps its place in its group: it is neither finished nor deleted."""
    return not (pod.finished or pod.metadata.deletion_timestamp)
