"""Picks the members of a finished Gang that are due to be deleted. Pure."""

from collections.abc import Mapping

from regang.api.gang import GangStatus, Phase
from regang.argo.workflow import Workflow
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.controllers.gang import retention


def expired(
    status: GangStatus, pods: Mapping[int, Pod], workflow: Workflow | None, now: float
) -> tuple[list[Pod], float | None]:
    """Returns the members whose retention has run out, and the time when the next one's will."""
    ends = (status.finished_at, workflow.status.finished_at if workflow else None)
    since = max((epoch(end) for end in ends if end), default=0)
    succeeded, due = set(status.succeeded_ranks), []
    for rank, pod in pods.items():
        fine = rank in succeeded or status.phase == Phase.SUCCEEDED
        if (delay := retention.delay(pod, fine, workflow)) is not None:
            due.append((since + delay, pod))
    next_at = min((at for at, _ in due if at > now), default=None)
    return [pod for at, pod in due if at <= now], next_at
