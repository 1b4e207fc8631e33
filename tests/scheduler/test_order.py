"""Who goes first, and that a gang goes whole or not at all."""

import pytest

from regang.api import names
from tests.builders import GPU
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, foreign, gang, pod, waiting


def interleaved(*gangs):
    return [member for members in zip(*gangs, strict=True) for member in members]


def test_of_two_interleaved_gangs_one_runs_and_the_other_holds_nothing_then_runs(cluster):
    api = cluster.api
    add_nodes(cluster, 4)
    first, second = gang("a", [1] * 3), gang("b", [1] * 3)
    create(api, interleaved(first, second))

    bound(api, first)
    waiting(api, second, "1 of 3 pods fit")
    kit.set_phase(api, first, "Succeeded")
    bound(api, second)


def test_of_two_cluster_sized_gangs_at_once_exactly_one_is_bound(cluster):
    add_nodes(cluster, 2)
    both = gang("a", [1, 1]), gang("b", [1, 1])
    kit.create_many(cluster.api, interleaved(*both))
    kit.catch_up(cluster.api)

    winner, loser = sorted(both, key=lambda each: not any(kit.nodes_of(cluster.api, each)))
    assert sorted(bound(cluster.api, winner)) == ["n0", "n1"]
    waiting(cluster.api, loser, "0 of 2 pods fit")


def test_a_gang_recreated_under_the_same_names_still_starts_whole(cluster):
    api = cluster.api
    add_nodes(cluster, 2)
    busy, train = create(api, [foreign("busy", "n0")]), gang("train", [1, 1])
    for _ in range(3):
        waiting(api, create(api, train), "1 of 2 pods fit")
        kit.delete(api, train)
    create(api, train)
    kit.delete(api, busy)

    assert sorted(bound(api, train)) == ["n0", "n1"]


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_second_run_of_a_gang_does_not_count_the_first_runs_pods(cluster, phase):
    api = cluster.api
    add_nodes(cluster, 2)
    members = gang("train", [1] * 4, size=2)
    bound(api, create(api, members[:2]))
    kit.set_phase(api, members[:2], phase)
    create(api, [foreign("busy", "n0")])

    waiting(api, create(api, members[2:]), "1 of 2 pods fit")


def test_gangs_of_one_name_in_two_namespaces_are_two_gangs(cluster):
    add_nodes(cluster, 2)
    here, there = gang("train", [1, 1])
    other = cluster.add_namespace()
    create(cluster.api, [here])
    create(other, [there])

    waiting(cluster.api, [here], "1 of 2 pods exist", "WaitingForGang")
    waiting(other, [there], "1 of 2 pods exist", "WaitingForGang")


def test_an_impossible_pod_does_not_block_a_small_one(cluster):
    add_nodes(cluster, 1, 4)
    add_nodes(cluster, 1, 1, "small")
    huge, small = create(cluster.api, [pod("huge", 5), pod("small")])

    assert bound(cluster.api, [small]) == ["small0"]
    waiting(cluster.api, [huge], f"2 have too few free {GPU} (5 needed, at most 4 free)")


@pytest.mark.parametrize("gpus", [[2, 3, 5, 6], [4, 3, 3, 2, 2, 2]])
def test_the_order_of_its_pods_does_not_defeat_a_mixed_gang(cluster, gpus):
    add_nodes(cluster, 2, 8)

    nodes = bound(cluster.api, create(cluster.api, gang("train", gpus)))

    assert sum(count for count, node in zip(gpus, nodes, strict=True) if node == "n0") == 8


def test_the_leader_goes_where_it_costs_the_workers_no_room(cluster):
    add_nodes(cluster, 1, 4, "big")
    add_nodes(cluster, 1, 1, "small")

    nodes = bound(cluster.api, create(cluster.api, gang("train", [1, 2, 2])))

    assert nodes == ["small0", "big0", "big0"]


def test_a_replacement_is_bound_after_another_member_has_succeeded(cluster):
    api = cluster.api
    add_nodes(cluster, 2)
    done, failed, replacement = gang("train", [1] * 3, size=2)
    bound(api, create(api, [done, failed]))
    kit.set_phase(api, [done], "Succeeded")
    kit.set_phase(api, [failed], "Failed")
    kit.delete(api, [done])

    bound(api, create(api, [replacement]))


def test_a_gang_that_lacks_several_members_keeps_each_node_that_comes_free(cluster):
    api = cluster.api
    add_nodes(cluster, 3)
    members = gang("train", [1] * 5, size=3)
    bound(api, create(api, members[:3]))
    nodes = kit.nodes_of(api, members[1:3])
    intruders = create(api, [foreign(f"intruder-{node}", node) for node in nodes])
    kit.set_phase(api, members[1:3], "Failed")
    lone = create(api, [pod("lone")])
    waiting(api, create(api, members[3:]), "1 bound, and 0 of the other 2 pods fit")

    kit.delete(api, intruders[:1])
    kit.catch_up(api)
    kit.delete(api, intruders[1:])

    assert sorted(bound(api, members[3:])) == sorted(nodes)
    waiting(api, lone)


def test_failed_trials_leave_no_trace_on_later_decisions(cluster):
    api = cluster.api
    add_nodes(cluster, 2, 8)
    busy = create(api, [foreign("busy", "n0")])
    for index in range(5):
        hopeless = create(api, gang(f"simulation{index}", [4, 3, 3, 2, 2, 2]))
        waiting(api, hopeless, "5 of 6 pods fit")
        kit.delete(api, hopeless)
    kit.delete(api, busy)

    bound(api, create(api, gang("train", [4, 3, 3, 2, 2, 2])))


