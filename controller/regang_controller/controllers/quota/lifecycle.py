"""Decides what becomes of a claim as its gang runs, fails and ends. Pure."""

from dataclasses import dataclass

from msgspec.structs import replace

from regang.api import names
from regang.api.gang import Cause, Phase
from regang.api.policy import DefaultRetry
from regang.argo import node_names
from regang.argo.workflow import Workflow
from regang.groups import causes, retrying
from regang.groups.members import MemberState, member_state
from regang.groups.step_members import latest
from regang.kube.pods import Pod
from regang.verdict import never_started
from regang_controller.controllers.gang.types import Gang
from regang_controller.services.quota.claims import Claim, Claimant, State


@dataclass(frozen=True)
class Observed:
    """What the cluster shows of a gang that has too few working members."""

    pods: list[Pod]
    """Its members in every attempt."""
    workflow: Workflow | None
    gang: Gang | None
    default_retry: DefaultRetry | None


def is_working(pod: Pod) -> bool:
    """Returns whether the member runs, or waits to."""
    is_active = member_state(pod) in (MemberState.PENDING, MemberState.RUNNING)
    return is_active and not causes.is_stopped(pod)


def while_incomplete(claim: Claim, seen: Observed, now: float, keep_for: float) -> Claim | None:
    """Returns the claim of a gang that has too few working members, or None to release it.

    `keep_for` is the longest that a failed gang keeps its share.
    """
    if claim.state == State.COMPLETE:
        claim = replace(claim, state=State.RESTARTING, expires=now + keep_for)
    claimant = claim.claimant
    if claim.has_expired(now) or (claim.state != State.WAITING and _has_succeeded(claimant, seen)):
        return None
    gang_is_over = claimant.gang and (seen.gang is None or seen.gang.read_status().outcome)
    if gang_is_over and claim.state == State.WAITING:
        return None
    if claimant.workflow is None:
        return None if gang_is_over or claim.state == State.RESTARTING else claim
    return claim if _may_run(claim, seen, now) else None


def _has_succeeded(claimant: Claimant, seen: Observed) -> bool:
    """Returns whether the gang is finishing well, so that its members' room is free to go."""
    if seen.gang and (outcome := seen.gang.read_status().outcome):
        return outcome == Phase.SUCCEEDED
    states = set(map(member_state, _current_attempt(claimant, seen.pods)))
    # podGC may delete a pod before we have seen how it ended.
    node = seen.workflow.status.nodes.get(claimant.node_name) if seen.workflow else None
    any_success = MemberState.SUCCEEDED in states or (node is not None and node.done)
    return any_success and not any(state.has_failed for state in states)


def _current_attempt(claimant: Claimant, pods: list[Pod]) -> list[Pod]:
    if claimant.gang:
        return [pod for pod in pods if (own := pod.owner("Gang")) and own.uid == claimant.gang.uid]
    around = node_names.enclosing(claimant.node_name)
    return latest(
        pod
        for pod in pods
        if node_names.enclosing(pod.metadata.annotations.get(names.ARGO_NODE_NAME, "")) == around
    )


def _may_run(claim: Claim, seen: Observed, now: float) -> bool:
    """Returns whether Argo may still create the gang's pods, in this attempt or a later one."""
    workflow, node_name = seen.workflow, claim.claimant.node_name
    if workflow is None:
        return False
    if claim.state != State.RESTARTING:
        # An exit handler runs even in a workflow that was stopped.
        path = node_names.levels(workflow.metadata.name, node_name)
        is_exempt = node_names.in_exit_handler(path) and not workflow.completed
        return is_exempt or not retrying.has_given_up(workflow, node_name, now)

    pods = _current_attempt(claim.claimant, seen.pods)
    if claim.claimant.gang or any(member_state(pod).has_failed for pod in pods):
        return retrying.may_be_retried(
            workflow,
            node_name,
            final_cause=_final_cause(seen.gang, pods),
            started=not all(map(never_started, pods)),
            default_retry=seen.default_retry,
            now=now,
        )
    # A pod has gone, and shows no failure. The cache leaves out a group that has succeeded.
    around = workflow.status.nodes.get(node_names.enclosing(node_name))
    is_open = (around and not around.done) or workflow.status.nodes_are_hidden
    return bool(is_open) and not retrying.has_given_up(workflow, node_name, now)


def _final_cause(gang: Gang | None, pods: list[Pod]) -> Cause | None:
    if gang:
        return gang.read_status().cause if gang.ended else None
    return next(filter(None, map(causes.decided, pods)), None)
