"""Works out a Gang's status from its members. Pure."""

from collections.abc import Mapping

from regang.api.gang import Cause, GangSpec, GangStatus, Phase
from regang.groups import causes, kueue
from regang.groups.members import member_state
from regang.groups.phase import Counts, decide
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.controllers.gang import pod_builder

_STARTING = ("", "ContainerCreating", "PodInitializing")


def missing(spec: GangSpec, status: GangStatus, pods: Mapping[int, Pod]) -> list[int]:
    """Returns the ranks that were created, were not seen to end, and have no pod."""
    accounted = {*pods, *status.succeeded_ranks, *status.failed_ranks}
    return [r for r in pod_builder.creation_order(spec)[: status.created] if r not in accounted]


def observe(spec: GangSpec, status: GangStatus, pods: Mapping[int, Pod], now: float) -> GangStatus:
    """Returns the updated status. A member's end stays in it even if the pod is deleted."""
    succeeded, failed = set(status.succeeded_ranks), set(status.failed_ranks)
    failed.update(missing(spec, status, pods))
    result, waiting = status.result, []
    running = 0
    for rank, pod in pods.items():
        if rank in succeeded or rank in failed or rank >= spec.size:
            continue
        state = member_state(pod)
        # A finished member is stopped only once it is on record, so any other was cut short.
        if state.exited_zero and not causes.is_stopped(pod):
            succeeded.add(rank)
            if rank == (spec.deciding_ranks or [0])[0]:
                result = _termination_message(pod)
        elif state.has_failed:
            failed.add(rank)
        elif pod.status.phase == "Running":
            running += 1
        else:
            waiting.append(pod)

    bound = sum(bool(pod.spec.node_name) for pod in waiting)
    # Once enough members have done the work, those that never got a node are not needed.
    pending = bound if len(succeeded) >= spec.minimum else len(waiting)
    counts = Counts(
        minimum=spec.minimum,
        pending=pending,
        running=running,
        succeeded=len(succeeded),
        failed=len(failed),
    )
    phase = _phase(spec, counts, status.phase, succeeded, failed)
    started = bound + running + len(succeeded) >= spec.minimum
    return status.model_copy(
        update={
            "phase": status.phase if phase.final else phase,
            "outcome": phase if phase.final else None,
            "message": _summary(spec, counts, phase, waiting),
            "size": spec.size,
            "running": running,
            "succeeded_ranks": sorted(succeeded),
            "failed_ranks": sorted(failed),
            "started_at": status.started_at or (timestamp(now) if started else None),
            "result": result,
        }
    )


def blame(status: GangStatus, cause: Cause | None) -> GangStatus:
    """Stores the cause and, if the gang has failed, takes its outcome and message from it."""
    update: dict[str, object] = {"cause": cause}
    if cause and status.outcome in (Phase.FAILED, Phase.ERROR):
        update["outcome"] = Phase.ERROR if cause.is_error else Phase.FAILED
        update["message"] = cause.message
    return status.model_copy(update=update)


def _phase(
    spec: GangSpec, counts: Counts, previous: Phase, succeeded: set[int], failed: set[int]
) -> Phase:
    deciding = spec.deciding_ranks
    if deciding and succeeded.issuperset(deciding):
        return Phase.SUCCEEDED
    if not failed.isdisjoint(deciding):
        return Phase.FAILED
    phase = decide(counts, previous)
    return Phase.RUNNING if deciding and phase == Phase.SUCCEEDED else phase


def _termination_message(pod: Pod) -> str:
    names = [container.name for container in pod.spec.containers]
    speaker = "main" if "main" in names else names[0]
    ends = (each.state.terminated for each in pod.status.container_statuses if each.name == speaker)
    return next((end.message.removesuffix("\n") for end in ends if end), "")


def _summary(spec: GangSpec, counts: Counts, phase: Phase, waiting: list[Pod]) -> str:
    if phase == Phase.SUCCEEDED:
        if spec.succeed_when:
            return f"{spec.succeed_when} succeeded"
        return f"{counts.succeeded} of {spec.size} members succeeded"
    if phase.final:
        return f"{counts.failed} of {spec.size} members failed"
    reason = next(filter(None, map(_why_waiting, sorted(waiting, key=lambda p: p.key))), "")
    if phase != Phase.RUNNING:
        return reason or "waiting for the members to start"
    return f"{counts.running} of {spec.size} members are running" + (reason and f"; {reason}")


def _why_waiting(pod: Pod) -> str:
    if kueue.is_queued(pod):
        return f"waiting in Kueue's queue {pod.metadata.labels.get(kueue.QUEUE, '')}".rstrip()
    if not pod.spec.node_name:
        scheduled = pod.condition("PodScheduled")
        return scheduled.message if scheduled else ""
    for each in pod.status.init_container_statuses + pod.status.container_statuses:
        if (state := each.state.waiting) and state.reason not in _STARTING:
            return f"{causes.describe(pod)}: {state.reason}: {state.message}".removesuffix(": ")
    return ""
