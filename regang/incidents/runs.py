"""Reads from a pod which work it belongs to, and when it ran and ended. Pure."""

from dataclasses import dataclass

from regang.api import names
from regang.api.gang import GangStatus
from regang.api.stored_gang import StoredGang
from regang.argo import error_status, held, node_names
from regang.groups import causes, rendezvous, silent_nodes
from regang.groups.members import MemberState, member_state
from regang.groups.membership import GangKey, gang_key
from regang.groups.step_members import attempts_key
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang.verdict import containers, failed_at, never_started

_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Run:
    """One pod's part in one attempt. Times are in seconds since 1970."""

    pod: Pod
    gang: GangKey | None
    status: GangStatus | None
    """That of the pod's Gang, while it exists."""
    step: str
    """The name of its attempt's node in the Workflow, if it has one."""
    attempts: tuple[int, ...]
    member: str
    """What the pod shares with those that replace it."""
    size: int | None
    """The fewest members that can do the work, if the pod says."""
    created: float
    started: float | None
    ended: float | None
    failed: float | None
    """Set only once the pod has ended or a taint has evicted it, and only if it had a node."""
    deleted: bool

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid


def step_key(pod: Pod) -> str:
    """Returns a digest that all attempts at the pod's step or gang share."""
    meta = pod.metadata
    if shared := attempts_key(pod):
        return shared
    if node_names.is_step(pod) and (workflow := pod.owner("Workflow")):
        position = node_names.position(meta.annotations[names.ARGO_NODE_NAME])
        return rendezvous.digest(workflow.uid, position)
    if gang := gang_key(pod):
        return rendezvous.digest(*gang)
    owner = next((ref.uid for ref in meta.owner_references if ref.controller), meta.uid)
    return rendezvous.digest(owner, meta.annotations.get(_JOB_INDEX, ""))


def read(
    pod: Pod, *, gone_at: float | None, gang: StoredGang | None, status: GangStatus | None
) -> Run:
    """Describes a pod. `gone_at` is when it was seen to vanish, and `gang` is its Gang."""
    meta = pod.metadata
    step = meta.annotations.get(names.ARGO_NODE_NAME, "")
    member = node_names.split_attempt(step)[0] or meta.name
    if gang and (asked_by := node_names.StepId.of(gang)):
        step = asked_by.node_name
    # Its other times are by its node's clock, which may be behind the API server's.
    stamps = filter(None, (meta.creation_timestamp, pod.status.start_time))
    created = min(map(epoch, stamps), default=0)
    ended = _ended(pod, created) if held.has_ended(pod) else gone_at
    failed = None
    # The kubelet of a silent node never confirms the end of a pod that was evicted from it.
    over = ended or (pod.deleted_at if silent_nodes.was_evicted(pod) else None)
    if over and pod.spec.node_name and _has_failed(pod):
        failed = min(failed_at(pod) or over, pod.deleted_at or over, over)
    return Run(
        pod=pod,
        gang=gang_key(pod),
        status=status,
        step=step,
        attempts=node_names.attempts(step),
        member=member,
        size=rendezvous.number(meta.labels.get(names.GANG_SIZE)),
        created=created,
        started=_started(pod),
        ended=ended,
        failed=failed,
        deleted=gone_at is not None,
    )


def _has_failed(pod: Pod) -> bool:
    """Returns whether a pod that has ended or vanished left its work undone."""
    state = member_state(pod)
    if state == MemberState.INTERRUPTED:
        return causes.is_stopped(pod) or held.reason(pod) is not None
    return state != MemberState.SUCCEEDED


def _started(pod: Pod) -> float | None:
    """Returns when the first of the workload's own containers began to run."""
    if never_started(pod):
        return None
    statuses = error_status.original(pod).status.container_statuses
    own = (each.state for each in statuses if not containers.is_executor(pod, each.name))
    states = (state.running or state.terminated for state in own)
    # A container that was lost has no start of its own, or one in 1970.
    times = [at for state in states if state and (at := epoch_or_zero(state.started_at)) > 0]
    return min(times, default=epoch_or_zero(pod.status.start_time)) or None


def _ended(pod: Pod, created: float) -> float:
    """Returns the last time that the status of an ended pod tells of."""
    status = error_status.original(pod).status
    every = status.init_container_statuses + status.container_statuses
    stamps = [each.state.terminated.finished_at for each in every if each.state.terminated]
    if disruption := pod.condition("DisruptionTarget"):
        stamps.append(disruption.last_transition_time)
    stopped = rendezvous.number(pod.metadata.annotations.get(names.STOPPED_AT)) or 0
    last = max(map(epoch_or_zero, stamps), default=0) or max(created, stopped)
    return max(last, failed_at(pod) or 0)


def epoch_or_zero(stamp: str | None) -> float:
    """Converts a timestamp that may be missing."""
    return epoch(stamp) if stamp else 0
