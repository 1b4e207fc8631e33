"""Describes one failure of a step or a whole gang, whether an Incident or its pods tell of it."""

from regang.api.incident import Recovery
from regang.cli.views.verdicts import View
from regang.incidents.totals import Loss
from regang.kube.meta import timestamp


class FailureView(View, gc=False):
    """One failure, as the dashboard lists it."""

    id: str
    at: str
    namespace: str
    workflow: str
    step: str
    attempt: int
    gang: str
    pod: str
    """The one that failed first."""
    members: int
    gpus: int
    node: str
    cause: str
    """`infrastructure`, `unclear` or `user`."""
    rule: str
    summary: str
    recovery: Recovery | None = None
    seconds_to_recover: float | None = None
    idle_gpu_hours: float | None = None


def of_loss(loss: Loss) -> FailureView:
    """Describes a failure that an Incident records."""
    spec, failure = loss.incident.spec, loss.failure
    return FailureView(
        id=failure.id,
        at=timestamp(loss.at),
        namespace=loss.incident.metadata.namespace,
        workflow=failure.workflow,
        step=failure.step,
        attempt=failure.attempt,
        gang=failure.gang,
        pod=failure.pod,
        members=failure.members,
        gpus=failure.gpus,
        node=spec.node.name,
        cause=spec.cause,
        rule=spec.rule,
        summary=spec.summary_of(failure),
        recovery=failure.recovery,
        seconds_to_recover=loss.seconds_to_recover,
        idle_gpu_hours=loss.idle_gpu_hours,
    )
