"""The planner against brute force, and on cases too large for that."""

import itertools
import random
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from regang_controller.scheduler.placement.pod_sets import Topology
from regang_controller.scheduler.placement.search import Outcome
from tests.builders import node
from tests.scheduler.kit import add_nodes, create, gang, name_of, pod, waiting
from tests.scheduler.planner import cache_of, plan, simulation_of

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST = "kubernetes.io/hostname"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def machine(index, gpus, cpu=64, **labels):
    built = node(f"n{index}", gpus=gpus, labels=labels)
    built.status.allocatable["cpu"] = str(cpu)
    return built


def loads(placement, pods):
    by_node = {}
    for each in pods:
        gpus = each["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"]
        by_node.setdefault(placement[name_of(each)], []).append(int(gpus))
    return sorted(sorted(gpus) for gpus in by_node.values())


@seeded
@given(
    machines=st.lists(
        st.tuples(st.integers(2, 8), st.integers(3, 9), st.sampled_from("ab")),
        min_size=1,
        max_size=3,
    ),
    members=st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 4), st.sampled_from([None, None, None, "a"])),
        min_size=1,
        max_size=6,
    ),
    spare=st.integers(0, 2),
    first_is_required=st.booleans(),
    one_rack=st.booleans(),
)
@example([(8, 9, "a")] * 2, [(g, 0, None) for g in (4, 3, 3, 2, 2, 2)], 0, False, False)
def test_a_placement_is_found_whenever_one_exists(
    machines, members, spare, first_is_required, one_rack
):
    needed = max(len(members) - spare, 1)

    def valid(rows):
        chosen = [
            (member, row) for member, row in zip(members, rows, strict=True) if row is not None
        ]
        return (
            len(chosen) >= needed
            and not (first_is_required and rows[0] is None)
            and not (one_rack and len({machines[row][2] for _, row in chosen}) > 1)
            and all(member[2] in (None, machines[row][2]) for member, row in chosen)
            and all(
                sum(member[resource] for member, row in chosen if row == index) <= room[resource]
                for index, room in enumerate(machines)
                for resource in (0, 1)
            )
        )

    cache = cache_of([machine(i, g, c, rack=rack) for i, (g, c, rack) in enumerate(machines)])
    pods = [
        pod(f"p{i}", gpus, requests={"cpu": str(cpu)}, nodeSelector=rack and {"rack": rack})
        for i, (gpus, cpu, rack) in enumerate(members)
    ]
    found = plan(
        cache,
        pods,
        needed=needed,
        required={"p0"} if first_is_required else (),
        topology=Topology("rack", required=True) if one_rack else None,
    )

    if found is Outcome.NO_ROOM:
        choices = [*range(len(machines)), None]
        assert not any(map(valid, itertools.product(choices, repeat=len(members))))
    else:
        assert valid(
            [int(found[name][1:]) if name in found else None for name in map(name_of, pods)]
        )


