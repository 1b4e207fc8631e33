"""Tells from a Workflow what became of a failed step, for a failure that has no Incident."""

from regang.api.incident import Recovery
from regang.argo import node_names
from regang.argo.workflow import UNFINISHED, NodeStatus, Workflow


class RetryIndex:
    """Keeps the last attempt at each step of one workflow."""

    def __init__(self, workflow: Workflow) -> None:
        self.completed = workflow.completed
        self._created_at = workflow.metadata.creation_timestamp or ""
        nodes = workflow.status.nodes.values()
        self._undecided = {n.name for n in nodes if n.type == "Retry" and n.phase in UNFINISHED}
        runs = sorted((n for n in nodes if n.type != "Retry"), key=_attempts)
        self._last = {node_names.position(n.name): (_attempts(n), _began(n), n.phase) for n in runs}

    def after(self, step: str, failed_at: str) -> Recovery | None:
        """Returns None if the workflow does not tell, as when it is a later one of that name."""
        last = self._last.get(node_names.position(step))
        if last is None or failed_at < self._created_at:
            return None
        attempts, began, phase = last
        # `argo retry` runs a step again under its old name.
        if attempts > node_names.attempts(step) or began > failed_at:
            ended = Recovery.SUCCEEDED if phase == "Succeeded" else Recovery.FAILED_AGAIN
            return {"Pending": Recovery.WAITING, "Running": Recovery.RESTARTED}.get(phase, ended)
        if phase == "Succeeded":
            return None
        may_follow = phase in UNFINISHED or self._undecided.intersection(node_names.prefixes(step))
        return Recovery.WAITING if may_follow and not self.completed else Recovery.NOT_RETRIED


def _attempts(node: NodeStatus) -> tuple[int, ...]:
    return node_names.attempts(node.name)


def _began(node: NodeStatus) -> str:
    return node.started_at or ""
