"""Gangs with claims, beside the real volume controller. The tests act as the provisioner."""

import pytest

from regang_controller.scheduler.filters.volumes.types import SELECTED_NODE
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, gang, pod, waiting
from tests.scheduler.random_cluster import DRIVER, STORAGE, thing
from tests.scheduler.storage_kit import (
    CLAIM,
    claim,
    claim_spec,
    late_class,
    mounting,
    provision,
    ready_claim,
    selected,
    volume,
)


@pytest.fixture
def late(cluster):
    return late_class(cluster)


def test_a_gang_keeps_its_room_and_binds_nothing_until_every_claim_is_provisioned(cluster, late):
    api = cluster.api
    add_nodes(cluster, 2)
    claim(api, "a", late), claim(api, "b", late)
    train = create(api, mounting(gang("train", [1, 1]), "a", "b"))

    first = provision(api, "a", late)
    waiting(api, train, "waiting for a volume for the claim b", "WaitingForVolumes")
    waiting(api, create(api, [pod("latecomer")]))
    second = provision(api, "b", late)

    assert bound(api, train) == [first, second]


def test_no_volume_is_provisioned_for_a_gang_that_does_not_fit(cluster, late):
    api = cluster.api
    add_nodes(cluster, 1)
    claim(api, "a", late), claim(api, "b", late)

    waiting(api, create(api, mounting(gang("train", [1, 1]), "a", "b")), "1 of 2 pods fit")

    assert not any(SELECTED_NODE in c["metadata"].get("annotations", ()) for c in api.list(CLAIM))


def test_a_node_for_which_provisioning_failed_is_used_last(cluster, late):
    api = cluster.api
    add_nodes(cluster, 2)
    claim(api, "a", late)
    lone = create(api, mounting([pod("lone")], "a"))
    failed = selected(api, "a")

    api.patch(CLAIM, "a", {"metadata": {"annotations": {SELECTED_NODE: None}}})

    assert provision(api, "a", late) != failed
    bound(api, lone)


def test_ephemeral_claims_are_provisioned(cluster, late):
    api = cluster.api
    add_nodes(cluster, 2)
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(late)}}}
    train = create(api, gang("train", [1, 1], volumes=[scratch]))

    nodes = [provision(api, f"train-{index}-tmp", late) for index in range(2)]

    assert bound(api, train) == nodes


def test_members_take_local_volumes_that_exist_one_each(cluster):
    api, kind = cluster.api, cluster.namespace
    add_nodes(cluster, 3, 8)
    local = {"provisioner": "kubernetes.io/no-provisioner"}
    api.create(
        thing("StorageClass", kind, STORAGE, volumeBindingMode="WaitForFirstConsumer", **local)
    )
    volume(api, "one", kind, "n1")
    claim(api, "a", kind), claim(api, "b", kind)
    train = create(api, mounting(gang("train", [1, 1]), "a", "b"))
    waiting(api, train, "1 of 2 pods fit. Of 3 nodes, 3 can get no volume for a claim (b)")

    volume(api, "two", kind, "n2")

    assert sorted(bound(api, train)) == ["n1", "n2"]


def test_a_missing_claim_is_named_and_its_volume_then_decides_the_node(cluster):
    api = cluster.api
    add_nodes(cluster, 3)
    lone = create(api, mounting([pod("lone")], "data"))
    waiting(api, lone, "the claim data does not exist", "WaitingForVolumes")

    ready_claim(api, "data", "n1")

    assert bound(api, lone) == ["n1"]


def test_a_gang_counts_its_own_volumes_toward_a_nodes_limit(cluster):
    api = cluster.api
    add_nodes(cluster, 1, 8, "limited")
    node = api.get("Node", "limited0")["metadata"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": node["name"], "uid": node["uid"]}
    drivers = [{"name": DRIVER, "nodeID": "x", "allocatable": {"count": 2}}]
    metadata = {"ownerReferences": [owner]}
    api.create(thing("CSINode", "limited0", STORAGE, metadata, spec={"drivers": drivers}))
    for name in "abc":
        ready_claim(api, name)
    train = create(api, mounting(gang("train", [1] * 3), *"abc"))

    waiting(api, train, f"2 of 3 pods fit. Of 1 node, 1 can attach no more volumes ({DRIVER})")
    add_nodes(cluster, 1)
    assert sorted(bound(api, train)) == ["limited0", "limited0", "n0"]


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_gang_that_shares_a_read_write_once_claim_is_told_that_it_needs_one_node(cluster, nodes):
    api = cluster.api
    add_nodes(cluster, nodes)
    ready_claim(api, "data")
    train = create(api, mounting(gang("train", [1, 1]), "data", "data"))

    waiting(api, train, "1 of 2 pods fit on one node, as they share the ReadWriteOnce claim data")
    add_nodes(cluster, 1, 2, "big")
    assert bound(api, train) == ["big0", "big0"]


def test_a_gang_that_shares_a_read_write_many_claim_spans_nodes(cluster, late):
    api = cluster.api
    add_nodes(cluster, 2)
    claim(api, "data", late, "ReadWriteMany")
    train = mounting(gang("train", [1, 1]), "data", "data")
    create(api, train)
    selected(api, "data")

    # A change to the gang has it planned again, while the claim names one node.
    api.patch("Pod", "train-0", {"metadata": {"labels": {"touched": "yes"}}})
    kit.catch_up(api)
    waiting(api, train, "the claim data", "WaitingForVolumes")
    provision(api, "data", late, "ReadWriteMany")

    assert sorted(bound(api, train)) == ["n0", "n1"]
