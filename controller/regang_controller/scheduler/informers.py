"""Watches the API server for the scheduler, and posts each change to its event queue."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from regang.api import resources
from regang.api.health_tier import health_tier
from regang.api.resources import GANGS, Resource
from regang.kube.cache import Cache
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.context import Context
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.event_handlers import EventHandlers
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.filters.interface import Filter
from regang_controller.scheduler.preemption.victims import DisruptionBudget
from regang_controller.scheduler.sources.adapters import POD_GROUP_APIS
from regang_controller.scheduler.sources.labels import GangRecord
from regang_controller.scheduler.sources.pod_group import PodGroup
from regang_controller.scheduler.writers.binds import BindTracker
from regang_controller.services.reservation_bounds import Bounds

_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


class Informers:
    """Runs the watches that only the leader needs, and subscribes to those of every replica."""

    def __init__(
        self,
        context: Context,
        cache: SchedulerCache,
        event_queue: EventQueue,
        handlers: EventHandlers,
        binds: BindTracker,
    ) -> None:
        self._context = context
        self._cache = cache
        self._event_queue = event_queue
        self._handlers = handlers
        self._binds = binds
        self._nodes: dict[str, NodeInfo] = {}
        client = context.client
        self.pod_groups = {
            source: Cache(client, api.resource.path(), PodGroup)
            for source, api in POD_GROUP_APIS.items()
        }
        dra = context.dra
        self._shared: dict[Resource, Cache[Any]] = {
            resources.DEVICE_CLASSES: dra.class_cache,
            resources.RESOURCE_SLICES: dra.slice_cache,
            resources.RESOURCE_CLAIM_TEMPLATES: dra.template_cache,
            resources.RESOURCE_CLAIMS: dra.claim_cache,
        }
        self._after: dict[Cache[Any], Cache[Any]] = {}
        """For some of the leader's own watches, the cache that must have an object first."""
        self._own: list[tuple[Cache[Any], Any]] = [
            (Cache(client, _BUDGETS.path(), DisruptionBudget), cache.on_budget),
            *(
                (self._informer(each, kind), partial(handlers.on_filter_object, each))
                for each in cache.filters
                for kind in each.watches
            ),
            *(
                (informer, partial(handlers.on_pod_group, source))
                for source, informer in self.pod_groups.items()
            ),
            (Cache(client, GANGS.path(), GangRecord), handlers.on_gang_record),
        ]

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Starts the leader's own watches, and returns once each has listed its objects."""
        began, dra = time.monotonic(), self._context.dra
        own = [informer for informer, _ in self._own if informer not in self._shared.values()]
        for informer in own:
            tasks.create_task(self._run(informer))
        for informer in own:
            if informer not in self._after or self._after[informer].items:
                await informer.synced()
        if dra.class_cache.items:
            await dra.synced()
            # The last leader's allocations must be in view, as its binds are.
            await dra.claim_cache.synced(since=began)

    @contextlib.contextmanager
    def subscribed(self) -> Iterator[None]:
        """Posts every object and then every change. Pods come last, as they refer to the rest."""
        context, post = self._context, self._event_queue.post
        feeds: list[tuple[Cache[Any], Any]] = [
            (context.nodes, self._on_node),
            (context.namespaces, partial(post, self._cache.on_namespace)),
            *((informer, partial(post, handler)) for informer, handler in self._own),
            (context.pods, self._on_pod),
        ]
        with contextlib.ExitStack() as subscriptions:
            for informer, handler in feeds:
                subscriptions.enter_context(informer.subscribe(handler))
            context.policies.listeners.append(self._on_policy)
            subscriptions.callback(context.policies.listeners.remove, self._on_policy)
            self._on_policy()
            yield

    def _informer(self, owner: Filter, kind: Resource) -> Cache[Any]:
        if kind in self._shared:
            return self._shared[kind]
        informer = Cache(self._context.client, kind.path(), owner.watches[kind])
        if owner.watches_after:
            self._after[informer] = self._shared[owner.watches_after]
        return informer

    async def _run(self, informer: Cache[Any]) -> None:
        if first := self._after.get(informer):
            appeared = asyncio.Event()
            with first.subscribe(lambda _old, _new: appeared.set()):
                await appeared.wait()
        await informer.run()

    def _on_policy(self) -> None:
        bounds = Bounds.of(self._context.settings, self._context.policies)
        self._event_queue.post(self._handlers.on_bounds, bounds)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node is not None
        name, node_info = node.metadata.name, new and NodeInfo.of(new, health_tier(new))
        if self._nodes.pop(name, None) != node_info:
            self._event_queue.post(self._handlers.on_node, name, node_info)
            self._binds.invalidate(name)
        if node_info:
            self._nodes[name] = node_info

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._event_queue.post(self._handlers.on_pod, old, new)
        if new is None or not (node := new.spec.node_name) or (old and old.spec.node_name):
            return
        assumed = self._cache.pod_infos.get(new.metadata.uid)
        if assumed is None or self._cache.table.names[assumed.row] != node:
            # Another scheduler has bound a pod there.
            self._binds.invalidate(node)
