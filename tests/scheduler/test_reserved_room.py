"""Which room is kept for whom, on a fake clock and with no cluster."""

import pytest

from regang.api import names
from regang.api.reservations import Purpose, Record
from regang.groups.reservation_names import reservation_name
from regang.kube.meta import Meta, timestamp
from regang_controller.scheduler.reservation.identity import (
    failed_attempt,
    holder_of,
)
from regang_controller.scheduler.reservation.rooms import KARPENTER_NODE
from regang_controller.scheduler.writers import placeholder_objects
from regang_controller.services.reservation_bounds import Bounds
from tests.scheduler.fake_cluster import START, FakeCluster
from tests.scheduler.kit import foreign, gang, pod
from tests.scheduler.planner import parsed
from tests.scheduler.test_cycle import HELD_BACK, no_faults  # noqa: F401 - a fixture

BROKEN = {"unschedulable": True}


def queued(name="queued"):
    """A pod that waits for kube-scheduler."""
    waits = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return pod(name, schedulerName="default-scheduler") | {"status": {"conditions": [waits]}}


def attempt(name, number, gpus, nodes=(), annotations=None):
    """The members of one attempt of a gang of steps, bound to those nodes."""
    members = gang(name, gpus)
    for index, each in enumerate(members):
        meta = each["metadata"]
        meta["name"] = f"{name}{number}-{index}"
        meta["labels"] |= {names.ARGO_WORKFLOW: "wf", names.ARGO_COMPLETED: "false"}
        meta["ownerReferences"] = [
            {"kind": "Workflow", "name": "wf", "uid": "uid", "controller": True}
        ]
        meta["annotations"] = {
            names.ARGO_NODE_NAME: f"wf({number}).member({index}:{index})",
            names.RANK: str(index),
            **(annotations or {}),
        }
    for each, node in zip(members, nodes, strict=False):
        each["spec"]["nodeName"] = node
    return members


def fail(cluster, members, since=0):
    """Has the room kept, as the gang controllers do, and then ends the members."""
    pods, now = [parsed(each) for each in members], cluster.events.now
    failed = failed_attempt(pods, "uid", "wf(0)")
    holder = holder_of(pods[0], since=START + since, began=now, failed=failed)
    cluster.call(cluster.scheduler.retries.request, holder, pods)
    kept = cluster.placeholders.nodes(holder.gang)
    cluster.delete(members)
    return kept


def lost_a_node(nodes=4):
    """A gang ran on n0 and n1, and n1 broke. Other pods fill the rest, and one more waits."""
    cluster, first = FakeCluster(nodes), attempt("train", 0, [1, 1], ["n0", "n1"])
    others = {f"n{i}": foreign(f"other-{i}", f"n{i}") for i in range(2, nodes)}
    cluster.create([*first, *others.values(), queued()])
    cluster.put_node("n1", gpus=1, **BROKEN)
    fail(cluster, first)
    return cluster, others


def test_a_retry_keeps_its_survivor_and_gets_whichever_node_comes_free_first():
    cluster, others = lost_a_node()
    assert cluster.placeholders.nodes("train") == ["n0", "n2"]
    assert cluster.placeholders.nodes("train", standby=True) == ["n3"]

    cluster.create([pod("small"), pod("retry", labels={names.STEERED: "true"})])
    cluster.delete([others["n3"]])
    cluster.advance_to(5)
    assert not cluster.bound
    assert cluster.placeholders.nodes("train") == ["n0", "n3"]
    assert not cluster.placeholders.nodes("train", standby=True)

    cluster.create(attempt("train", 1, [1, 1]))
    assert cluster.bound == {"train1-0": "n0", "train1-1": "n3"}
    assert not cluster.placeholders.nodes("train")


def test_a_retry_is_bound_at_once_on_a_node_that_it_had_on_standby():
    cluster, others = lost_a_node()
    cluster.create(attempt("train", 1, [1, 1]))

    cluster.delete([others["n3"]])

    assert sorted(cluster.bound.values()) == ["n0", "n3"]


def failed_by_a_node(nodes=4, annotations=None):
    """As `lost_a_node`, but n1 looks healthy, and the next attempt exists."""
    cluster, first = FakeCluster(nodes), attempt("train", 0, [1, 1], ["n0", "n1"])
    others = {f"n{i}": foreign(f"other-{i}", f"n{i}") for i in range(2, nodes)}
    cluster.create([*first, *others.values(), queued()])
    fail(cluster, first)
    cluster.failed_nodes.note(parsed(first[1]))
    cluster.call(cluster.scheduler.retries.blame, reservation_name(parsed(first[1])), "n1")
    cluster.create(attempt("train", 1, [1, 1], annotations=annotations))
    return cluster, others


