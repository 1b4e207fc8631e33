"""Decides whether a gang that has failed will run again. Pure."""

from collections.abc import Collection

from regang.api.gang import Cause
from regang.api.outcome import Outcome
from regang.api.policy import DefaultRetry
from regang.argo import node_names, retry_strategy
from regang.argo.workflow import ENDED_BADLY, Workflow
from regang.groups import kueue
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang.verdict import disruptions


def may_be_retried(
    workflow: Workflow | None,
    node_name: str,
    *,
    final_cause: Cause | None,
    started: bool,
    default_retry: DefaultRetry | None,
    now: float,
) -> bool:
    """Returns False only once it is clear that we will not have the gang run again.

    `node_name` is the gang's Argo node, or one member's. `final_cause` is None while a late report
    may still show that the fault was the infrastructure's.
    """
    if workflow is None or has_given_up(workflow, node_name, now):
        return False
    if final_cause and not final_cause.is_error:
        return False
    path, outcomes = node_names.levels(workflow.metadata.name, node_name), set()
    # A member that is not reported as Error reads Failed, which the strategy may retry instead.
    for phase in ENDED_BADLY:
        failure = retry_strategy.FailedAttempt(started=started, message=None, phase=phase)
        try:
            outcomes.add(retry_strategy.predict(path, None, workflow, now, failure))
        except retry_strategy.Unresolved:
            return True
    if outcomes == {Outcome.NO_STRATEGY}:
        return default_retry is not None and (default_retry.include_started or not started)
    return not outcomes.isdisjoint({Outcome.RESHAPED, Outcome.UNSURE})


def has_lost_its_turn(members: Collection[Pod]) -> bool:
    """Returns whether Kueue or Volcano has taken the gang's quota, so its room is another's now.

    Those decide by priorities of their own, so the other's pods may not outrank a placeholder.
    """
    # Kueue takes a member's share back when it succeeds, so the retry must queue again.
    if any(kueue.is_grouped(pod) and pod.status.phase == "Succeeded" for pod in members):
        return True
    found = (disruptions.find(pod, None) for pod in members if pod.metadata.deletion_timestamp)
    queues = (disruptions.BY_KUEUE, disruptions.BY_VOLCANO)
    return any(each and each.reason in queues for each in found)


def has_given_up(workflow: Workflow, node_name: str, now: float) -> bool:
    """Returns whether the workflow is ending, or every node that could retry this one has ended."""
    if workflow.completed or workflow.metadata.deletion_timestamp or workflow.is_ending(now):
        return True
    found = map(workflow.status.nodes.get, _retry_nodes(workflow, node_name) or [node_name])
    return all(node and node.phase in ENDED_BADLY for node in found)


def first_tried_at(workflow: Workflow, node_name: str) -> float | None:
    """Returns when the first attempt began, under the nearest strategy that is still running."""
    found = map(workflow.status.nodes.get, reversed(_retry_nodes(workflow, node_name)))
    running = (node for node in found if node and node.phase not in ENDED_BADLY)
    return next((epoch(node.started_at) for node in running if node.started_at), None)


def _retry_nodes(workflow: Workflow, node_name: str) -> list[str]:
    path = node_names.levels(workflow.metadata.name, node_name)
    return [level.node_name.rpartition("(")[0] for level in path if level.attempt is not None]
