"""Decides what becomes of a claim as its gang runs, fails and ends. Pure."""

from dataclasses import dataclass

from msgspec.structs import replace

from regang.api import names
from regang.api.gang import Phase
from regang.argo import node_names
from regang.argo.workflow import ENDED_BADLY, UNFINISHED, Workflow
from regang.groups import causes
from regang.groups.members import MemberState, member_state
from regang.groups.step_members import latest
from regang.kube.pods import Pod
from regang_controller.controllers.gang.types import Gang
from regang_controller.services.quota.claims import Claim, Claimant, State


@dataclass(frozen=True)
class Observed:
    """What the cluster shows of a gang that has too few working members."""

    pods: list[Pod]
    """Its members in every attempt."""
    workflow: Workflow | None
    gang: Gang | None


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
    return claim if _may_run(claim, seen.workflow, now) else None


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


def _may_run(claim: Claim, workflow: Workflow | None, now: float) -> bool:
    """Returns whether Argo may still create the gang's pods, in this attempt or a later one."""
    if workflow is None or workflow.completed or workflow.metadata.deletion_timestamp:
        return False
    node_name, nodes = claim.claimant.node_name, workflow.status.nodes
    path = node_names.levels(workflow.metadata.name, node_name)
    if workflow.is_ending(now):
        return node_names.in_exit_handler(path) and claim.state != State.RESTARTING

    def has_phase(name: str, phases: tuple[str, ...]) -> bool:
        return name in nodes and nodes[name].phase in phases

    if has_phase(node_name, ENDED_BADLY):
        retries = (node_names.split_attempt(level.node_name) for level in path)
        return claim.state != State.WAITING and any(
            attempt is not None and has_phase(retry, UNFINISHED) for retry, attempt in retries
        )
    # The cache leaves out a group that has succeeded. A new gang's may not be recorded yet.
    around = node_name if claim.claimant.gang else node_names.enclosing(node_name)
    is_open = has_phase(around, UNFINISHED + ENDED_BADLY) or workflow.status.nodes_are_hidden
    return is_open or claim.state != State.RESTARTING