def test_a_retry_waits_for_another_node_than_the_one_that_failed_it():
    cluster, others = failed_by_a_node()
    cluster.advance_to(100)
    assert not cluster.bound
    assert "a node other than n1" in cluster.reports["train"].message
    assert cluster.placeholders.nodes("train") == ["n0", "n1"]
    assert cluster.placeholders.nodes("train", standby=True) == ["n2", "n3"]

    cluster.delete([others["n3"]])
    cluster.advance_to(101)

    assert sorted(cluster.bound.values()) == ["n0", "n3"]


def test_after_three_minutes_a_retry_goes_back_to_the_node_that_failed_it():
    cluster, _ = failed_by_a_node()
    cluster.advance_to(179)
    assert not cluster.bound
    cluster.advance_to(181)
    assert sorted(cluster.bound.values()) == ["n0", "n1"]


@pytest.mark.parametrize(
    "case", [{"nodes": 2}, {"annotations": {names.SCHEDULE_TIMEOUT: "60"}}], ids=str
)
def test_it_goes_back_at_once_if_there_is_no_other_node_or_no_time(case):
    cluster, _ = failed_by_a_node(**case)
    assert sorted(cluster.bound.values()) == ["n0", "n1"]


def test_a_node_that_is_starting_is_claimed_before_it_has_devices():
    cluster, _ = lost_a_node(nodes=2)
    not_ready = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}

    cluster.put_node("new", gpus=0, taints=[not_ready])
    cluster.put_node("new", gpus=0)
    assert cluster.placeholders.nodes("train", standby=True) == ["new"]
    cluster.put_node("new", gpus=1)
    assert cluster.placeholders.nodes("train") == ["n0", "new"]


def test_with_no_replacement_in_sight_the_survivors_are_kept_for_a_quarter_of_an_hour():
    cluster, _ = lost_a_node(nodes=2)
    cluster.create([*attempt("train", 1, [1, 1]), pod("small")])

    cluster.advance_to(899)
    assert "The gang needs 2 nodes, and 1 is usable" in cluster.reports["train"].message
    assert cluster.placeholders.nodes("train") == ["n0"]
    cluster.advance_to(902)
    assert cluster.bound == {"small": "n0"}
    assert not cluster.placeholders.wanted


def test_a_retry_that_waits_only_for_other_pods_goes_on_as_a_waiting_gang_of_its_old_age():
    cluster, _ = lost_a_node()
    cluster.advance_to(100)
    cluster.create(attempt("train", 1, [1, 1]))

    cluster.advance_to(901)

    (wanted,) = cluster.placeholders.wanted.values()
    assert (wanted.holder.purpose, wanted.holder.since) == (Purpose.WAITING, START)
    assert cluster.placeholders.nodes("train") == ["n0", "n2"]


def test_on_shared_nodes_a_retry_keeps_its_own_share_and_no_more():
    cluster = FakeCluster(nodes=3, gpus=4)
    first = attempt("train", 0, [2, 2], ["n1", "n2"])
    cluster.create([*first, foreign("a", "n0", 4), foreign("b", "n1", 2), foreign("c", "n2", 1)])

    assert fail(cluster, first) == ["n1", "n2"]

    cluster.create([pod("fits"), pod("too-many")])
    assert cluster.bound == {"fits": "n2"}


def test_of_two_retries_that_need_each_others_nodes_the_older_runs():
    cluster = FakeCluster(nodes=4)
    old, young = attempt("old", 0, [1, 1], ["n0", "n1"]), attempt("young", 0, [1, 1], ["n2", "n3"])
    cluster.create([*old, *young])
    cluster.put_node("n1", gpus=1, **BROKEN)
    cluster.put_node("n3", gpus=1, **BROKEN)
    fail(cluster, young, since=-10)
    fail(cluster, old, since=-20)

    cluster.create([*attempt("young", 1, [1, 1]), *attempt("old", 1, [1, 1])])
    cluster.advance_to(2)

    assert cluster.bound == {"old1-0": "n0", "old1-1": "n2"}