def test_with_no_free_node_every_member_is_unschedulable_and_none_is_nominated(cluster):
    add_nodes(cluster, 1)
    create(cluster.api, [foreign("busy", "n0")])
    train = create(cluster.api, gang("train", [1, 1]))

    waiting(cluster.api, train, "0 of 2 pods fit")
    assert kit.nominations(cluster.api, train) == [None, None]


def test_freed_room_goes_by_priority_and_then_by_age(cluster):
    api = cluster.api
    add_nodes(cluster, 2)
    running = create(api, gang("first", [1, 1]))
    bound(api, running)
    queued = {}
    for name, value in [("low", 1), ("old", 5), ("young", 5), ("high", 9)]:
        rank = kit.priority_class(cluster, value, preemptionPolicy="Never")
        queued[name] = create(api, gang(name, [1, 1], priorityClassName=rank))
        waiting(api, queued[name])

    for name in ("high", "old", "young", "low"):
        kit.set_phase(api, running, "Succeeded")
        bound(api, running := queued[name])


def test_members_beyond_the_minimum_are_bound_as_room_appears(cluster):
    api = cluster.api
    add_nodes(cluster, 2)
    members = create(api, gang("train", [1] * 3, size=2))
    bound(api, members[:2])
    waiting(api, members[2:], "it has its minimum, but 1 more pod does not fit")

    add_nodes(cluster, 1, prefix="more")
    assert bound(api, members[2:]) == ["more0"]


def test_a_gated_member_holds_its_gang_back_and_keeps_its_own_condition(cluster):
    api = cluster.api
    add_nodes(cluster, 2)
    free, gated = gang("train", [1, 1])
    gated["spec"]["schedulingGates"] = [{"name": "example.com/quota"}]
    create(api, [free, gated])

    waiting(api, [free], "2 of 2 pods exist, but 1 has scheduling gates", "WaitingForGang")
    waiting(api, [gated], reason="SchedulingGated")
    api.patch("Pod", "train-1", {"spec": {"schedulingGates": None}})
    bound(api, [free, gated])


def test_a_member_that_names_another_scheduler_is_pointed_out(cluster):
    add_nodes(cluster, 2)
    ours, stray = gang("train", [1, 1])
    stray["spec"]["schedulerName"] = "other"
    create(cluster.api, [ours, stray])

    text = "1 of 2 pods exist, not counting 1 with another schedulerName"
    waiting(cluster.api, [ours], text, "WaitingForGang")


@pytest.mark.parametrize(("theirs", "ours_is_bound"), [(5, False), (-5, True)])
def test_room_that_another_scheduler_nominated_is_kept_from_pods_of_no_higher_priority(
    cluster, theirs, ours_is_bound
):
    api = cluster.api
    add_nodes(cluster, 1)
    rank = kit.priority_class(cluster, theirs)
    create(api, [pod("nominee", schedulerName="other", priorityClassName=rank)])
    api.patch("Pod", "nominee", {"status": {"nominatedNodeName": "n0"}}, sub="status")
    ours = create(api, [pod("ours")])

    if not ours_is_bound:
        waiting(api, ours, "some is reserved for pods that go first")
        api.patch("Pod", "nominee", {"status": {"nominatedNodeName": None}}, sub="status")
    assert bound(api, ours) == ["n0"]


def test_a_gang_that_needs_what_is_not_modelled_is_told_so_and_buys_no_nodes(cluster):
    add_nodes(cluster, 2)
    train = gang("train", [1, 1])
    train[1]["spec"]["volumes"] = [{"name": "disk", "gcePersistentDisk": {"pdName": "disk"}}]

    text = "pod train-1 needs an inline disk (spec.volumes[].gcePersistentDisk)"
    waiting(cluster.api, create(cluster.api, train), text, "Unsupported")


def racks(w, **sizes):
    for rack, count in sizes.items():
        add_nodes(w, count, prefix=rack, labels={"rack": rack})


def in_rack(name, count, rule="required"):
    return gang(name, [1] * count, annotations={f"{names.GROUP}/topology-{rule}": "rack"})


@pytest.mark.parametrize("rule", ["required", "preferred"])
def test_a_gang_takes_the_tightest_rack_that_holds_it(cluster, rule):
    racks(cluster, a=2, b=5, c=3, d=4)
    add_nodes(cluster, 3, prefix="loose")

    nodes = bound(cluster.api, create(cluster.api, in_rack("train", 3, rule)))

    assert sorted(nodes) == ["c0", "c1", "c2"]


def test_with_no_rack_large_enough_a_requirement_waits_and_a_preference_spans_the_fewest(cluster):
    api = cluster.api
    racks(cluster, a=1, b=3, c=1, d=2)

    message = waiting(api, create(api, in_rack("strict", 5)))
    assert "3 of 5 pods fit within one rack (a rule that autoscalers cannot see)" in message
    assert "4 are outside the gang's domain (rack)" in message
    nodes = bound(api, create(api, in_rack("lax", 5, "preferred")))
    assert {node[0] for node in nodes} == {"b", "d"}


def test_a_replacement_joins_its_gangs_rack(cluster):
    api = cluster.api
    racks(cluster, a=3)
    *members, replacement = in_rack("train", 3)
    for each in (*members, replacement):
        each["metadata"]["labels"][names.GANG_SIZE] = "2"
    bound(api, create(api, members))
    racks(cluster, b=1)
    kit.set_phase(api, members[:1], "Failed")

    assert bound(api, create(api, [replacement]))[0].startswith("a")
