"""Reads how a pod's containers ended, and which of them failed first."""

import math

import msgspec

from regang.api import names, stall
from regang.argo import error_status, node_names
from regang.kube.meta import epoch
from regang.kube.pods import ContainerStatus, Pod, Terminated

LOST = "ContainerStatusUnknown"
"""The kubelet's reason for a container of which the runtime has no record."""
ORPHANED = "Unknown"
"""containerd's reason for a container whose process it lost in a restart or a reboot."""
NOT_STARTED = ("StartError", "ContainerCannotRun")

_EXECUTORS = ("init", "wait", "supervisor")
_SUPERVISOR_FAILED = 65
# The kubelet's reasons for a pod whose running containers it has stopped.
_STOPPED_BY_KUBELET = ("Evicted", "Preempting", "Terminated")


class Exit(msgspec.Struct, frozen=True, gc=False):
    """Describes a container that ended with a code other than 0."""

    container: str
    state: Terminated
    executor: bool
    """Argo's own container, not the workload's."""
    at: float
    """Infinity if the runtime has no record."""
    unhealthy_device: str | None

    @property
    def killed(self) -> bool:
        """Whether SIGTERM or SIGKILL ended it, from someone other than the OOM killer."""
        return self.state.exit_code in (137, 143) and self.state.reason != "OOMKilled"

    @property
    def by_itself(self) -> bool:
        """Whether the container failed without being killed or lost by its runtime."""
        return not self.killed and self.state.reason != ORPHANED

    @property
    def names_its_error(self) -> bool:
        """Whether the termination message says more than that Argo's executor gave up retrying."""
        message = self.state.message.strip()
        return bool(message) and not message.endswith("timed out waiting for the condition")

    @property
    def ran(self) -> bool:
        """Whether the container started, so that it may have a log."""
        return self.state.reason not in (LOST, *NOT_STARTED)


def statuses(pod: Pod) -> tuple[ContainerStatus, ...]:
    """Returns the containers' statuses, except native sidecars', whose exits fail no pod."""
    inits = pod.status.init_container_statuses
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            inits = tuple(each for each in inits if each.name != container.name)
    return inits + pod.status.container_statuses


def exits(pod: Pod) -> list[Exit]:
    """Returns the containers that failed, with the likeliest first cause at the head."""
    found = [
        Exit(
            status.name,
            state,
            is_executor(pod, status.name),
            epoch(state.finished_at) if state.finished_at else math.inf,
            _unhealthy_device(status),
        )
        for status in statuses(pod)
        if (state := _end(status)) and state.exit_code
    ]
    if len(found) < 2:
        return found
    if any(each.container == "supervisor" for each in found):
        found = [e for e in found if e.executor or e.state.exit_code != _SUPERVISOR_FAILED]
    # Argo kills the sidecars once main has ended, so their signals explain nothing.
    found.sort(key=lambda e: (e.killed and e.container != "main", e.executor, e.at))
    return found


def any_ran_out_of_memory(pod: Pod) -> bool:
    """Returns whether any container was OOM-killed, even a native sidecar that has restarted."""
    every = pod.status.init_container_statuses + pod.status.container_statuses
    states = (state for each in every for state in (each.state, each.last_state) if state)
    return any(state.terminated and state.terminated.reason == "OOMKilled" for state in states)


def last_finish(pod: Pod) -> float | None:
    """Returns when the last container ended, or None if none has."""
    ends = (status.state.terminated for status in statuses(pod))
    return max((epoch(end.finished_at) for end in ends if end and end.finished_at), default=None)


def all_succeeded(pod: Pod) -> bool:
    """Returns whether every container, init containers aside, has exited 0."""
    ends = [status.state.terminated for status in pod.status.container_statuses]
    return bool(ends) and all(end and end.exit_code == 0 for end in ends)


def succeeded(pod: Pod, container: str) -> bool:
    ends = (s.state.terminated for s in pod.status.container_statuses if s.name == container)
    return any(end and end.exit_code == 0 for end in ends)


