"""Decides when a Gang is ended from outside: by its workflow, a deadline or a later attempt."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from regang.api import names
from regang.api.gang import GangSpec, GangStatus, Phase
from regang.argo import node_names
from regang.argo.workflow import ENDED_BADLY, Workflow
from regang.groups import kueue
from regang.groups.rendezvous import number
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.controllers.gang.types import Gang


class Termination(NamedTuple):
    """When a Gang must end, in which phase, and why."""

    at: float
    outcome: Phase
    message: str


def earliest(
    gang: Gang,
    spec: GangSpec,
    status: GangStatus,
    workflow: Workflow | None,
    step_key: Iterable[Gang],
    members: Collection[Pod],
) -> Termination | None:
    """Returns the first termination that applies, which may lie in the future."""
    found = list(_of_its_own(gang, spec, status, members))
    if gang.owner("Workflow"):
        found += _of_the_workflow(gang, workflow)
    if any(gang.precedes(other) for other in step_key):
        found.append(Termination(0, Phase.ERROR, "a later attempt has taken its place"))
    return min(found, key=lambda each: each.at, default=None)


def _of_its_own(
    gang: Gang, spec: GangSpec, status: GangStatus, members: Collection[Pod]
) -> Iterator[Termination]:
    if gang.metadata.deletion_timestamp:
        yield Termination(0, Phase.ERROR, f"Gang {gang.metadata.name} was deleted")
    # Stamps are cut to seconds, and no limit may run out early.
    began = None if status.started_at else kueue.waiting_since(members, gang.created_at)
    if (limit := spec.schedule_timeout) and began is not None:
        message = f"not scheduled within {limit} s: {status.message or 'no members were created'}"
        yield Termination(began + limit + 1, Phase.ERROR, message)
    if (limit := spec.active_deadline_seconds) and status.started_at:
        message = f"the gang exceeded its deadline of {limit} s"
        yield Termination(epoch(status.started_at) + limit + 1, Phase.FAILED, message)
    if limit := number(gang.metadata.annotations.get(names.STEP_TIMEOUT)):
        message = f"the step exceeded its timeout of {limit} s"
        yield Termination(gang.created_at + limit + 1, Phase.FAILED, message)


def _of_the_workflow(gang: Gang, workflow: Workflow | None) -> Iterator[Termination]:
    if workflow is None or workflow.metadata.deletion_timestamp:
        yield Termination(0, Phase.ERROR, "the workflow was deleted")
        return
    began = workflow.status.started_at
    in_exit_handler = node_names.in_exit_handler(
        node_names.levels(workflow.metadata.name, gang.node_name)
    )
    shutdown = workflow.shutdown
    if shutdown and not (shutdown == "Stop" and in_exit_handler):
        yield Termination(0, Phase.FAILED, f"Stopped with strategy '{shutdown}'")
    if (node := workflow.status.nodes.get(gang.node_name)) and node.phase in ENDED_BADLY:
        yield Termination(0, Phase(node.phase), node.message or "Argo has ended the step")
    if workflow.completed or gang.run < (began or ""):
        yield Termination(0, Phase.FAILED, "the workflow has ended")
    limit = workflow.running_spec.active_deadline_seconds
    if limit is not None and began and not in_exit_handler:
        message = f"the workflow exceeded its deadline of {limit} s"
        yield Termination(epoch(began) + limit, Phase.FAILED, message)
