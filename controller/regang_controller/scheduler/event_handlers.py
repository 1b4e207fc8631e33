"""The scheduler's view of the API server: what it watches, and what it passes on."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from regang.api.health_tier import health_tier
from regang.api.resources import GANGS, Resource
from regang.kube.cache import Cache
from regang.kube.meta import Object
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.context import Context
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.declarations import POD_GROUPS, GangRecord, PodGroup
from regang_controller.scheduler.filters.volumes import types
from regang_controller.scheduler.preemption.victims import DisruptionBudget
from regang_controller.scheduler.state import State
from regang_controller.scheduler.writers.volume_binder import CLAIMS, VOLUMES

_STORAGE_API = "storage.k8s.io/v1"
# In the order in which they refer to each other.
_STORAGE: dict[Resource, type[Object]] = {
    Resource(_STORAGE_API, "StorageClass", "storageclasses"): types.StorageClass,
    VOLUMES: types.Volume,
    CLAIMS: types.Claim,
    Resource(_STORAGE_API, "CSINode", "csinodes"): types.CsiNode,
    Resource(_STORAGE_API, "CSIDriver", "csidrivers"): types.Driver,
    Resource(_STORAGE_API, "CSIStorageCapacity", "csistoragecapacities"): types.Capacity,
    Resource(_STORAGE_API, "VolumeAttachment", "volumeattachments"): types.VolumeAttachment,
}
_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


class EventHandlers:
    def __init__(self, context: Context) -> None:
        self._context = context
        client = context.client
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
        context, cache, post = self._context, state.cache, state.event_queue.post
        feeds: list[tuple[Cache[Any], Any]] = [
            (context.nodes, functools.partial(_on_node, state, {})),
            (context.namespaces, functools.partial(post, cache.on_namespace)),
            (self._budgets, functools.partial(post, cache.on_budget)),
            *((informer, functools.partial(post, cache.on_storage)) for informer in self._storage),
            *(
                (informer, functools.partial(post, state.on_group, source))
                for source, informer in self.groups.items()
            ),
            (self._gangs, functools.partial(post, state.on_record)),
            (context.pods, functools.partial(_on_pod, state)),
        ]
        with contextlib.ExitStack() as subscriptions:
            for informer, handler in feeds:
                subscriptions.enter_context(informer.subscribe(handler))
            yield


def _on_node(state: State, known: dict[str, NodeInfo], old: Node | None, new: Node | None) -> None:
    node = new or old
    assert node is not None
    name, node_info = node.metadata.name, new and NodeInfo.of(new, health_tier(new))
    if known.pop(name, None) != node_info:
        state.event_queue.post(state.on_node, name, node_info)
        state.node_generation[name] = state.event_queue.posted
    if node_info:
        known[name] = node_info


def _on_pod(state: State, old: Pod | None, new: Pod | None) -> None:
    state.event_queue.post(state.on_pod, old, new)
    if new is None or not (node := new.spec.node_name) or (old and old.spec.node_name):
        return
    assumed = state.cache.pod_infos.get(new.metadata.uid)
    if assumed is None or state.cache.table.names[assumed.row] != node:
        state.node_generation[node] = state.event_queue.posted
