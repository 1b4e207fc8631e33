import pytest
from msgspec.structs import replace

from regang.api.health import FORMAT, Hold, Record, Strike
from regang.kube.meta import timestamp
from regang_controller.controllers.nodehealth import quarantine_budget
from tests.builders import GPU, node

NOW = 100_000
CONTROL_PLANE = node("cp", gpus=0, taints=[{"key": "node-role.kubernetes.io/control-plane"}])


def gpu_nodes(count):
    return [node(f"g{index}") for index in range(count)]


def cpu_nodes(count):
    return [node(f"c{index}", gpus=0) for index in range(count)]


def decide(fleet, record, *, tainted=(), tainted_at=None, records=None):
    usage = quarantine_budget.Usage(
        fleet=fleet,
        records=records or {},
        tainted=set(tainted),
        tainted_at=tainted_at or {},
        max_percent=20,
        now=NOW,
    )
    return quarantine_budget.decide(fleet[0], record, usage)


def objection(fleet, *, resource=GPU, **usage):
    return decide(fleet, Record(FORMAT, "Quarantined", resource=resource), **usage)[0]


@pytest.mark.parametrize(
    ("fleet", "options", "why"),
    [
        (gpu_nodes(2), {}, None),
        (gpu_nodes(1) + cpu_nodes(1), {}, None),
        (gpu_nodes(10), {"tainted": {"g1"}}, None),
        (gpu_nodes(10), {"tainted": {"g1", "g2"}}, quarantine_budget.CAP_REACHED),
        (gpu_nodes(9), {"tainted": {"g1"}}, quarantine_budget.CAP_REACHED),
        (gpu_nodes(10), {"tainted": {"g0", "g1", "g2"}}, None),
        (gpu_nodes(5), {"tainted_at": {"g1": NOW - 3599}}, quarantine_budget.CAP_REACHED),
        (gpu_nodes(5), {"tainted_at": {"g1": NOW - 3600}}, None),
        (gpu_nodes(5), {"tainted_at": {"g0": NOW}}, None),
        (gpu_nodes(5) + cpu_nodes(95), {"tainted": {"g1"}}, quarantine_budget.CAP_REACHED),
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


def strike(ago):
    return (Strike(timestamp(NOW - ago), "rule"),)


SIGNALLED = Record(FORMAT, "Quarantined", resource=GPU, signal="s")
STRUCK = Record(FORMAT, "Quarantined", timestamp(NOW + 600), strike(0), resource=GPU)
BOTH = replace(SIGNALLED, strikes=strike(0))
HELD = replace(SIGNALLED, hold=Hold(timestamp(NOW)))


@pytest.mark.parametrize(
    ("size", "record", "tainted", "lately", "displaced"),
    [
        (10, STRUCK, [SIGNALLED], [], []),
        (10, STRUCK, [SIGNALLED, SIGNALLED], [], ["g2"]),
        (10, STRUCK, [SIGNALLED, STRUCK], [], ["g1"]),
        (10, BOTH, [SIGNALLED, STRUCK], [], ["g1"]),
        (10, STRUCK, [replace(SIGNALLED, strikes=strike(7200)), STRUCK], [], ["g1"]),
        (10, STRUCK, [SIGNALLED] * 3, [], ["g3", "g2"]),
        (2, STRUCK, [SIGNALLED], [], ["g1"]),
        (10, STRUCK, [], [Record(FORMAT, "Suspect")] * 2, []),
        (10, STRUCK, [SIGNALLED], [Record(FORMAT, "Suspect", strikes=strike(900))] * 2, None),
        (10, STRUCK, [STRUCK, BOTH], [], None),
        (10, STRUCK, [HELD, HELD], [], None),
        (10, SIGNALLED, [SIGNALLED, SIGNALLED], [], None),
    ],
)
def test_strikes_outrank_signals(size, record, tainted, lately, displaced):
    """`lately` had a taint within the hour. With `displaced` None, the node gets no taint."""
    records = {f"g{index}": each for index, each in enumerate(tainted + lately, 1)}
    refusal, found = decide(
        gpu_nodes(size),
        record,
        records=records,
        tainted=list(records)[: len(tainted)],
        tainted_at=dict.fromkeys(records, NOW - 60),
    )
    assert (refusal is None, found) == (displaced is not None, displaced or [])
