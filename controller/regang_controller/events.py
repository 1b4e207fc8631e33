"""Kubernetes Events: de-duplicated, and sent one at a time so that they never crowd out a bind."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from typing import Any

from prometheus_client import Counter

from regang.api import names
from regang.kube import resources
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Meta, timestamp

log = logging.getLogger(__name__)

_DROPPED = Counter("regang_events_dropped", "Events that overflowed the queue or were refused.")
_BACKLOG = 10_000
_REPEAT_AFTER = 120
_MESSAGE_LIMIT = 1024


class Recorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._due: OrderedDict[str, deque[dict[str, Any]]] = OrderedDict()
        """By namespace. They take turns, so that no backlog holds up another's Events."""
        self._count = 0
        self._wanted = asyncio.Event()
        self._latest: OrderedDict[tuple[str, str], tuple[str, float]] = OrderedDict()

    def emit(
        self,
        kind: resources.Resource,
        about: Meta,
        reason: str,
        message: str,
        *,
        warning: bool = True,
    ) -> None:
        """Never blocks. A repeat of an object's last Event with that reason is left out."""
        now = time.time()
        subject = (about.uid, reason)
        said, said_at = self._latest.get(subject, ("", 0.0))
        if said == message and now - said_at < _REPEAT_AFTER:
            return
        self._latest[subject] = (message, now)
        self._latest.move_to_end(subject)
        stale = now - _REPEAT_AFTER
        while len(self._latest) > _BACKLOG or next(iter(self._latest.values()))[1] < stale:
            self._latest.popitem(last=False)
        if self._count < _BACKLOG:
            self._count += 1
        else:
            _DROPPED.inc()
            longest = max(self._due, key=lambda namespace: len(self._due[namespace]))
            self._due[longest].pop()
            if not self._due[longest]:
                del self._due[longest]
        self._wanted.set()
        self._due.setdefault(about.namespace, deque()).append(
            {
                "metadata": {
                    "name": f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}",
                    "namespace": about.namespace or "default",
                },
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
                "firstTimestamp": timestamp(now),
                "lastTimestamp": timestamp(now),
                "count": 1,
            }
        )

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            namespace, due = self._due.popitem(last=False)
            event = due.popleft()
            self._count -= 1
            if due:
                self._due[namespace] = due
            elif not self._due:
                self._wanted.clear()
            try:
                path = resources.EVENTS.path(event["metadata"]["namespace"])
                await self._client.create(path, event)
            except ApiError as error:
                _DROPPED.inc()
                log.debug("cannot record an Event: %s", error)
                if error.transient:
                    await asyncio.sleep(1)
