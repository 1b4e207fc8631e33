"""The scheduler's timers at their default lengths, on a fake clock and with no cluster."""

import pytest

from regang.api.names import SCHEDULE_TIMEOUT
from regang.kube.meta import timestamp
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.writers.evictor import HALF_BOUND, PREEMPTED, TIMED_OUT
from tests.scheduler.fake_cluster import START, FakeCluster
from tests.scheduler.kit import foreign, gang, pod

RESERVED = "is reserved for it until"
HELD_BACK = "some is reserved for pods that go first"


@pytest.fixture(autouse=True)
def no_faults(caplog):
    """The scheduler logs its own exceptions and goes on."""
    yield
    assert not caplog.get_records("call")


def one_node_short():
    cluster = FakeCluster(nodes=2)
    cluster.create([foreign("blocker", "n0"), *gang("train", [1, 1])])
    return cluster


def test_room_is_reserved_after_ten_seconds():
    cluster = one_node_short()

    cluster.advance_to(9)
    assert RESERVED not in cluster.reports["train"].message
    cluster.advance_to(10)
    assert f"{RESERVED} {timestamp(START + 1810)}" in cluster.reports["train"].message
    assert cluster.placeholders.nodes("train") == ["n0", "n1"]


def test_a_reservation_expires_and_the_pods_it_held_back_run():
    cluster = one_node_short()
    cluster.advance_to(10)
    cluster.create([pod("small")])

    cluster.advance_to(1809)
    assert HELD_BACK in cluster.reports["small"].message
    assert not cluster.bound
    cluster.advance_to(1810)
    assert cluster.bound == {"small": "n1"}
    cluster.advance_to(2109)
    assert not cluster.placeholders.wanted
    cluster.advance_to(2110)
    assert cluster.placeholders.nodes("train") == ["n0", "n1"]


def test_a_half_bound_gang_is_rolled_back_after_a_minute():
    cluster = FakeCluster(nodes=1)
    members = gang("train", [1, 1])
    members[0]["spec"]["nodeName"] = "n0"
    cluster.create(members)

    cluster.advance_to(59)
    assert not cluster.ended
    cluster.advance_to(60)
    assert cluster.ended == {"train-0": HALF_BOUND}


def test_a_gang_with_a_refused_member_is_rolled_back_after_ten_seconds():
    cluster = FakeCluster(nodes=2, refuses=lambda name: name == "train-1")
    cluster.create(gang("train", [1, 1]))

    cluster.advance_to(9)
    assert not cluster.ended
    cluster.advance_to(10)
    assert cluster.ended == {"train-0": HALF_BOUND}


def test_a_gang_ends_at_its_schedule_timeout():
    cluster = FakeCluster(nodes=1)
    cluster.create(gang("train", [1, 1], annotations={SCHEDULE_TIMEOUT: "3600"}))

    cluster.advance_to(3599)
    assert not cluster.ended
    cluster.advance_to(3600)
    assert cluster.ended == {"train-0": TIMED_OUT, "train-1": TIMED_OUT}


def test_a_refused_bind_is_tried_ever_less_often_up_to_two_minutes():
    cluster = FakeCluster(nodes=1, refuses=lambda _: True)
    cluster.create([pod("lone")])

    cluster.advance_to(400)

    assert cluster.refused_at == [0, 1, 3, 7, 15, 31, 63, 127, 247, 367]
    assert cluster.reports["lone"].reason == "BindRefused"


def test_a_nomination_is_cleared_after_two_minutes_but_its_room_is_kept():
    cluster, victim = FakeCluster(nodes=2), foreign("victim", "n0")
    cluster.create([victim, *gang("train", [1, 1], priority=10)])
    assert cluster.ended == {"victim": PREEMPTED}
    deleted = {"deletionTimestamp": timestamp(START + 600), "deletionGracePeriodSeconds": 600}
    cluster.update(victim, victim | {"metadata": victim["metadata"] | deleted})

    cluster.advance_to(119)
    assert sorted(cluster.reports["train"].nominated.values()) == ["n0", "n1"]
    cluster.advance_to(120)
    assert not cluster.reports["train"].nominated
    cluster.create([pod("latecomer")])
    assert HELD_BACK in cluster.reports["latecomer"].message


@pytest.mark.parametrize("good_puts", range(3))
def test_a_cycle_that_raises_leaves_no_trace_and_is_tried_again(good_puts, monkeypatch, caplog):
    cluster = FakeCluster(nodes=3)
    cluster.create([foreign("blocker", "n0"), *gang("big", [1] * 3)])
    cluster.advance_to(300)
    put, calls = Simulation.put, []

    def faulty(*arguments):
        calls.append(put(*arguments))
        if len(calls) == good_puts + 1:
            raise RuntimeError

    monkeypatch.setattr(Simulation, "put", faulty)
    cluster.create(gang("urgent", [1] * 3, priority=10))
    assert "cannot schedule" in caplog.text
    caplog.clear()

    cluster.create([pod("small")])
    assert HELD_BACK in cluster.reports["small"].message
    cluster.advance_to(330)
    assert cluster.ended == {"blocker": PREEMPTED}
    assert len(cluster.reports["urgent"].nominated) == 3
