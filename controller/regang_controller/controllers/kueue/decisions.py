"""Decides how long a pod group keeps its quota, and which of its pods must go. Pure."""

from collections.abc import Iterable

from regang.api import names
from regang.argo import held, node_names
from regang.argo.workflow import ENDED_BADLY, UNFINISHED, Workflow
from regang.groups import kueue
from regang.groups.kueue import Group
from regang.groups.members import is_live
from regang.groups.step_members import is_withdrawn, step_gang
from regang.kube.meta import epoch
from regang.kube.pods import Pod

# How long Argo gets to notice a gang's end, or to create the pods of an attempt that it has begun.
ARGO_REACTS = 60.0
# How long Kueue gets to let a retry through under the quota that its gang has kept.
_KUEUE_REACTS = 30.0


def is_superseded(group: Group, groups: Iterable[Group]) -> bool:
    """Returns whether the gang has gone on in a newer group, which may need this one's quota."""
    if any(is_live(pod) and pod.spec.node_name for pod in group.pods):
        return False
    # A group of one beside a larger one is a member that Argo retries alone.
    alike = (each for each in groups if each.count > 1 or group.count == 1)
    newer = (each for each in alike if each.age_order > group.age_order and not each.closed)
    return any(is_live(pod) for each in newer for pod in each.pods)


def patience(workflow: Workflow | None, node_name: str, group: Group, backoff: float) -> float:
    """Returns for how many seconds a group with no live pod waits for Argo's next move.

    `node_name` is the Argo node of the group's newest member, or of that member's Gang. `backoff`
    is the longest wait for a retry strategy's backoff, during which the quota stands idle.
    """
    if (
        not workflow
        or workflow.completed
        or workflow.shutdown
        or workflow.metadata.deletion_timestamp
    ):
        return 0
    path = node_names.levels(workflow.metadata.name, node_name)
    of_steps = step_gang(group.pods[0]) is not None
    whole = node_names.enclosing(node_name) if of_steps else node_name
    if any(pod.status.phase == "Succeeded" for pod in group.pods):
        if not of_steps:
            return 0
        # No later attempt can use the group, but Argo may still retry one member.
        path = path[-1:]
    phases = {name: node.phase for name, node in workflow.status.nodes.items()}
    is_open = phases.get(whole) in UNFINISHED or workflow.status.nodes_are_hidden
    seconds = ARGO_REACTS if is_open else 0
    for level in path:
        retry, attempt = node_names.split_attempt(level.node_name)
        if attempt is None or phases.get(retry) not in UNFINISHED:
            continue
        has_next = node_names.with_attempt(retry, attempt + 1) in phases
        if phases.get(level.node_name) in ENDED_BADLY and not has_next:
            return backoff
        seconds = ARGO_REACTS
    return seconds


def admission_due(group: Group) -> float | None:
    """Returns when pods that are all still gated must be taken to have no quota."""
    live = list(filter(is_live, group.pods))
    if not live or not all(map(kueue.is_queued, live)):
        return None
    return max(epoch(pod.metadata.creation_timestamp or "") for pod in live) + _KUEUE_REACTS


def finalizers_to_remove(group: Group, now: float) -> list[Pod]:
    """Returns the deleted pods that Kueue's finalizer would keep for no good.

    Kueue keeps a deleted pod until another has replaced it. But Argo replaces a pod that never ran
    under the same name, and Kueue waits for ever for one that no kubelet will end.
    """
    kept = [pod for pod in group.pods if names.KUEUE_FINALIZER in pod.metadata.finalizers]
    deleted = [pod for pod in kept if pod.metadata.deletion_timestamp]
    if group.closed:
        return deleted
    going = [pod for pod in deleted if is_withdrawn(pod) or _is_abandoned(pod)]
    # The Workload goes with the last of its pods. So under defaultRetry one old pod stays, until
    # Kueue has let a new one through. It is the same one in whichever order they are deleted.
    reruns = [pod for pod in kept if held.reason(pod) == held.Reason.RERUN]
    uids = {pod.metadata.uid for pod in (*going, *reruns)}
    if group.count > 1 and all(p.metadata.uid in uids or kueue.is_queued(p) for p in kept):
        last = max(reruns, key=lambda pod: pod.key, default=None)
        if last and last in going and now < (last.deleted_at or 0) + ARGO_REACTS:
            going.remove(last)
    return going


def is_stranded(pod: Pod, group: Group) -> bool:
    """Returns whether a new member joined a group that was ending, and so would never run."""
    let_go = kueue.is_queued(pod) and names.KUEUE_FINALIZER not in pod.metadata.finalizers
    return pod.awaits_node and (let_go or group.closed)


def _is_abandoned(deleted: Pod) -> bool:
    """Returns whether the pod was deleted by force before its kubelet had reported an end."""
    return not held.has_ended(deleted) and not deleted.metadata.deletion_grace_period_seconds
