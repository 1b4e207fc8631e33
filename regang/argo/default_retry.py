"""Decides whether defaultRetry may run a held pod again, and when it is safe to delete it. Pure."""

from regang.api import names
from regang.api.outcome import Outcome
from regang.argo import node_names
from regang.argo.workflow import ENDED_BADLY, FINAL, NodeStatus, Workflow
from regang.kube.pods import Pod

# Three of Argo's reconciles, at its default pace.
_BLIND_WAIT = 30


def refusal(pod: Pod, workflow: Workflow, now: float) -> Outcome | None:
    """Returns why Argo would not create the pod again, if it would not."""
    name = pod.metadata.annotations[names.ARGO_NODE_NAME]
    node = workflow.status.nodes.get(name)
    is_over = workflow.metadata.deletion_timestamp or workflow.completed
    if is_over or (node and (node.phase in FINAL or _fails_fast(node, workflow))):
        return Outcome.SPENT
    in_exit_handler = node_names.in_exit_handler(node_names.levels(workflow.metadata.name, name))
    return Outcome.SPENT if workflow.is_ending(now) and not in_exit_handler else None


def _fails_fast(node: NodeStatus, workflow: Workflow) -> bool:
    """Returns whether a template around the node has `failFast`, and a child that has failed."""
    nodes = workflow.status.nodes.values()
    failed = (each for each in nodes if each.phase in ENDED_BADLY)
    with_failure = {each.boundary_id for each in failed if each.type in ("Pod", "Steps", "DAG")}
    by_id = {each.id: each for each in nodes}
    while outer := by_id.pop(node.boundary_id, None):
        node = outer
        if node.id in with_failure:
            template = workflow.template_at(node_names.levels(workflow.metadata.name, node.name))
            if template and template.fail_fast:
                return True
    return False


def argo_awaits_pod(pod: Pod, workflow: Workflow, waited: float) -> bool:
    """Returns whether Argo would answer the pod's deletion by creating it again.

    It does so only while its own node for the step is Pending. It must also have seen the step's
    task result closed, since we delete that result with the pod.
    """
    notes = pod.metadata.annotations
    if (
        workflow.status.task_results_completion_status.get(notes.get(names.ARGO_NODE_ID, ""))
        is False
    ):
        return False
    if node := workflow.status.nodes.get(notes[names.ARGO_NODE_NAME]):
        return node.phase == "Pending"
    # Nodes that Argo has offloaded to its database cannot be read.
    return not workflow.status.nodes and waited >= _BLIND_WAIT
