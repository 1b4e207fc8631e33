"""Counts a step's retries after unclear failures, and words the messages that record them. Pure.

The count is read from the messages of Argo's own nodes. They outlast the pods and the controller,
and each is stored together with the phase that caused the retry, so no attempt is counted twice.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from regang.api.outcome import Outcome
from regang.argo import node_names
from regang.argo.workflow import Workflow

FOR_A_GANG = 1
FOR_A_LONE_STEP = 0

# Running workflows have these words in their nodes, so a later release must still recognise them.
RETRIED = "the cause is unclear, so regang asks for a retry"
CAME_BACK = "the cause was unclear, but the failure came back"
_NOT_RETRIED = "the cause is unclear"


class Ruling(NamedTuple):
    """Says whether an unclear failure may be retried, and what its message adds."""

    retry: bool
    remark: str

    def added_to(self, message: str) -> str:
        return f"{message}; {self.remark}"


NO_RETRY = Ruling(False, _NOT_RETRIED)


def rule_on(workflow: Workflow | None, steps: Collection[str], budget: int) -> Ruling:
    """Rules on an unclear failure of these nodes, which are one step or the members of one gang.

    Where the earlier attempts cannot be read, each is taken to have spent a retry.
    """
    earlier = max(sum(node_names.attempts(step)) for step in steps)
    counted = _spent(workflow, steps) if workflow and earlier else None
    spent = earlier if counted is None else counted
    if spent < budget:
        return Ruling(True, f"{RETRIED}, on other nodes if it can ({spent + 1} of {budget})")
    if counted:
        retries = "the retry" if counted == 1 else f"{counted} retries"
        return Ruling(False, f"{CAME_BACK} in {retries}, so it counts as the job's own")
    return NO_RETRY


def outcome_in(message: str) -> Outcome | None:
    """Returns the outcome that a pod's or a node's message records, if it records one."""
    if RETRIED in message:
        return Outcome.UNCLEAR_RETRIED
    return Outcome.UNCLEAR_CAME_BACK if CAME_BACK in message else None


def _spent(workflow: Workflow, steps: Collection[str]) -> int | None:
    """Counts the earlier attempts in this run that were retried as unclear. None is unknown."""
    nodes, began = workflow.status.nodes, workflow.status.started_at or ""
    if not any(step in nodes for step in steps):
        return None
    current = {node_names.position(step): node_names.attempts(step) for step in steps}
    spent: Counter[str] = Counter()
    for node in nodes.values():
        # `argo retry` may keep the attempts of an earlier run.
        in_this_run = (node.started_at or began) >= began
        if in_this_run and node.type in ("Pod", "Plugin") and RETRIED in node.message:
            position = node_names.position(node.name)
            spent[position] += node_names.attempts(node.name) < current.get(position, ())
    return max(spent.values(), default=0)