def constrained(name, role, gpus, rule, target, key):
    term = {"labelSelector": {"matchLabels": {"role": target}}, "topologyKey": key}
    spread = term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spec = {
        "near": {"affinity": {"podAffinity": {REQUIRED: [term]}}},
        "apart": {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}},
        "spread": {"topologySpreadConstraints": [spread]},
    }
    built = pod(name, gpus, labels={"role": role}, **spec.get(rule, {}))
    if rule == "port":
        built["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
    return built


def placeable_one_by_one(nodes, placed, waiting, seen):
    """Whether a scheduler that sees one pod at a time could, in some order, place them all."""
    state = frozenset((name_of(each), each["spec"]["nodeName"]) for each in placed)
    if not waiting or state in seen:
        return not waiting
    seen.add(state)
    cache = cache_of(nodes, placed)
    for each in waiting:
        rest = [other for other in waiting if other is not each]
        for row in simulation_of(cache, [each]).fits[0].feasible().nonzero()[0]:
            there = each | {"spec": each["spec"] | {"nodeName": cache.table.names[row]}}
            if placeable_one_by_one(nodes, [*placed, there], rest, seen):
                return True
    return False


roles = st.tuples(
    st.sampled_from("xy"),
    st.integers(1, 2),
    st.sampled_from(["near", "apart", "spread", "port", "none"]),
    st.sampled_from("xy"),
    st.sampled_from([HOST, "rack"]),
)


@seeded
@given(
    machines=st.lists(st.tuples(st.integers(1, 4), st.sampled_from("ab")), min_size=2, max_size=4),
    members=st.lists(st.tuples(roles, st.integers(1, 2)), min_size=1, max_size=2),
    neighbour=st.none() | roles,
)
def test_members_that_constrain_each_other_are_placed_whenever_some_order_allows(
    machines, members, neighbour
):
    nodes = [machine(i, gpus, rack=rack) for i, (gpus, rack) in enumerate(machines)]
    pods = [
        constrained(f"p{i}-{copy}", *role)
        for i, (role, copies) in enumerate(members)
        for copy in range(copies)
    ]
    there = [constrained("there", *neighbour)] if neighbour else []
    for each in there:
        each["spec"]["nodeName"] = "n0"

    found = plan(cache_of(nodes, there), pods)

    assert found is not Outcome.GAVE_UP
    assert (found is not Outcome.NO_ROOM) == placeable_one_by_one(nodes, there, pods, set())


@pytest.mark.parametrize(
    ("free", "gpus", "expected"),
    [
        ([8, 8], [2, 3, 5, 6], [[2, 6], [3, 5]]),
        ([8, 8], [4, 3, 3, 2, 2, 2], [[2, 2, 4], [2, 3, 3]]),
        ([4, 1], [1, 2, 2], [[1], [2, 2]]),
    ],
)
def test_the_order_of_members_never_defeats_a_mixed_gang(free, gpus, expected):
    cache = cache_of([machine(i, count) for i, count in enumerate(free)])
    for order in set(itertools.permutations(gpus)):
        pods = gang("mixed", order)
        assert loads(plan(cache, pods), pods) == expected


@pytest.mark.parametrize("nodes", [3, 6, 12])
def test_a_gang_that_fills_every_gpu_is_placed(nodes):
    cuts = [[4, 2, 2], [3, 3, 2], [5, 3], [6, 2], [3, 3, 2], [4, 4], [7, 1], [2, 2, 2, 2]]
    for seed in range(10):
        chance = random.Random(seed)
        sizes = [chance.choice([8, 8, 8, 7]) for _ in range(nodes)]
        gpus = [
            g for size in sizes for g in chance.choice(cuts if size == 8 else [[3, 2, 2], [4, 3]])
        ]
        pods = gang("exact", gpus)

        found = plan(cache_of([machine(i, size) for i, size in enumerate(sizes)]), pods)

        assert Counter(map(sum, loads(found, pods))) == Counter(sizes)


@pytest.mark.parametrize("rule", ["apart", "spread", "port", "near"])
def test_a_large_gang_that_cannot_fit_is_proved_so_without_giving_up(rule):
    nodes = [machine(i, 8 if i else 0, rack=f"r{i % 4}") for i in range(100)]
    size, key = (201, "rack") if rule == "near" else (100, HOST)
    pods = [constrained(f"p{i}", "x", 1, rule, "x", key) for i in range(size)]
    cache = cache_of(nodes)

    assert plan(cache, pods) is Outcome.NO_ROOM
    assert len(plan(cache, pods[1:])) == size - 1


def hard_case():
    """Even sizes can never fill nodes of odd size, which no bound notices."""
    chance = random.Random(1)
    gpus = [2 * chance.randint(100, 200) for _ in range(60)]
    sizes = [sum(gpus) // 20 | 1] * 19
    return gpus, [*sizes, sum(gpus) - sum(sizes)]


def test_a_gang_is_told_when_the_search_gave_up(cluster):
    gpus, sizes = hard_case()
    for index, size in enumerate(sizes):
        add_nodes(cluster, 1, size, f"n{index}-")

    waiting(cluster.api, create(cluster.api, gang("hard", gpus)), "gave up at its limit")


def test_the_search_gives_up_on_a_hard_case_and_leaves_no_trace():
    gpus, sizes = hard_case()
    cache = cache_of([machine(i, size) for i, size in enumerate(sizes)])

    assert plan(cache, gang("hard", gpus)) is Outcome.GAVE_UP
    assert not cache.usage.marked(None)
    assert cache.usage.free("nvidia.com/gpu")[:20].tolist() == sizes
