"""Deletes the Incidents that have expired, and keeps the metrics in step with the rest."""

import asyncio

from regang.api import resources
from regang.api.incident import Incident
from regang.incidents import retention
from regang.kube.cache import Cache
from regang_controller.context import LeaderContext
from regang_controller.controllers.incident import metrics
from regang_controller.runtime.workqueue import WorkQueue

_EVERY = 60.0
# Each pass looks at every Incident, so the more there are, the more changes wait for one pass.
_PAUSE, _PAUSE_AN_INCIDENT = 0.5, 0.001


class Upkeep:
    """Goes over all Incidents soon after a change to them or to the policy, and once a minute."""

    def __init__(self, leader: LeaderContext, incidents: Cache[Incident]) -> None:
        self._client = leader.client
        self._context = leader.context
        self._incidents = incidents
        self._queue: WorkQueue[str] = WorkQueue("incident-upkeep", self._reconcile)

    async def run(self) -> None:
        listeners = self._context.policies.listeners
        listeners.append(self._wake)
        try:
            with self._incidents.subscribe(lambda _old, _new: self._wake()):
                self._queue.add("all")
                await self._queue.run(workers=1)
        finally:
            listeners.remove(self._wake)
            metrics.publish({})

    def _wake(self) -> None:
        self._queue.add_after("all", _PAUSE + _PAUSE_AN_INCIDENT * len(self._incidents.items))

    async def _reconcile(self, key: str) -> None:
        self._queue.add_after(key, _EVERY)
        policy, now = self._context.policies.current, self._context.clock()
        stored = list(self._incidents.items.values())
        # The webhooks share this event loop, and must not wait for a pass over thousands.
        metrics.publish(await asyncio.to_thread(metrics.samples, stored, policy, now))
        for each in await asyncio.to_thread(retention.expired, stored, policy.incidents, now):
            await self._client.delete(resources.INCIDENTS.path(*each.key), uid=each.metadata.uid)
