"""Finds the reasons to end a gang of steps that its Workflow shows and its pods do not."""

from collections import defaultdict
from collections.abc import Callable

from regang.api import names
from regang.api.gang import MAX_SIZE, Cause
from regang.argo import node_names
from regang.argo.workflow import ENDED_BADLY, NodeStatus, Workflow
from regang.groups import pod_metadata, rendezvous
from regang.groups.step_members import step_gang, step_of
from regang.kube.meta import Key
from regang.kube.pods import Pod


def may_be_retried(workflow: Workflow, pod: Pod, is_error: bool) -> bool:
    """Returns False if the member's own retry strategy is spent or does not cover this failure."""
    node_name = pod.metadata.annotations[names.ARGO_NODE_NAME]
    path = node_names.levels(workflow.metadata.name, node_name)
    template = workflow.template_at(path) if path else None
    strategy = workflow.strategy_of(template, node_name) if template else None
    if strategy is None:
        return True
    limit = rendezvous.number(str(strategy.limit))
    if limit is not None and (step_of(pod)[1] or 0) >= limit:
        return False
    return strategy.policy != "OnError" or is_error


def size_of(pod: Pod) -> int:
    """Returns the gang's size from a member's label, or 0 if that is missing or wrong."""
    size = rendezvous.number(pod.metadata.labels.get(names.GANG_SIZE)) or 0
    return size if size <= MAX_SIZE else 0


def invalid_declaration(members: list[Pod], now: float) -> Cause | None:
    """Returns a failure if the gang's size, or any other key under `regang.io/`, is wrong."""
    # Our scheduler binds no pod with a mistake, so a later one does not end a gang that runs.
    unchecked = [
        pod
        for pod in members
        if not (pod.spec.node_name and pod.spec.scheduler_name == names.SCHEDULER)
    ]
    if mistake := pod_metadata.mistake_among(unchecked):
        message = f"gang {members[0].metadata.labels[names.GANG]}: {mistake}"
        return Cause(at=int(now), infrastructure=False, rule="gang-metadata", message=message)
    if not (pod := next((each for each in members if not size_of(each)), None)):
        return None
    labels = pod.metadata.labels
    message = (
        f"gang {labels[names.GANG]}: its size, the label {names.GANG_SIZE}, must be a whole "
        f"number from 1 to {MAX_SIZE}, not {labels.get(names.GANG_SIZE, '')!r}"
    )
    return Cause(at=int(now), infrastructure=False, rule="gang-size", message=message)


def done_and_gone(workflow: Workflow | None, current: list[Pod]) -> int:
    """Counts the members that have succeeded and whose pods are gone."""
    if workflow is None:
        return 0
    meta = current[0].metadata
    around = node_names.enclosing(meta.annotations[names.ARGO_NODE_NAME])
    present = {step_of(pod)[0] for pod in current}
    succeeded = {
        node.name
        for node in workflow.status.nodes.values()
        if node.done and node_names.enclosing(node.name) == around
        if _is_member(workflow, node, meta.labels[names.GANG])
    }
    return len(succeeded - present)


def failure_from_workflow(
    workflow: Workflow | None, sample: Pod, current: list[Pod], size: int, now: float
) -> Cause | None:
    """Returns a failure if `parallelism` is below the gang's size, or Argo has ended a member."""
    if workflow is None:
        return None
    label = sample.metadata.labels[names.GANG]
    around = node_names.enclosing(sample.metadata.annotations[names.ARGO_NODE_NAME])
    nodes = workflow.status.nodes
    group = workflow.template_of(nodes[around]) if around in nodes else None
    limits = (workflow.running_spec.parallelism, group.parallelism if group else None)
    if limit := min((each for each in limits if each and each < size), default=None):
        message = (
            f"gang {label} needs {size} pods at once, but parallelism is {limit}: "
            f"raise it to {size} or more"
        )
        return Cause(at=int(now), infrastructure=False, rule="parallelism", message=message)

    pods = {step_of(pod)[0]: pod.metadata.name for pod in current}
    for node in nodes.values():
        if node.phase not in ENDED_BADLY or node_names.enclosing(node.name) != around:
            continue
        if node.name in pods or _is_member(workflow, node, label):
            return Cause(
                pod=pods.get(node.name, ""),
                # With no pod to date it by, it is taken to have come first.
                at=int(now) if node.name in pods else 0,
                infrastructure=node.phase == "Error",
                rule="step-ended",
                message=f"step {node.name}: {node.message}",
            )
    return None


def parallelism_deadlock(
    workflow: Workflow | None, key: Key, unbound: Callable[[], list[Pod]], now: float
) -> Cause | None:
    """Returns a failure for the smallest of the incomplete gangs that use up `parallelism`."""
    if workflow is None or not (limit := workflow.running_spec.parallelism):
        return None
    gangs: defaultdict[Key | None, list[Pod]] = defaultdict(list)
    for pod in unbound():
        gangs[step_gang(pod)].append(pod)
    stuck = {gang: len(pods) for gang, pods in gangs.items() if len(pods) < size_of(pods[0])}
    if len(stuck) < 2 or sum(stuck.values()) < limit:
        return None
    if key != min(stuck, key=lambda gang: (stuck[gang], gang)):
        return None
    message = (
        f"gang {gangs[key][0].metadata.labels[names.GANG]}: {len(stuck)} incomplete gangs hold all "
        f"{limit} pods that parallelism allows: raise it, or run the gangs one after another"
    )
    # Not the program's failure, and a retry finds the others out of its way.
    return Cause(at=int(now), infrastructure=True, rule="parallelism", message=message)


def _is_member(workflow: Workflow, node: NodeStatus, label: str) -> bool:
    """Returns whether a node is a member. With a retry strategy, that is the Retry node."""
    if node.type == "TaskGroup" or node_names.split_attempt(node.name)[1] is not None:
        return False
    return workflow.template_label(node, names.GANG) == label
