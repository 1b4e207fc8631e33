"""Which members are watched, whose node is faulty, and what a recorded stall means."""

import msgspec
import pytest

from regang.api import names
from regang.groups.members import member_state
from regang.kube.pods import Pod
from regang.verdict import classify, failed_at
from regang_controller.controllers.stall import members
from tests.builders import GPU, node, pod
from tests.verdict.scenes import RUNNING, START, condition, exited, scene


def holding(gpus, *health):
    report = [{"name": GPU, "resources": [{"health": each} for each in health]}]
    status = {"containerStatuses": [{"name": "main", "allocatedResourcesStatus": report}]}
    return pod(gpus=gpus, status=status)


@pytest.mark.parametrize(
    ("member", "its_node", "saw_loss", "words"),
    [
        (holding(8), node(), False, None),
        (holding(8), node(), True, None),
        (holding(0), node(conditions={"GpuMemWatch": "True"}), False, "GpuMemWatch=True"),
        (holding(8), node(conditions={"GPUClockThrottling": "True"}), False, None),
        (holding(8), node(conditions={"XIDErrors": "True"}), False, None),
        (holding(8), node(allocatable=7), False, f"unhealthy {GPU}"),
        (holding(1), node(allocatable=7), True, f"unhealthy {GPU}"),
        (holding(1), node(allocatable=7), False, None),
        (holding(0), node(allocatable=0), True, None),
        (holding(1, "Healthy"), node(allocatable=7), True, None),
        (holding(2, "Healthy", "Unhealthy"), node(), False, "devices as unhealthy"),
        (holding(1), node(gpus=0), False, None),
    ],
)
def test_faults(member, its_node, saw_loss, words):
    found = members.fault(member, its_node, ["XIDErrors"], saw_loss=saw_loss)
    assert found is None if words is None else words in found


def test_only_a_fall_in_healthy_devices_is_a_loss():
    assert members.lost_a_device(node(), node(allocatable=7))
    assert not members.lost_a_device(node(allocatable=7), node())


@pytest.mark.parametrize(
    ("size", "third", "expected"),
    [
        (3, {"nodeName": "n", "status": {"phase": "Running"}}, True),
        (3, {"nodeName": "n", "status": {"phase": "Pending"}}, False),
        (3, {"status": {"phase": "Pending"}}, False),
        (2, {"status": {"phase": "Pending"}}, True),
        (2, {"nodeName": "n", "status": {"phase": "Pending"}}, False),
    ],
)
def test_the_clock_waits_for_members_that_are_starting(size, third, expected):
    labels = {names.GANG_SIZE: str(size)}
    running = pod(labels=labels, nodeName="n", status={"phase": "Running"})
    assert members.have_all_started([running, running, pod(labels=labels, **third)]) == expected


@pytest.mark.parametrize(
    ("main", "status"),
    [
        (RUNNING, {"phase": "Running"}),
        (exited(143), {"reason": "DeadlineExceeded", "message": "Pod was active..."}),
        (exited(0), {"reason": "DeadlineExceeded", "message": "Pod was active..."}),
        (exited(0), {"others": {"sidecar": exited(143)}}),
        (exited(1), {}),
    ],
)
@pytest.mark.parametrize(
    ("reason", "expected"),
    [("NoProgress", ("user", True, False)), ("NodeFault", ("infrastructure", False, True))],
)
def test_a_stalled_pod_has_failed_however_it_ends(main, status, reason, expected):
    stalled = condition(names.STALLED, reason, when=30, message="it stalled")
    stored = msgspec.convert(scene(main, stalled, **status), Pod)
    verdict = classify(stored)
    assert (verdict.cause, verdict.unclear, verdict.node_at_fault) == expected
    assert (verdict.summary, failed_at(stored)) == ("it stalled", START + 30)
    assert member_state(stored).has_failed
