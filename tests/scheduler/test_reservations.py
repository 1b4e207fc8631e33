"""A gang that has waited long has room kept for it, and starves nobody in its turn."""

import itertools

from regang.api import names
from regang_sandbox.waiting import until
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, foreign, gang, pod, waiting
from tests.scheduler.storage_kit import claim, late_class, mounting, provision

FLAGS = ["--reserve-after=0.5"]
RESERVED = "is reserved for it until"
HELD_BACK = "some is reserved for pods that go first"


def test_a_stream_of_small_pods_does_not_starve_a_gang(tuned):
    api = tuned.api
    add_nodes(tuned, 4)
    stream = (pod(f"small-{index}") for index in itertools.count())
    running = create(api, list(itertools.islice(stream, 4)))
    bound(api, running)
    train = create(api, gang("train", [1] * 4))
    waiting(api, train, f"Room on 4 nodes {RESERVED}")

    for each in running:
        waiting(api, create(api, [next(stream)]))
        kit.set_phase(api, [each], "Succeeded")

    bound(api, train)


def test_reserved_room_takes_only_pods_that_end_in_time(tuned):
    api = tuned.api
    add_nodes(tuned, 1, 8)
    blocker = create(api, [foreign("blocker", "n0", activeDeadlineSeconds=600)])
    big = create(api, [pod("big", 8)])
    waiting(api, big, RESERVED)

    endless, late, brief = create(
        api,
        [
            pod("endless"),
            pod("late", activeDeadlineSeconds=900),
            pod("brief", activeDeadlineSeconds=300),
        ],
    )

    bound(api, [brief])
    waiting(api, [endless], HELD_BACK)
    waiting(api, [late], HELD_BACK)
    kit.set_phase(api, [*blocker, brief], "Succeeded")
    bound(api, big)


def test_a_reservation_stops_neither_a_steered_retry_nor_a_higher_priority(tuned):
    api = tuned.api
    add_nodes(tuned, 1, 8)
    create(api, [foreign("blocker", "n0")])
    waiting(api, create(api, [pod("big", 8)]), RESERVED)
    urgent = pod("urgent", priorityClassName=kit.priority_class(tuned, 10))

    bound(api, create(api, [pod("retry", labels={names.STEERED: "true"}), urgent]))


def test_nothing_is_reserved_for_what_could_never_fit(tuned):
    api = tuned.api
    add_nodes(tuned, 1, 4, "big", labels={"rack": "a"})
    add_nodes(tuned, 1, 1, "small", labels={"rack": "b"})
    daemon = foreign("daemon", "big0", 0, requests={"cpu": "2"})
    owner = {"apiVersion": "v1", "kind": "Node", "name": "big0"}
    daemon["metadata"]["ownerReferences"] = [
        owner | {"uid": api.get("Node", "big0")["metadata"]["uid"]}
    ]
    create(api, [daemon, foreign("blocker", "small0")])
    never = [
        [pod("too-large", 5)],
        gang("too-many", [1] * 6),
        gang("no-packing", [3, 2]),
        gang("no-rack", [1] * 5, annotations={"regang.io/topology-required": "rack"}),
        [pod("beside-a-daemon", 4, requests={"cpu": "63"})],
    ]
    for members in never:
        create(api, members)
    # Younger than all of them, so it would have no reservation if any of them had the one.
    patient = create(api, [pod("patient", nodeSelector={"rack": "b"})])

    waiting(api, patient, RESERVED)
    assert not any(RESERVED in waiting(api, members) for members in never)
    assert bound(api, create(api, [pod("small")])) == ["big0"]


def test_nothing_is_reserved_for_a_member_that_only_its_own_gang_is_in_the_way_of(tuned):
    api = tuned.api
    add_nodes(tuned, 1, 8)
    elastic = create(api, gang("elastic", [6, 6], size=1))
    bound(api, elastic[:1])

    waiting(api, create(api, [pod("patient", 8)]), RESERVED)

    assert RESERVED not in waiting(api, elastic[1:])


def test_a_deleted_gang_gives_its_reservation_back(tuned):
    api = tuned.api
    add_nodes(tuned, 2)
    create(api, [foreign("blocker", "n0")])
    train = create(api, gang("train", [1, 1]))
    waiting(api, train, RESERVED)
    small = create(api, [pod("small")])
    waiting(api, small, HELD_BACK)

    kit.delete(api, train[:1])

    bound(api, small)


def test_a_gang_of_higher_priority_takes_the_reservation_over(tuned):
    api = tuned.api
    add_nodes(tuned, 2)
    create(api, [foreign("blocker", "n0")])
    low = create(api, gang("low", [1, 1]))
    waiting(api, low, RESERVED)
    rank = {"priorityClassName": kit.priority_class(tuned, 10, preemptionPolicy="Never")}

    waiting(api, create(api, gang("high", [1, 1], **rank)), RESERVED)

    waiting(api, create(api, [pod("small", **rank)]), HELD_BACK)
    until(lambda: RESERVED not in waiting(api, low), "the first gang to be told")


def test_gangs_that_want_the_same_nodes_take_turns_and_others_need_not_wait(tuned):
    api, gangs = tuned.api, {}
    for pool in "ab":
        add_nodes(tuned, 2, prefix=pool, labels={"pool": pool})
        create(api, [foreign(f"blocker-{pool}", f"{pool}0")])
    for name in ("a-first", "a-second", "b-first"):
        gangs[name] = create(api, gang(name, [1, 1], nodeSelector={"pool": name[0]}))

    waiting(api, gangs["b-first"], RESERVED)
    waiting(api, gangs["a-first"], RESERVED)
    assert RESERVED not in waiting(api, gangs["a-second"])
    kit.delete(api, gangs["a-first"])
    waiting(api, gangs["a-second"], RESERVED)


def test_a_change_to_a_reserved_node_does_not_pass_the_reservation_on(tuned):
    api = tuned.api
    add_nodes(tuned, 2)
    create(api, [foreign("blocker", "n0")])
    first = create(api, gang("first", [1, 1]))
    waiting(api, first, RESERVED)
    second = create(api, gang("second", [1, 1]))
    # Younger, so once this has a reservation the second has applied for one too.
    add_nodes(tuned, 1, 0, "cpu", labels={"pool": "cpu"})
    alone = {"gpus": 0, "requests": {"cpu": "64"}}
    create(api, [foreign("busy", "cpu0", **alone)])
    waiting(api, create(api, [pod("third", nodeSelector={"pool": "cpu"}, **alone)]), RESERVED)

    idle = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
    api.patch("Node", "n1", {"spec": {"taints": [idle]}})
    kit.catch_up(api)
    kit.delete(api, [foreign("blocker", "n0")])

    bound(api, first)
    waiting(api, second)


def test_a_gang_goes_from_its_reservation_to_waiting_for_its_volumes(tuned):
    api, late = tuned.api, late_class(tuned)
    add_nodes(tuned, 1)
    blocker = create(api, [foreign("blocker", "n0")])
    claim(api, "data", late)
    lone = create(api, mounting([pod("lone")], "data"))
    waiting(api, lone, RESERVED)

    kit.delete(api, blocker)

    waiting(api, lone, reason="WaitingForVolumes")
    provision(api, "data", late)
    bound(api, lone)