def has_succeeded(pod: Pod) -> bool:
    """Returns whether the pod has done its work, as whoever made it reads that.

    A program that traps SIGTERM exits 0 halfway through, which is no success.
    """
    if stall.recorded(pod):
        return False
    if pod.owner("Gang"):
        return _member_has_succeeded(pod)
    if _is_disrupted(pod) and _deleted_before(pod, work_finished_at(pod)):
        return False
    return pod.status.phase == "Succeeded" or _only_sidecars_were_killed(pod)


def _member_has_succeeded(pod: Pod) -> bool:
    """Returns whether a Gang's member is done: `main` exited 0, whatever its sidecars do next."""
    every = pod.status.container_statuses
    main = [each for each in every if each.name == "main"]
    if not (succeeded(pod, "main") if main else pod.finished and all_succeeded(pod)):
        return pod.status.phase == "Succeeded" and not every
    done_at = work_finished_at(pod)
    if pod.status.reason in _STOPPED_BY_KUBELET or _deleted_before(pod, done_at):
        return False
    # We stop a finished member's sidecars by its deadline, and the pod then reads Failed.
    if pod.status.reason != "DeadlineExceeded" or names.STOPPED_FOR in pod.metadata.annotations:
        return True
    started, allowed = pod.status.start_time, pod.spec.active_deadline_seconds
    return bool(done_at and started and allowed and done_at < epoch(started) + allowed)


def _is_disrupted(pod: Pod) -> bool:
    target = pod.condition("DisruptionTarget")
    return target is not None and target.status == "True"


def _deleted_before(pod: Pod, done_at: float | None) -> bool:
    """Returns whether the pod was deleted before its work ended, or within the same second."""
    began = pod.deleted_at
    return began is not None and (done_at is None or began <= done_at)


def _only_sidecars_were_killed(pod: Pod) -> bool:
    """Returns whether the pod reads Failed only because Argo killed its sidecars after `main`."""
    if not (node_names.is_step(pod) and succeeded(pod, "main")) or pod.status.message:
        return False
    ends = exits(pod)
    only_sidecars = bool(ends) and all(e.killed and e.ran and not e.executor for e in ends)
    return only_sidecars and error_status.error_marker(pod) is None


def never_started(pod: Pod) -> bool:
    """Returns whether it is certain that no main container ever ran."""
    pod = error_status.original(pod)
    condition = pod.condition("Initialized")
    # A rejected pod with no init container reads Initialized, though it got nowhere.
    rejected = pod.status.message.startswith("Pod was rejected")
    initialized = condition is not None and condition.status == "True" and not rejected
    return not any(
        _may_have_run(status, initialized)
        for status in pod.status.container_statuses
        if not is_executor(pod, status.name)
    )


def _may_have_run(status: ContainerStatus, initialized: bool) -> bool:
    """Returns False only if the status proves that the container never ran."""
    before = status.last_state and status.last_state.terminated
    if status.state.running or (before and before.reason not in NOT_STARTED):
        return True
    end = status.state.terminated
    return end is not None and end.reason not in NOT_STARTED and (end.reason != LOST or initialized)


def is_executor(pod: Pod, name: str) -> bool:
    """Returns whether the container is Argo's. A pod's only container never is."""
    return name in _EXECUTORS and [each.name for each in pod.spec.containers] != [name]


def _end(status: ContainerStatus) -> Terminated | None:
    """Returns how the container ended, from its last state if it awaits a restart or is lost."""
    end = status.state.terminated
    before = status.last_state.terminated if status.last_state else None
    if before and before.exit_code and (status.state.waiting or (end and end.reason == LOST)):
        return before
    return end


def _unhealthy_device(status: ContainerStatus) -> str | None:
    """Returns the name of the container's first resource that has an unhealthy device."""
    for devices in status.allocated_resources_status:
        if any(device.health == "Unhealthy" for device in devices.resources):
            return devices.name
    return None


def work_finished_at(pod: Pod) -> float | None:
    """Returns when `main` exited or, with no `main`, the last of the workload's containers."""
    own = [each for each in pod.status.container_statuses if not is_executor(pod, each.name)]
    ends = [each.state.terminated for each in [s for s in own if s.name == "main"] or own]
    times = [epoch(end.finished_at) for end in ends if end and end.finished_at]
    return max(times) if times and len(times) == len(ends) else None
