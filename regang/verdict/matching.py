"""Provides the tests from which the rules are built. Each takes a case and returns a bool."""

import re
from collections.abc import Callable

from regang.api import names
from regang.kube.quantity import amount
from regang.verdict import containers, output, signs
from regang.verdict.case import Case
from regang.verdict.output import Sign

Test = Callable[[Case], bool]

_CANNOT_START = ("CreateContainerError", "RunContainerError", "PreCreateHookError")
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError")

_SHORTAGE = re.compile(r"requested: (\d{1,19}), used: \d{1,19}, capacity: (\d{1,19})")
_LOW_ON = re.compile(r"low on resource: (memory|ephemeral-storage)")
_QUANTITY = r"(\d{1,19}(?:[KMGTPE]i|[mkMGTPE])?)"
_USAGE = re.compile(
    rf"was using {_QUANTITY}, (?:request is|which exceeds its request of) {_QUANTITY}"
)
# Less than this over its request, a container cannot be what emptied a node.
_HARMLESS_EXCESS = {"memory": 2 * 2**30, "ephemeral-storage": 5 * 2**30}

_LOGGED_ERROR = r'^Error: |level(?:=|":")(?i:error|fatal)'
_RUNC_FAILED = r"OCI runtime|runc|crun|container create failed|shim|container process"
_ENOUGH_FOR_RUNC = 64 * 2**20


def kubelet_says(reason: str, message: str = "") -> Test:
    """Tests the pod's reason and message, unless its workload had failed before they were set."""
    reasons, words = re.compile(reason), re.compile(message)
    return lambda case: bool(
        case.reason and reasons.fullmatch(case.reason) and words.search(case.pod.status.message)
    )


def stopped_for(reason: str, message: str = "") -> Test:
    """Tests the pod's reason and message, however its containers answered the kubelet's signal."""
    words = re.compile(message)
    return lambda case: (
        case.pod.status.reason == reason and bool(words.search(case.pod.status.message))
    )


def disrupted(reason: str, message: str = "") -> Test:
    """Tests the reason and message of the disruption that ended the pod."""
    reasons, words = re.compile(reason), re.compile(message)
    return lambda case: bool(
        case.failed
        and case.disruption
        and reasons.fullmatch(case.disruption.reason)
        and words.search(case.disruption.message)
    )


def ended(reason: str) -> Test:
    """Tests the reason of the first container to fail."""
    return lambda case: bool(case.failed and case.first and case.first.state.reason == reason)


def cannot_start(message: str, *, needs_device: bool = False, patient: bool = True) -> Test:
    """Tests the runtime's message for a container that it could not start.

    containerd ends such a container. CRI-O leaves it waiting while the kubelet tries again, so a
    `patient` test holds only once the pod is wedged.
    """
    words = re.compile(message)

    def test(case: Case) -> bool:
        if case.failed and case.first and case.first.state.reason in containers.NOT_STARTED:
            found = bool(words.search(case.first.state.message))
        else:
            texts = (state.message for _, state in case.waiting if state.reason in _CANNOT_START)
            found = any(map(words.search, texts)) and (case.wedged or not patient)
        return found and (not needs_device or case.held_device())

    return test


def printed(found: tuple[Sign, ...], *, needs_device: bool, alone: bool) -> Test:
    """Tests whether the workload's first container to fail died of one of these faults.

    With `alone`, an error of the program's own rules the fault out even if it came earlier.
    """

    def test(case: Case) -> bool:
        first = case.first
        if not (case.failed and first and first.ran) or first.executor:
            return False
        if needs_device and not case.held_device(first.container):
            return False
        return any(
            map(case.first_output.failed_only_of if alone else case.first_output.died_of, found)
        )

    return test


def lost_a_mount(case: Case) -> bool:
    """Tests whether a mount died under the first container to fail, which may be Argo's."""
    # A FUSE daemon in a sidecar that passes its memory limit takes the mount with it.
    return bool(
        case.failed
        and case.first
        and case.first.ran
        and any(map(case.first_output.died_of, signs.DEAD_MOUNT))
        and not containers.any_ran_out_of_memory(case.pod)
    )


def stopped_by_dead_mount(case: Case) -> bool:
    """Tests whether the kubelet or the runtime found a dead mount as it set a container up."""
    texts = [state.message for _, state in case.waiting] if case.wedged else []
    if case.failed and case.first and not case.first.ran:
        texts.append(case.first.state.message)
    return any(output.holds(text, rf"/\S*: {signs.DEAD_MOUNT_TEXT}") for text in texts)


