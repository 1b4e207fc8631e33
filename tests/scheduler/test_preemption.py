"""Evicting pods of lower priority, for a gang that then fits whole."""

import pytest

from regang.api import names
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, foreign, gang, pod, survivors, waiting

EVICTING = "Pods of lower priority are being evicted"
SLOW = {"terminationGracePeriodSeconds": 600}


@pytest.fixture
def high(cluster):
    return {"priorityClassName": kit.priority_class(cluster, 100)}


def budget(api, app, allowed):
    """Over running, ready pods, so that the real controller works out the status."""
    covered = api.list("Pod", labels=f"app={app}")
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for each in covered:
        api.patch("Pod", kit.name_of(each), {"status": ready}, sub="status")
    spec = {"minAvailable": len(covered) - allowed, "selector": {"matchLabels": {"app": app}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    api.create({**kind, "metadata": {"name": app}, "spec": spec})
    api.wait("PodDisruptionBudget", app, lambda b: b["status"]["currentHealthy"] == len(covered))
    kit.catch_up(api)


def test_a_preemptor_is_nominated_while_its_victim_drains_and_keeps_the_room(cluster, high):
    api = cluster.api
    add_nodes(cluster, 2)
    victim = create(api, [foreign("victim", "n0", **SLOW)])
    train = create(api, gang("train", [1, 1], **high))

    waiting(api, train, EVICTING)
    assert sorted(kit.nominations(api, train)) == ["n0", "n1"]
    draining = api.wait("Pod", "victim", lambda p: p["metadata"]["deletionTimestamp"])
    assert kit.condition(draining, "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    assert "train" not in kit.event(api, "Preempted", *victim)
    waiting(api, create(api, [pod("latecomer")]), "some is reserved for pods that go first")
    kit.delete(api, victim)
    bound(api, train)


def test_nobody_is_evicted_unless_the_whole_preemptor_then_fits(cluster, high):
    api = cluster.api
    add_nodes(cluster, 3)
    low = create(api, [foreign("low0", "n0"), foreign("low1", "n1")])
    peer = create(api, [foreign("peer", "n2", **high)])
    train = create(api, gang("train", [1] * 3, **high))

    assert EVICTING not in waiting(api, train, "0 of 3 pods fit")
    assert kit.untouched(api, low + peer)
    kit.delete(api, peer)
    bound(api, train)


def test_a_pod_whose_policy_is_never_evicts_nobody(cluster):
    add_nodes(cluster, 1)
    low = create(cluster.api, [foreign("low", "n0")])
    polite = kit.priority_class(cluster, 100, preemptionPolicy="Never")

    waiting(cluster.api, create(cluster.api, [pod("polite", priorityClassName=polite)]))
    assert kit.untouched(cluster.api, low)


def test_a_static_pod_is_no_victim_since_deleting_its_mirror_stops_nothing(cluster, high):
    api = cluster.api
    add_nodes(cluster, 2)
    mirror = foreign("mirror", "n0", annotations={"kubernetes.io/config.mirror": "hash"})
    owner = {"apiVersion": "v1", "kind": "Node", "name": "n0", "controller": True}
    mirror["metadata"]["ownerReferences"] = [
        owner | {"uid": api.get("Node", "n0")["metadata"]["uid"]}
    ]
    create(api, [mirror, foreign("dearer", "n1", priorityClassName=kit.priority_class(cluster, 5))])

    assert bound(api, create(api, [pod("urgent", **high)])) == ["n1"]


def test_as_few_victims_as_will_do(cluster, high):
    api = cluster.api
    add_nodes(cluster, 3, 8)
    sizes = {"n0": [2, 2, 2, 2], "n1": [1, 4, 1, 2], "n2": [3, 3, 2]}
    low = [foreign(f"{n}-{i}", n, gpus) for n, each in sizes.items() for i, gpus in enumerate(each)]
    create(api, low)

    assert bound(api, create(api, [pod("urgent", 4, **high)])) == ["n1"]
    assert {kit.name_of(each) for each in low} - set(survivors(api, low)) == {"n1-1"}


def test_the_lowest_priority_goes_first(cluster, high):
    api = cluster.api
    add_nodes(cluster, 3)
    ranks = [kit.priority_class(cluster, value) for value in (50, 10, 30)]
    create(api, [foreign(f"low{i}", f"n{i}", priorityClassName=r) for i, r in enumerate(ranks)])

    assert sorted(bound(api, create(api, gang("train", [1, 1], **high)))) == ["n1", "n2"]


def test_victims_that_leave_one_by_one_cost_no_further_victim(cluster, high):
    api = cluster.api
    add_nodes(cluster, 6)
    low = create(api, [foreign(f"low{i}", f"n{i}", **SLOW) for i in range(6)])
    train = create(api, gang("train", [1] * 3, **high))
    waiting(api, train, EVICTING)

    for node in kit.nominations(api, train):
        kit.delete(api, [low[int(node[1:])]])
        kit.catch_up(api)
    bound(api, train)
    assert len(survivors(api, low)) == 3


def test_a_lone_victim_is_preferred_to_a_gang_which_goes_whole(cluster, high):
    api = cluster.api
    add_nodes(cluster, 4)
    small, lone = create(api, gang("small", [1] * 3)), create(api, [pod("lone")])
    bound(api, small + lone)

    bound(api, create(api, [pod("first", **high)]))
    assert survivors(api, small + lone) == ["small-0", "small-1", "small-2"]
    bound(api, create(api, [pod("second", **high)]))
    kit.gone(api, small)


def test_a_gang_above_its_minimum_loses_only_what_it_can_spare(cluster, high):
    api = cluster.api
    add_nodes(cluster, 3)
    elastic = create(api, gang("elastic", [1] * 3, size=2))
    bound(api, elastic)

    bound(api, create(api, [pod("first", **high)]))
    kit.catch_up(api)
    assert len(survivors(api, elastic)) == 2
    bound(api, create(api, [pod("second", **high)]))
    kit.gone(api, elastic)


def test_a_required_member_is_never_one_that_its_gang_can_spare(cluster, high):
    api = cluster.api
    add_nodes(cluster, 3)
    *members, replacement = gang("elastic", [1] * 4, size=2)
    members[2]["metadata"]["annotations"] = {names.REQUIRED: "true"}
    elastic = create(api, members)
    bound(api, elastic)

    first = create(api, [pod("first", **high)])
    bound(api, first)
    kit.catch_up(api)
    assert survivors(api, elastic) in (["elastic-0", "elastic-2"], ["elastic-1", "elastic-2"])
    kit.delete(api, first)
    node = api.get("Pod", "elastic-2")["spec"]["nodeName"]
    bound(api, create(api, [replacement]))
    bound(api, create(api, [pod("second", nodeSelector={"kubernetes.io/hostname": node}, **high)]))
    kit.gone(api, [*elastic, replacement])


def test_a_disruption_budget_is_broken_only_when_nothing_else_will_do(cluster, high):
    api = cluster.api
    add_nodes(cluster, 3)
    guarded = [foreign(f"guarded{i}", f"n{i}", labels={"app": "db"}) for i in range(2)]
    dearer = foreign("dearer", "n2", priorityClassName=kit.priority_class(cluster, 50))
    create(api, [*guarded, dearer])
    budget(api, "db", allowed=1)

    assert "n2" in bound(api, create(api, gang("train", [1, 1], **high)))
    assert len(survivors(api, guarded)) == 1
    bound(api, create(api, [pod("last", **high)]))


def test_victims_are_taken_from_one_rack_for_a_gang_that_needs_one(cluster, high):
    api = cluster.api
    for rack in "ab":
        add_nodes(cluster, 3, prefix=rack, labels={"rack": rack})
    low = create(api, [foreign(f"on-{node}", node) for node in ("a0", "a1", "a2", "b0", "b1")])
    rule = {"regang.io/topology-required": "rack"}

    nodes = bound(api, create(api, gang("train", [1, 1], annotations=rule, **high)))

    assert {node[0] for node in nodes} == {"b"}
    assert len(survivors(api, low)) == 4


def test_a_victim_is_evicted_for_its_host_port(cluster, high):
    add_nodes(cluster, 1, 8)
    low, urgent, bystander = foreign("low", "n0"), pod("urgent", **high), foreign("other", "n0")
    for each in (low, urgent):
        each["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]

    create(cluster.api, [low, bystander, urgent])
    bound(cluster.api, [urgent])
    assert survivors(cluster.api, [low, bystander]) == ["other"]


def test_a_steered_retry_displaces_a_placeholder_of_negative_priority(cluster):
    api = cluster.api
    cluster.regang.wait_armed()
    add_nodes(cluster, 1)
    spare = kit.priority_class(cluster, -10)
    placeholder = create(api, [foreign("placeholder", "n0", priorityClassName=spare)])
    retry = pod(
        "retry",
        labels={names.ARGO_WORKFLOW: "wf", names.ARGO_COMPLETED: "false"},
        annotations={names.ARGO_NODE_NAME: "wf(1)"},
        schedulerName="default-scheduler",
    )

    assert api.create(retry)["spec"]["schedulerName"] == "regang"
    assert bound(api, [retry]) == ["n0"]
    kit.gone(api, placeholder)


def test_a_pod_that_never_finishes_terminating_does_not_suppress_scale_up(cluster, high):
    api = cluster.api
    add_nodes(cluster, 1)
    create(api, [foreign("stuck", "n0")])
    api.delete("Pod", "stuck", grace=1)
    peer, urgent = create(api, [pod("peer"), pod("urgent", **high)])

    waiting(api, [peer])
    waiting(api, [urgent], EVICTING)
    assert kit.nominations(api, [peer, urgent]) == [None, "n0"]
    api.wait("Pod", "urgent", lambda p: "nominatedNodeName" not in p["status"])
    assert EVICTING not in waiting(api, [urgent])
