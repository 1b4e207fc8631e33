"""The scheduler's view of the API server: what it watches, and what it passes on."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from regang.kube.cache import Cache
from regang.kube.meta import Object
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang.kube.resources import GANGS, Resource
from regang_controller.cluster import Cluster
from regang_controller.health.standing import standing
from regang_controller.scheduler.declarations import POD_GROUPS, GangRecord, PodGroup
from regang_controller.scheduler.planning import storage
from regang_controller.scheduler.planning.table import Facts
from regang_controller.scheduler.planning.victims import DisruptionBudget
from regang_controller.scheduler.provisioning import CLAIMS, VOLUMES
from regang_controller.scheduler.state import State

_STORAGE_API = "storage.k8s.io/v1"
# In the order in which they refer to each other.
_STORAGE: dict[Resource, type[Object]] = {
    Resource(_STORAGE_API, "StorageClass", "storageclasses"): storage.StorageClass,
    VOLUMES: storage.Volume,
    CLAIMS: storage.Claim,
    Resource(_STORAGE_API, "CSINode", "csinodes"): storage.CsiNode,
    Resource(_STORAGE_API, "CSIDriver", "csidrivers"): storage.Driver,
    Resource(_STORAGE_API, "CSIStorageCapacity", "csistoragecapacities"): storage.Capacity,
    Resource(_STORAGE_API, "VolumeAttachment", "volumeattachments"): storage.VolumeAttachment,
}
_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


class Watches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        client = cluster.client
        self._storage = [Cache(client, kind.path(), into) for kind, into in _STORAGE.items()]
        self._budgets = Cache(client, _BUDGETS.path(), DisruptionBudget)
        self._gangs = Cache(client, GANGS.path(), GangRecord)
        self.groups = {
            source: Cache(client, kind.path(), PodGroup) for source, kind in POD_GROUPS.items()
        }
        self.caches: list[Cache[Any]] = [
            *self._storage,
            self._budgets,
            self._gangs,
            *self.groups.values(),
        ]
        """Those that only the leader needs."""

    @contextlib.contextmanager
    def feeding(self, state: State) -> Iterator[None]:
        cluster, snapshot, post = self._cluster, state.snapshot, state.inbox.post
        feeds: list[tuple[Cache[Any], Any]] = [
            (cluster.nodes, functools.partial(_on_node, state, {})),
            (cluster.namespaces, functools.partial(post, snapshot.on_namespace)),
            (self._budgets, functools.partial(post, snapshot.on_budget)),
            *((cache, functools.partial(post, snapshot.on_storage)) for cache in self._storage),
            *(
                (cache, functools.partial(post, state.on_group, source))
                for source, cache in self.groups.items()
            ),
            (self._gangs, functools.partial(post, state.on_record)),
            (cluster.pods, functools.partial(_on_pod, state)),
        ]
        with contextlib.ExitStack() as subscriptions:
            for cache, handler in feeds:
                subscriptions.enter_context(cache.subscribe(handler))
            yield


def _on_node(state: State, known: dict[str, Facts], old: Node | None, new: Node | None) -> None:
    node = new or old
    assert node is not None
    name, facts = node.metadata.name, new and Facts.of(new, standing(new))
    if known.pop(name, None) != facts:
        state.inbox.post(state.on_node, name, facts)
        state.disturbed[name] = state.inbox.posted
    if facts:
        known[name] = facts


def _on_pod(state: State, old: Pod | None, new: Pod | None) -> None:
    state.inbox.post(state.on_pod, old, new)
    if new is None or not (node := new.spec.node_name) or (old and old.spec.node_name):
        return
    assumed = state.snapshot.residents.get(new.metadata.uid)
    if assumed is None or state.snapshot.table.names[assumed.row] != node:
        state.disturbed[node] = state.inbox.posted
