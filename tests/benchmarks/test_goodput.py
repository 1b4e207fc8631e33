"""The goodput benchmark's schedule and its accounting."""

from collections import Counter

import pytest

from benchmarks.goodput.accounting import Books, NodeState, Use, lost, with_instant_recovery
from benchmarks.goodput.scenario import GANG_SIZE, START_UP, Fault, Kind, Scenario

IDLE, BROKEN = NodeState(), NodeState(broken=True)
WORKS, WAITS = NodeState("a", works=True), NodeState("a")
HUNG = {"a": Kind.HANG}

ONE_MINUTE = {
    "work under way": ([WORKS] * 4, {}, {Use.USEFUL: 4}),
    "a first start": ([WAITS] * 4, {}, {Use.OVERHEAD: 4}),
    "idle with no fault": ([IDLE], {}, {Use.OVERHEAD: 1}),
    "a hang": ([*[WAITS] * 4, IDLE], HUNG, {Kind.HANG: 4, Use.OVERHEAD: 1}),
    "held nodes count": ([IDLE, IDLE, IDLE, BROKEN], HUNG, {Kind.HANG: 3, Use.BROKEN: 1}),
    "only as many as it lacks": ([WAITS, *[IDLE] * 5], HUNG, {Kind.HANG: 4, Use.OVERHEAD: 2}),
    "its nodes went to others": ([NodeState("b", works=True)] * 4, HUNG, {Use.USEFUL: 4}),
    "two gangs wait": ([IDLE] * 6, HUNG | {"b": Kind.BUG}, {Kind.HANG: 4, Kind.BUG: 2}),
    "nothing works on a broken node": ([NodeState("a", True, True)], {}, {Use.BROKEN: 1}),
    "a quarantine outlasts the repair": (
        [NodeState(quarantined_for=Kind.REJECTION), NodeState("", False, True, Kind.REJECTION)],
        HUNG,
        {Kind.REJECTION: 1, Use.BROKEN: 1},
    ),
}


@pytest.mark.parametrize(("nodes", "recovering", "expected"), ONE_MINUTE.values(), ids=ONE_MINUTE)
def test_each_node_goes_into_one_account(nodes, recovering, expected):
    books = Books()
    books.record(1, nodes, recovering)
    assert books.close() == expected


def test_a_fault_destroys_only_its_own_jobs_work_since_the_checkpoint():
    books, nodes = Books(), [WORKS, NodeState("b", works=True)]
    books.record(5, nodes, {})
    books.settle("a", Use.USEFUL)
    books.record(2, nodes, {})
    books.settle("a", Kind.SPOT_LOSS)
    assert books.close() == {Use.USEFUL: 5 + 7, Kind.SPOT_LOSS: 2}


def test_instant_recovery_loses_only_the_unsaved_work_and_a_start():
    totals = {Use.USEFUL: 100, Use.BROKEN: 20, Kind.HANG: 50, Kind.BUG: 30}
    limit = with_instant_recovery(totals, [Fault(Kind.HANG, 0, 3, 0), Fault(Kind.BUG, 0, 1, 0)])
    assert lost(limit) == limit[Kind.HANG] == GANG_SIZE * (3 + START_UP)
    assert limit[Use.BROKEN] == 20
    assert sum(limit.values()) == sum(totals.values())


def test_the_seed_fixes_a_schedule_that_has_every_kind_and_fits_in_ten_minutes():
    plan = Scenario()
    assert plan.faults == Scenario().faults != Scenario(seed=2).faults
    counts = Counter(fault.kind for fault in plan.faults)
    assert counts == dict.fromkeys(set(Kind) - {Kind.OTHER}, plan.rounds)
    assert plan.seconds(plan.minutes) < 600
