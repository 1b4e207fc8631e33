"""The tests from which the table of rules is built."""

import re
from collections.abc import Callable

from regang.api import names
from regang.kube.quantity import amount
from regang.verdict import containers, output
from regang.verdict.case import Case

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


def kubelet_says(reason: str, message: str = "") -> Test:
    reasons, words = re.compile(reason), re.compile(message)
    return lambda case: bool(
        case.reason and reasons.fullmatch(case.reason) and words.search(case.pod.status.message)
    )


def stopped_for(reason: str, message: str = "") -> Test:
    """Unlike `kubelet_says`, it holds however the containers answered the kubelet's signal."""
    words = re.compile(message)
    return lambda case: (
        case.pod.status.reason == reason and bool(words.search(case.pod.status.message))
    )


def disrupted(reason: str, message: str = "") -> Test:
    reasons, words = re.compile(reason), re.compile(message)
    return lambda case: bool(
        case.failed
        and case.disruption
        and reasons.fullmatch(case.disruption.reason)
        and words.search(case.disruption.message)
    )


def ended(reason: str) -> Test:
    return lambda case: bool(case.failed and case.first and case.first.state.reason == reason)


def cannot_start(message: str, *, needs_device: bool = False, patient: bool = True) -> Test:
    """containerd ends such a container; CRI-O leaves it waiting, and the kubelet tries again."""
    words = re.compile(message)

    def test(case: Case) -> bool:
        if case.failed and case.first and case.first.state.reason in containers.NOT_STARTED:
            found = bool(words.search(case.first.state.message))
        else:
            texts = (state.message for _, state in case.waiting if state.reason in _CANNOT_START)
            found = any(map(words.search, texts)) and (case.wedged or not patient)
        return found and (not needs_device or case.held_device())

    return test


def printed(fault: str) -> Test:
    """`fault` is an RE2 pattern."""
    return lambda case: bool(
        case.failed
        and (first := case.first)
        and first.ran
        and output.died_of(fault, case.output(first))
        and case.held_device(first.container)
    )


def waits_for(*reasons: str) -> Test:
    return lambda case: any(state.reason in reasons for _, state in case.waiting)


def cannot_pull(message: str, *, patient: bool = True) -> Test:
    """A back-off's message may lack the cause, which is then in the Events."""
    words, pulling = re.compile(message), waits_for(*_CANNOT_PULL)

    def test(case: Case) -> bool:
        if not pulling(case) or (patient and not case.wedged):
            return False
        texts = [state.message for _, state in case.waiting if state.reason in _CANNOT_PULL]
        texts += [text for reason, text in case.events if reason == "Failed"]
        return any(map(words.search, texts))

    return test


def event(reason: str, message: str = "") -> Test:
    reasons, words = re.compile(reason), re.compile(message)
    return lambda case: (
        any(reasons.fullmatch(kind) and words.search(text) for kind, text in case.events)
        and case.wedged
        and case.without_sandbox
    )


def either(*tests: Test) -> Test:
    return lambda case: any(test(case) for test in tests)


def stopped_with_gang(case: Case) -> bool:
    """regang stops a member by lowering its deadline to a second, which keeps its logs."""
    pod = case.pod
    lowered = pod.spec.active_deadline_seconds == 1 and names.GANG in pod.metadata.labels
    return lowered and pod.status.reason in ("DeadlineExceeded", names.GANG_ENDED)


def devices_vanished(case: Case) -> bool:
    """No scheduler sends a pod to a node that has fewer devices in all than the pod asks for."""
    if not (case.reason.startswith("OutOf") and "/" in case.reason):
        return False
    shortage = _SHORTAGE.search(case.pod.status.message)
    return shortage is not None and int(shortage[1]) > int(shortage[2])


def caused_the_pressure(case: Case) -> bool:
    message = case.pod.status.message
    if case.reason != "Evicted" or not (low := _LOW_ON.search(message)):
        return False
    pairs = [
        (amount(low[1], used), amount(low[1], asked)) for used, asked in _USAGE.findall(message)
    ]
    return any(used - asked >= max(_HARMLESS_EXCESS[low[1]], asked / 4) for used, asked in pairs)


def node_unreachable(case: Case) -> bool:
    if case.pod.status.reason == "NodeLost" or case.pod.status.phase == "Unknown":
        return not (case.first and case.first.by_itself)
    return case.disruption is not None and case.overdue


def failed_while_running(case: Case) -> bool:
    """Only the pod garbage collector fails a pod without its kubelet."""
    status = case.pod.status
    running = any(each.state.running for each in status.container_statuses)
    deleted = case.pod.metadata.deletion_timestamp is not None
    return status.phase == "Failed" and running and deleted and not (case.first or status.reason)


def device_unhealthy(case: Case) -> bool:
    return bool(case.failed and case.first and case.first.unhealthy_device is not None)


def peer_lost(case: Case) -> bool:
    first = case.first
    return bool(case.failed and first and first.ran and output.lost_a_peer(case.output(first)))


def deleted(case: Case) -> bool:
    ended_by_it = case.first is None or (case.first.killed and not case.failed_before_disruption)
    return case.failed and ended_by_it and case.pod.metadata.deletion_timestamp is not None
