"""kube-scheduler and ours, both waiting for the same room."""

import itertools

from regang_sandbox.waiting import until
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, delete, foreign, pod, waiting


def kube_scheduled(name, gpus=1, **spec):
    return pod(name, gpus, schedulerName="default-scheduler", **spec)


def test_room_that_comes_free_is_never_given_out_twice(cluster):
    api = cluster.api
    busy = create(api, [foreign(f"busy-{node}", node) for node in add_nodes(cluster, 3)])
    ours = create(api, [pod("ours-0"), pod("ours-1")])
    theirs = create(api, [kube_scheduled("theirs-0"), kube_scheduled("theirs-1")])
    waiting(api, ours)
    waiting(api, theirs)

    def used():
        return sorted(filter(None, kit.nodes_of(api, ours + theirs)))

    for count, each in enumerate(busy, 1):
        delete(api, [each])
        until(lambda count=count: len(used()) >= count, "the room to be taken")
    add_nodes(cluster, 1, prefix="new")
    bound(api, ours + theirs)
    assert used() == ["n0", "n1", "n2", "new0"]


def test_a_new_node_is_not_given_out_twice_either(cluster):
    api = cluster.api
    add_nodes(cluster, 1, gpus=0, prefix="cpu")
    ours, theirs = create(api, kit.gang("pair", [1, 1])), create(api, [kube_scheduled("theirs")])
    waiting(api, ours)
    waiting(api, theirs)
    add_nodes(cluster, 1, gpus=2)
    bound(api, theirs)
    waiting(api, ours, "1 of 2 pods fit")


def test_a_foreign_pod_that_does_not_take_the_room_does_not_keep_it(cluster):
    api = cluster.api
    busy = create(api, [foreign("busy", *add_nodes(cluster, 1))])
    nobody = {"labelSelector": {"matchLabels": {"no": "pod"}}, "topologyKey": "no-such-label"}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [nobody]}}
    ours = create(api, [pod("ours")])
    waiting(api, ours)
    waiting(api, create(api, [kube_scheduled("theirs", affinity=affinity)]))
    changes = itertools.count()

    def bound_amid_changes():
        """Each would give the other scheduler's pod a new head start."""
        api.patch("Node", "n0", {"metadata": {"labels": {"change": str(next(changes))}}})
        return kit.nodes_of(api, ours) == ["n0"]

    delete(api, busy)
    until(bound_amid_changes, "our pod to be bound", kit.PATIENCE)
