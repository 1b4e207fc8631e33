"""Whether a workload that exited 0 was told to stop first."""

import msgspec
import pytest

from regang.kube.pods import Pod
from regang.verdict import was_interrupted
from tests.verdict.scenes import END, SHUTDOWN, condition, exited, scene, target

DRAIN = target("EvictionByEvictionAPI")
BY_KUBELET = target("TerminationByKubelet", when=END)
SIGNAL = END - 10


def saved(*conditions, when=END, **parts):
    return scene(exited(0, when=when), *conditions, phase="Succeeded", **parts)


def kueue(reason):
    return saved(condition("TerminationTarget", reason), deleted=SIGNAL)


def container_set(last):
    members = {"a": exited(0, when=100), "b": exited(0, when=last)}
    return scene(None, DRAIN, deleted=SIGNAL, phase="Succeeded", others=members)


CASES = {
    "undisturbed": (saved(), False),
    "drained": (saved(DRAIN, deleted=SIGNAL), True),
    "preempted": (saved(target("PreemptionByScheduler"), deleted=SIGNAL), True),
    "done in the second of the signal": (saved(DRAIN, deleted=SIGNAL, when=SIGNAL), True),
    "done a second before the signal": (saved(DRAIN, deleted=SIGNAL, when=SIGNAL - 1), False),
    "only its sidecar ran on": (
        saved(DRAIN, deleted=SIGNAL, when=100, others={"proxy": exited(0)}),
        False,
    ),
    "marked but never deleted": (saved(DRAIN), False),
    "its mark was withdrawn": (saved(DRAIN | {"status": "False"}, deleted=SIGNAL), False),
    "deleted by hand": (saved(deleted=SIGNAL), False),
    "Kueue preempted it": (kueue("WorkloadEvictedDueToPreempted"), True),
    "Kueue stopped it for its owner": (kueue("WorkloadDeleted"), False),
    "Volcano preempted it": (
        saved(condition("Ready", "Evict", status="False"), deleted=SIGNAL),
        True,
    ),
    "shut down": (saved(BY_KUBELET, **SHUTDOWN), True),
    "shut down, with no condition": (saved(**SHUTDOWN), True),
    "saved early in a shutdown": (saved(BY_KUBELET, when=END - 25, **SHUTDOWN), True),
    "done long before a shutdown": (saved(BY_KUBELET, when=END - 100, **SHUTDOWN), False),
    "one of a containerSet ran on": (container_set(END), True),
    "all of a containerSet were done": (container_set(SIGNAL - 1), False),
}


@pytest.mark.parametrize("case", CASES)
def test_was_interrupted(case):
    pod, expected = CASES[case]
    assert was_interrupted(msgspec.convert(pod, Pod)) is expected


def test_volcanos_event_counts_once_the_kubelet_has_overwritten_its_condition():
    assert was_interrupted(msgspec.convert(saved(deleted=SIGNAL), Pod), [("Evict", "preempt")])
