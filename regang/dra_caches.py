"""Keeps the cluster's DRA objects in memory."""

import asyncio
import contextlib

from regang.api import resources
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.dra import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from regang.kube.inventory import Inventory


class DraCaches(Inventory):
    """Watches only DeviceClasses until there is one, since no device is allocated without."""

    def __init__(self, client: Client) -> None:
        self.class_cache = Cache(client, resources.DEVICE_CLASSES.path(), DeviceClass)
        self.slice_cache = Cache(client, resources.RESOURCE_SLICES.path(), ResourceSlice)
        self.claim_cache = Cache(client, resources.RESOURCE_CLAIMS.path(), ResourceClaim)
        templates = resources.RESOURCE_CLAIM_TEMPLATES.path()
        self.template_cache = Cache(client, templates, ResourceClaimTemplate)
        super().__init__(self.class_cache.items, self.template_cache.items, self.claim_cache.items)
        self._others = (self.slice_cache, self.claim_cache, self.template_cache)
        self._in_use = asyncio.Event()
        # Subscribed first and for good, so that every other handler finds the index current.
        self._subscribed = contextlib.ExitStack()
        self._subscribed.enter_context(self.slice_cache.subscribe(self.on_slice))

    async def run(self) -> None:
        """Lists and watches until it is cancelled."""
        with self.class_cache.subscribe(lambda _old, _new: self._in_use.set()):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.class_cache.run())
                await self._in_use.wait()
                for cache in self._others:
                    tasks.create_task(cache.run())

    async def synced(self) -> None:
        """Returns once every kind that is watched has been listed."""
        await self.class_cache.synced()
        for cache in self._others if self._in_use.is_set() else ():
            await cache.synced()