def test_an_older_retry_leaves_a_younger_its_survivors_if_another_node_will_do():
    cluster = FakeCluster(nodes=4)
    old, young = attempt("old", 0, [1, 1], ["n0", "n1"]), attempt("young", 0, [1], ["n2"])
    cluster.create([*old, *young, foreign("other", "n3")])
    cluster.put_node("n1", gpus=1, **BROKEN)
    fail(cluster, young, since=-10)
    fail(cluster, old, since=-20)

    cluster.advance_to(2)

    assert cluster.placeholders.nodes("old") == ["n0", "n3"]
    assert cluster.placeholders.nodes("young") == ["n2"]


def test_a_gang_that_fails_second_keeps_a_node_that_the_first_was_waiting_for():
    cluster = FakeCluster(nodes=3)
    old, young = attempt("old", 0, [1], ["n2"]), attempt("young", 0, [1], ["n0"])
    cluster.create([*old, *young, foreign("server", "n1", restartPolicy="Always")])
    cluster.put_node("n2", gpus=1, **BROKEN)
    assert fail(cluster, old, since=-20) == ["n0"]

    assert fail(cluster, young, since=-10) == ["n0"]

    assert cluster.placeholders.nodes("old") == ["n1"]


def test_two_retries_that_share_their_nodes_both_keep_their_share():
    cluster = FakeCluster(nodes=3, gpus=2)
    old, young = attempt("old", 0, [1], ["n1"]), attempt("young", 0, [1], ["n1"])
    cluster.create([*old, *young])
    pods = [parsed(each) for each in young]
    holder = holder_of(pods[0], since=START, began=START, failed=failed_attempt(pods, "", ""))
    cluster.call(cluster.scheduler.retries.request, holder, pods)

    assert fail(cluster, old, since=-20) == cluster.placeholders.nodes("young") == ["n1"]


def test_a_large_cluster_is_claimed_where_jobs_run_and_not_where_gangs_or_services_do():
    cluster = FakeCluster(nodes=100, gpus=2)
    running = attempt("running", 0, [2] * 40, [f"n{i}" for i in range(40)])
    servers = [foreign(f"server-{i}", f"n{i}", restartPolicy="Always") for i in range(40, 60)]
    jobs = [foreign(f"job-{i}", f"n{i}", 2) for i in range(60, 100)]
    cluster.create([*running, *servers, *jobs, queued(), *gang("train", [2, 2])])

    cluster.advance_to(10)

    claimed = cluster.placeholders.nodes("train") + cluster.placeholders.nodes(
        "train", standby=True
    )
    assert len(claimed) == 2 + 32
    assert set(claimed) <= {each["spec"]["nodeName"] for each in jobs}


def test_a_retry_goes_before_an_older_waiting_gang_but_not_before_a_higher_priority():
    cluster, first = FakeCluster(nodes=2), attempt("train", 0, [1], ["n0"])
    cluster.create([*first, foreign("other", "n1", priority=10), *gang("waiting", [1])])
    cluster.advance_to(20)

    fail(cluster, first, since=15)
    cluster.advance_to(25)
    assert not cluster.bound
    cluster.create([pod("urgent", priority=10)])
    assert cluster.bound == {"urgent": "n0"}


def test_under_a_required_topology_a_retry_moves_if_its_rack_cannot_hold_it():
    cluster = FakeCluster(nodes=0)
    for name in ("a0", "a1", "b0", "b1"):
        cluster.put_node(name, gpus=1, labels={"rack": name[0]})
    first = attempt("train", 0, [1, 1], ["a0", "a1"], {names.TOPOLOGY_REQUIRED: "rack"})
    cluster.create([*first, foreign("x", "b0"), foreign("y", "b1")])
    assert fail(cluster, first) == ["a0", "a1"]

    cluster.put_node("a1", gpus=1, labels={"rack": "a"}, **BROKEN)

    assert cluster.placeholders.nodes("train") == ["b0", "b1"]


def test_the_next_attempt_prefers_its_old_nodes_unless_they_failed_it():
    cluster, first = FakeCluster(nodes=4), attempt("train", 0, [1, 1], ["n2", "n3"])
    cluster.create(first)
    fail(cluster, first)
    cluster.failed_nodes.note(parsed(first[1]))

    cluster.create(attempt("train", 1, [1, 1]))

    assert sorted(cluster.bound.values()) == ["n0", "n2"]


def test_room_for_a_retry_that_will_not_come_is_given_back():
    cluster, _ = lost_a_node()
    cluster.advance_to(5)
    cluster.create([pod("small")])
    assert HELD_BACK in cluster.reports["small"].message

    name = reservation_name(parsed(attempt("train", 7, [1])[0]))
    cluster.call(cluster.scheduler.retries.release, name)

    assert not cluster.placeholders.nodes("train")
    assert not cluster.bound, "kube-scheduler's waiting pod may be about to take the room"
    cluster.advance_to(6)
    assert cluster.bound == {"small": "n0"}


