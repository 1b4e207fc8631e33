"""Reads a probe's result from its pod. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from regang.api.health import ProbeResult
from regang.api.model import seconds
from regang.api.policy import Quarantine
from regang.kube.pods import Pod
from regang.verdict import Evidence, classify, never_started

_SHORTEST_WAIT = 20
_LONGEST_WAIT = 600
# The time that a kubelet gets to report that a pod's deadline has passed.
_REPORTING = 60
# A shell's exit codes for a command that it cannot execute or find.
_BAD_COMMAND = (126, 127)
_QUOTED_OUTPUT = 200


class Result(NamedTuple):
    """How a probe ended, and why."""

    outcome: ProbeResult
    message: str = ""


def no_result(why: str) -> Result:
    return Result("Inconclusive", why)


class Limits(NamedTuple):
    """The seconds from a probe's beginning within which its pod must get a node, and start."""

    to_schedule: float
    to_start: float

    @classmethod
    def of(cls, policy: Quarantine, *, tainted: bool) -> Limits:
        """A node with no taint is in use, and our scheduler avoids it until the pod is there."""
        wait = min(max(seconds(policy.durations[0]), _SHORTEST_WAIT), _LONGEST_WAIT)
        return cls(wait if tainted else _SHORTEST_WAIT, wait)


def longest_life(deadline: int) -> int:
    """Returns the most seconds that a probe lasts, given its pod's activeDeadlineSeconds."""
    return _LONGEST_WAIT + deadline + _REPORTING


def read(
    pod: Pod | None,
    age: float,
    limits: Limits,
    *,
    contested: bool,
    events: Sequence[tuple[str, str]] = (),
) -> Result | None:
    """Returns the probe's result, or None while it is still to come.

    Args:
        pod: The pod that we created, or None if it is gone.
        age: The seconds since the probe began.
        limits: How long the pod may wait.
        contested: Whether another pod may have raced it for the node's devices.
        events: The reason and message of the pod's warnings, once it is late to start.
    """
    if pod is None or pod.metadata.deletion_timestamp:
        return no_result("its pod was deleted")
    if (disruption := pod.condition("DisruptionTarget")) and disruption.status == "True":
        return no_result(f"its pod was interrupted: {disruption.message}")
    if pod.status.phase == "Succeeded":
        return Result("Passed")
    if not pod.spec.node_name:
        scheduled = pod.condition("PodScheduled")
        why = f"its pod was not scheduled. {scheduled.message if scheduled else ''}"
        return no_result(why) if age >= limits.to_schedule else None
    if never_started(pod):
        if not pod.finished and age < limits.to_start:
            return None
        return _of_no_start(pod, contested, events)
    if pod.finished:
        return _of_failure(pod, contested)
    late = age >= longest_life(pod.spec.active_deadline_seconds or 0)
    return no_result("the kubelet did not report the end of its pod") if late else None


def _of_no_start(pod: Pod, contested: bool, events: Sequence[tuple[str, str]] = ()) -> Result:
    """Fails the node for what the verdicts would count against it, had any other pod met it."""
    verdict = classify(pod, events=events)
    if verdict is None:
        return no_result("its pod did not start")
    if verdict.evidence == Evidence.NONE or (contested and verdict.rule == "devices-unavailable"):
        return no_result(verdict.summary)
    return Result("Failed", verdict.summary)


def _of_failure(pod: Pod, contested: bool) -> Result:
    status = pod.status
    if status.reason == "DeadlineExceeded":
        # A test that hangs is how a stuck driver shows.
        return Result("Failed", f"it did not finish within {pod.spec.active_deadline_seconds} s")
    if status.reason:
        return no_result(f"the kubelet stopped its pod: {status.message or status.reason}")
    for container in status.init_container_statuses + status.container_statuses:
        end = container.state.terminated
        if end is None or end.exit_code == 0:
            continue
        if end.reason in ("StartError", "ContainerCannotRun"):
            return _of_no_start(pod, contested)
        said = f"container {container.name} exited with code {end.exit_code}"
        output = end.message[-_QUOTED_OUTPUT:].strip()
        if end.reason != "Error":
            return no_result(f"{said} ({end.reason})")
        cannot_run = end.exit_code in _BAD_COMMAND or "exec format error" in output
        return Result("Inconclusive" if cannot_run else "Failed", f"{said}: {output}".rstrip(": "))
    return no_result("its pod failed, but none of its containers did")