def executor_says(pattern: str) -> Test:
    """Tests whether only Argo's executor failed, with an error that matches the RE2 pattern."""

    def test(case: Case) -> bool:
        first = case.first
        if not (case.failed and first and first.executor and first.ran):
            return False
        # The log also holds the errors that a retry overcame, so only its last one counts.
        said = (
            first.state.message
            if first.names_its_error
            else case.first_output.last_line(_LOGGED_ERROR)
        )
        return output.holds(said, pattern)

    return test


def too_little_memory(case: Case) -> bool:
    """Tests whether runc died as it made the sandbox of a pod with a tiny memory limit."""
    if not event("FailedCreatePodSandBox", _RUNC_FAILED)(case):
        return False
    spec = case.pod.spec
    every = [spec.resources, *(each.resources for each in spec.containers + spec.init_containers)]
    limits = (each.limits["memory"] for each in every if each and "memory" in each.limits)
    return any(0 < amount("memory", limit) < _ENOUGH_FOR_RUNC for limit in limits)


def waits_for(*reasons: str) -> Test:
    """Tests whether a container is waiting for one of these reasons."""
    return lambda case: any(state.reason in reasons for _, state in case.waiting)


def cannot_pull(message: str, *, patient: bool = True) -> Test:
    """Tests the message of a failed image pull, or that of its Events, which may say more."""
    words, pulling = re.compile(message), waits_for(*_CANNOT_PULL)

    def test(case: Case) -> bool:
        if not pulling(case) or (patient and not case.wedged):
            return False
        texts = [state.message for _, state in case.waiting if state.reason in _CANNOT_PULL]
        texts += [text for reason, text in case.events if reason == "Failed"]
        return any(map(words.search, texts))

    return test


def event(reason: str, message: str = "") -> Test:
    """Tests the Events of a wedged pod that has no sandbox or mounts yet."""
    reasons, words = re.compile(reason), re.compile(message)
    return lambda case: (
        any(reasons.fullmatch(kind) and words.search(text) for kind, text in case.events)
        and case.wedged
        and case.without_sandbox
    )


def either(*tests: Test) -> Test:
    """Combines tests into one that holds if any of them does."""
    return lambda case: any(test(case) for test in tests)


def stopped_with_gang(case: Case) -> bool:
    """Tests whether regang stopped the member, which it does by lowering its deadline to 1 s."""
    pod = case.pod
    lowered = pod.spec.active_deadline_seconds == 1 and names.GANG in pod.metadata.labels
    return lowered and pod.status.reason in ("DeadlineExceeded", names.GANG_ENDED)


def devices_vanished(case: Case) -> bool:
    """Tests whether the node has lost devices since the pod was scheduled.

    No scheduler sends a pod to a node that has fewer devices in all than the pod asks for.
    """
    if not (case.reason.startswith("OutOf") and "/" in case.reason):
        return False
    shortage = _SHORTAGE.search(case.pod.status.message)
    return shortage is not None and int(shortage[1]) > int(shortage[2])


def caused_the_pressure(case: Case) -> bool:
    """Tests whether an evicted pod used so much more than it requested that it is to blame."""
    message = case.pod.status.message
    if case.reason != "Evicted" or not (low := _LOW_ON.search(message)):
        return False
    pairs = [
        (amount(low[1], used), amount(low[1], asked)) for used, asked in _USAGE.findall(message)
    ]
    return any(used - asked >= max(_HARMLESS_EXCESS[low[1]], asked / 4) for used, asked in pairs)


def node_unreachable(case: Case) -> bool:
    """Tests whether the pod's kubelet has stopped reporting on it."""
    if case.pod.status.reason == "NodeLost" or case.pod.status.phase == "Unknown":
        return not (case.first and case.first.by_itself)
    return case.disruption is not None and case.overdue


def failed_while_running(case: Case) -> bool:
    """Tests whether the pod was failed without its kubelet, as the pod garbage collector does."""
    status = case.pod.status
    running = any(each.state.running for each in status.container_statuses)
    deleted = case.pod.metadata.deletion_timestamp is not None
    return status.phase == "Failed" and running and deleted and not (case.first or status.reason)


def device_unhealthy(case: Case) -> bool:
    """Tests whether the kubelet reports an unhealthy device for the first container to fail."""
    return bool(case.failed and case.first and case.first.unhealthy_device is not None)


def deleted(case: Case) -> bool:
    """Tests whether the pod's deletion is what ended it."""
    ended_by_it = case.first is None or (case.first.killed and not case.failed_before_disruption)
    return case.failed and ended_by_it and case.pod.metadata.deletion_timestamp is not None
