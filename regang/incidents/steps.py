"""Reads from a Workflow how far each of its steps has come. Pure."""

from regang.api.incident import Recovery
from regang.argo import node_names
from regang.argo.workflow import UNFINISHED, NodeStatus, Workflow

_BY_PHASE = {
    "Pending": Recovery.WAITING,
    "Running": Recovery.RESTARTED,
    "Succeeded": Recovery.SUCCEEDED,
}


class Steps:
    """Finds the last attempt at each step of a workflow, given any attempt's name."""

    def __init__(self, workflow: Workflow) -> None:
        self.completed = workflow.completed
        self.called_off = bool(workflow.metadata.deletion_timestamp or workflow.shutdown)
        self._created_at = workflow.metadata.creation_timestamp or ""
        nodes = workflow.status.nodes.values()
        self._ended = {node.name for node in nodes if node.phase not in UNFINISHED}
        self._retrying = {n.name for n in nodes if n.type == "Retry" and n.phase in UNFINISHED}
        leaves = (node for node in nodes if node.type in ("Pod", "Plugin"))
        in_order = sorted(leaves, key=lambda node: node_names.attempts(node.name))
        self._last = {node_names.position(node.name): node for node in in_order}

    def last_attempt(self, step: str) -> NodeStatus | None:
        return self._last.get(node_names.position(step))

    def may_retry(self, step: str) -> bool:
        """Returns whether Argo has yet to end the attempt, or a Retry node around it."""
        is_open = step not in self._ended or self._retrying.intersection(node_names.prefixes(step))
        return bool(is_open) and not self.completed

    def recovery(self, step: str, failed_at: str) -> Recovery | None:
        """Says what became of a failed attempt, as far as the Workflow alone tells.

        Returns None if it does not, as when it is a later workflow of that name.
        """
        last = self.last_attempt(step)
        if last is None or failed_at < self._created_at:
            return None
        is_later = node_names.attempts(last.name) > node_names.attempts(step)
        # `argo retry` runs a step again under its old name.
        if is_later or (last.started_at or "") > failed_at:
            return _BY_PHASE.get(last.phase, Recovery.FAILED_AGAIN)
        if last.phase == "Succeeded":
            return None
        return Recovery.WAITING if self.may_retry(step) else Recovery.NOT_RETRIED
