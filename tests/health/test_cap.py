import pytest

from regang.api.health import FORMAT, Record
from regang_controller.health import cap
from tests.builders import GPU, node

NOW = 100_000
CONTROL_PLANE = node("cp", gpus=0, taints=[{"key": "node-role.kubernetes.io/control-plane"}])


def gpu_nodes(count):
    return [node(f"g{index}") for index in range(count)]


def cpu_nodes(count):
    return [node(f"c{index}", gpus=0) for index in range(count)]


def objection(fleet, *, resource=GPU, tainted=(), tainted_at=None):
    record = Record(FORMAT, "Quarantined", resource=resource)
    return cap.objection(
        fleet[0],
        record,
        fleet,
        tainted=tainted,
        tainted_at=tainted_at or {},
        max_percent=20,
        now=NOW,
    )


@pytest.mark.parametrize(
    ("fleet", "options", "why"),
    [
        (gpu_nodes(2), {}, None),
        (gpu_nodes(1) + cpu_nodes(1), {}, None),
        (gpu_nodes(10), {"tainted": {"g1"}}, None),
        (gpu_nodes(10), {"tainted": {"g1", "g2"}}, cap.CAP_REACHED),
        (gpu_nodes(9), {"tainted": {"g1"}}, cap.CAP_REACHED),
        (gpu_nodes(10), {"tainted": {"g0", "g1", "g2"}}, None),
        (gpu_nodes(5), {"tainted_at": {"g1": NOW - 3599}}, cap.CAP_REACHED),
        (gpu_nodes(5), {"tainted_at": {"g1": NOW - 3600}}, None),
        (gpu_nodes(5), {"tainted_at": {"g0": NOW}}, None),
        (gpu_nodes(5) + cpu_nodes(95), {"tainted": {"g1"}}, cap.CAP_REACHED),
        (gpu_nodes(5) + cpu_nodes(95), {"tainted": {"g1"}, "resource": None}, None),
        (gpu_nodes(1), {}, "last schedulable"),
        ([node("g0"), CONTROL_PLANE], {}, "last schedulable"),
        ([node("g0"), node("g1", unschedulable=True)], {}, "last schedulable"),
        ([node("g0"), node("g1", conditions={"Ready": "Unknown"})], {}, "last schedulable"),
        ([node("g0", allocatable=0), node("g1")], {"tainted": {"g0"}}, "advertises no"),
        ([node("g0", allocatable=0), node("g1")], {"resource": None}, "advertises no"),
    ],
)
def test_objection(fleet, options, why):
    found = objection(fleet, **options)
    assert found is None if why is None else why in found