def placeholder_pods(cluster):
    for name, wanted in cluster.placeholders.wanted.items():
        for node, room in wanted.rooms.items():
            record = Record(holder=wanted.holder, node=node, pods=room.pods, standby=room.standby)
            raw = placeholder_objects.placeholder(Meta(name), wanted, node, record.encode())
            yield parsed(raw | {"metadata": raw["metadata"] | {"namespace": "regang"}})


def test_a_new_leader_keeps_a_retrys_room_and_drops_that_of_a_gang_which_is_gone():
    before, _ = lost_a_node()
    before.put_node("cpu", gpus=0)
    busy = {"gpus": 0, "requests": {"cpu": "64"}}
    before.create([foreign("busy", "cpu", **busy), pod("gone", nodeSelector={"x": "y"}, **busy)])
    before.put_node("cpu", gpus=0, labels={"x": "y"})
    before.advance_to(10)
    after = FakeCluster(nodes=4)

    after.call(after.scheduler.restore, list(placeholder_pods(before)))

    assert len(before.placeholders.wanted) == 2
    assert after.placeholders.wanted == before.placeholders.wanted
    after.advance_to(11)
    assert not after.placeholders.nodes("gone")
    after.create(attempt("train", 1, [1, 1]))
    assert sorted(after.bound.values()) == ["n0", "n2"]


def test_a_change_of_policy_applies_to_the_reservations_that_exist():
    cluster = FakeCluster(nodes=2)
    cluster.create([foreign("blocker", "n0"), *gang("train", [1, 1])])
    cluster.advance_to(10)
    on_bounds = cluster.scheduler.handlers.on_bounds

    cluster.call(on_bounds, Bounds(enabled=True, after=10, duration=60, retry_duration=60))
    assert timestamp(START + 70) in cluster.reports["train"].message
    cluster.call(on_bounds, Bounds(enabled=False, after=10, duration=60, retry_duration=60))
    cluster.advance_to(30)
    assert not cluster.placeholders.wanted
    cluster.call(on_bounds, Bounds(enabled=True, after=10, duration=60, retry_duration=60))
    assert cluster.placeholders.nodes("train") == ["n0", "n1"]


def test_a_steered_retry_keeps_no_room_idle():
    cluster = FakeCluster(nodes=1, gpus=2)
    cluster.create([foreign("blocker", "n0"), pod("retry", 2, labels={names.STEERED: "true"})])

    cluster.advance_to(60)
    cluster.create([pod("small")])

    assert cluster.bound == {"small": "n0"}


def test_room_cleared_by_preemption_is_kept_from_kube_scheduler_too():
    cluster = FakeCluster(nodes=2)

    cluster.create([foreign("victim", "n0"), queued(), *gang("urgent", [1, 1], priority=10)])

    assert cluster.placeholders.nodes("urgent") == ["n0", "n1"]


@pytest.mark.parametrize(("labels", "expected"), [({}, ["n1"]), ({KARPENTER_NODE: "gpu"}, [])])
def test_members_with_a_free_place_are_nominated_except_under_karpenter(labels, expected):
    cluster = FakeCluster(nodes=2)
    cluster.put_node("n1", gpus=1, labels=labels)
    cluster.create([foreign("blocker", "n0"), *gang("train", [1, 1])])

    cluster.advance_to(10)

    assert list(cluster.reports["train"].nominated.values()) == expected
    (wanted,) = cluster.placeholders.wanted.values()
    assert wanted.rooms["n1"].on_karpenter == bool(labels)


@pytest.mark.parametrize(
    ("gpus", "members", "said"),
    [
        ([8] * 23, [8] * 30, "The gang needs 30 nodes, and 23 are usable"),
        ([8, 8], [4] * 5, "The gang needs 3 nodes, and 2 are usable"),
        ([8, 4], [4] * 5, "Even if empty, the 2 usable nodes would hold 3 of its pods"),
    ],
)
def test_a_gang_that_is_too_large_for_an_idle_cluster_is_told_so(gpus, members, said):
    cluster = FakeCluster(nodes=0)
    for index, count in enumerate(gpus):
        cluster.put_node(f"n{index}", gpus=count)

    cluster.create(gang("train", members))

    filled = f"Of {len(gpus)} nodes, {len(gpus)} would be filled by this gang"
    assert cluster.reports["train"].message.endswith(f"{said}. {filled}")
