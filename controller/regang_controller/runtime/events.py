"""Sends Kubernetes Events without repeats, one at a time so that they never crowd out a bind."""

import asyncio
import logging
import time
from typing import Any

from cachetools import TTLCache
from prometheus_client import Counter

from regang.api import names, resources
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Meta, Object, timestamp
from regang_controller.runtime.round_robin import RoundRobinQueue

log = logging.getLogger(__name__)

_DROPPED = Counter("regang_events_dropped", "Events that overflowed the queue or were refused.")
_BACKLOG = 10_000
_REPEAT_AFTER = 120
_MESSAGE_LIMIT = 1024


class _Event(Object):
    reason: str = ""
    message: str = ""


async def warnings_about(client: Client, about: Meta) -> list[tuple[str, str]]:
    """Returns the reason and message of each Warning on an object."""
    about_it = {"fieldSelector": f"involvedObject.uid={about.uid},type=Warning"}
    events = await client.list(resources.EVENTS.path(about.namespace), _Event, params=about_it)
    return [(event.reason, event.message) for event in events]


class Recorder:
    """Queues Events, and sends them in the background."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._due: RoundRobinQueue[dict[str, Any]] = RoundRobinQueue()
        self._said: TTLCache[tuple[str, str], str] = TTLCache(_BACKLOG, _REPEAT_AFTER)

    def emit(
        self,
        kind: resources.Resource,
        about: Meta,
        reason: str,
        message: str,
        *,
        warning: bool = True,
    ) -> None:
        """Queues an Event, unless it repeats the object's last one with that reason."""
        if self._said.get((about.uid, reason)) == message:
            return
        self._said[about.uid, reason] = message
        if len(self._due) >= _BACKLOG:
            _DROPPED.inc()
            self._due.shed()
        name, now = f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}", timestamp(time.time())
        event = {
            "metadata": {"name": name, "namespace": about.namespace or "default"},
            "involvedObject": {
                "apiVersion": kind.api_version,
                "kind": kind.kind,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MESSAGE_LIMIT],
            "source": {"component": names.SCHEDULER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._due.put(about.namespace, name, event)

    async def run(self) -> None:
        while True:
            await self._due.filled()
            _, event = self._due.take()
            try:
                path = resources.EVENTS.path(event["metadata"]["namespace"])
                await self._client.create(path, event)
            except ApiError as error:
                _DROPPED.inc()
                log.debug("cannot record an Event: %s", error)
                if error.transient:
                    await asyncio.sleep(1)
