"""Keeps a local copy of one kind of object current, like client-go's informer."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable, Iterator

import msgspec

from regang.kube.backoff import exponential
from regang.kube.client import Client, Params
from regang.kube.errors import ApiError
from regang.kube.meta import Key, Object

type Handler[T] = Callable[[T | None, T | None], None]

log = logging.getLogger(__name__)

# The server ends each watch in time, so a longer silence means a dead connection.
_WATCH_SECONDS = 60
_SHORTEST_WATCH = 0.25
_ABSENT_POLL = 5.0
_EVENTS_PER_TURN = 64


class _Event[T: Object](msgspec.Struct, gc=False):
    """One line of a watch, with its object decoded."""

    type: str
    object: T


class _RawEvent(msgspec.Struct):
    """One line of a watch, with its object left as bytes."""

    type: str
    object: msgspec.Raw


class _Failure(msgspec.Struct):
    """The Status in a watch's ERROR event."""

    code: int = 500
    message: str = ""


class Cache[T: Object]:
    """Holds every object under one API path, and tells subscribers of each change.

    A kind that is not installed reads as empty, and is picked up when it appears.
    """

    def __init__(self, client: Client, path: str, into: type[T], *, params: Params = None) -> None:
        self.items: dict[Key, T] = {}
        self._client = client
        self._path = path
        self._params = dict(params or {})
        self._objects = msgspec.json.Decoder(into)
        self._events = msgspec.json.Decoder(_Event[into])  # type: ignore[valid-type]
        self._handlers: list[Handler[T]] = []
        self._version = ""
        self.listed_at = -1.0
        """The monotonic time at which the last complete list began. Negative before the first."""
        self.error: ApiError | None = None
        """Why the copy is falling behind, from a failed list or watch until a watch is open."""
        self._listed = asyncio.Condition()
        self._wanted_after = 0.0
        self._following: asyncio.Timeout | None = None

    def get(self, namespace: str, name: str) -> T | None:
        return self.items.get((namespace, name))

    @contextlib.contextmanager
    def subscribe(self, handler: Handler[T]) -> Iterator[None]:
        """Calls `handler(old, new)` for each object now and on each change; None means absent.

        A name that is reused arrives as a deletion, then a creation.
        """
        for item in list(self.items.values()):
            self._call(handler, None, item)
        self._handlers.append(handler)
        try:
            yield
        finally:
            self._handlers.remove(handler)

    async def synced(self, *, since: float = 0.0) -> None:
        """Returns once the copy holds every write made before `since`, a monotonic time."""
        if self.listed_at < since:
            self._wanted_after = max(self._wanted_after, since)
            if self._following and not self._following.expired():
                self._following.reschedule(0)
            async with self._listed:
                await self._listed.wait_for(lambda: self.listed_at >= since)

    async def run(self) -> None:
        """Lists and watches until it is cancelled."""
        failures = 0
        while True:
            try:
                if not self._version or self.listed_at < self._wanted_after:
                    await self._list()
                else:
                    await self._follow()
                failures = 0
            except ApiError as error:
                # 504 is a server that is behind our version, as after a restore.
                if error.status in (404, 410, 504):
                    self._version = ""
                if error.status != 410 or failures:
                    self.error = error
                    log.warning("cannot watch %s: %s", self._path, error)
                    pause = exponential(failures, base=0.1, cap=3)
                    await asyncio.sleep(pause * random.uniform(0.5, 1))
                failures += 1

    async def _list(self) -> None:
        began = time.monotonic()
        seen: set[Key] = set()
        self._version = version = ""
        try:
            async for page in self._client.pages(self._path, params=self._params):
                version = page.metadata.resource_version
                seen.update(self._store_raw(raw).key for raw in page.items or ())
        except ApiError as error:
            if error.status != 404:
                raise
            version = ""
        for key in self.items.keys() - seen:
            self._drop(key)
        self._version = version
        self.listed_at = began
        async with self._listed:
            self._listed.notify_all()
        if not version:
            self.error = None
            await asyncio.sleep(_ABSENT_POLL)

    async def _follow(self) -> None:
        params = self._params | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        stream = self._client.stream(self._path, params=params, silence=_WATCH_SECONDS + 10)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._following, stream as chunks:
                    began, partial, self.error = time.monotonic(), b"", None
                    async for chunk in chunks:
                        *lines, partial = (partial + chunk).split(b"\n")
                        for count, line in enumerate(lines, 1):
                            self._apply(line)
                            if count % _EVENTS_PER_TURN == 0:
                                await asyncio.sleep(0)
                    # A proxy that closes each watch at once must not make us spin.
                    await asyncio.sleep(began + _SHORTEST_WATCH - time.monotonic())
        finally:
            self._following = None

    def _apply(self, line: bytes) -> None:
        item: Object
        try:
            event = self._events.decode(line)
        except msgspec.DecodeError:
            kind, item = self._apply_odd(line)
        else:
            kind, item = event.type, event.object
            if kind == "ERROR":
                self._apply_odd(line)
            elif kind != "BOOKMARK":
                self._store(event.object)
        if kind == "DELETED":
            self._drop(item.key)
        self._version = item.metadata.resource_version

    def _apply_odd(self, line: bytes) -> tuple[str, Object]:
        try:
            event = msgspec.json.decode(line, type=_RawEvent)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"the watch sent something other than an event: {error}") from error
        if event.type == "ERROR":
            failure = msgspec.json.decode(event.object, type=_Failure)
            raise ApiError(failure.code, failure.message)
        if event.type == "BOOKMARK":
            return event.type, msgspec.json.decode(event.object, type=Object)
        return event.type, self._store_raw(event.object)

    def _store_raw(self, raw: msgspec.Raw) -> Object:
        """Decodes and stores an object. One that cannot be read keeps its last good version."""
        try:
            item = self._objects.decode(raw)
        except msgspec.DecodeError as error:
            head = msgspec.json.decode(raw, type=Object)
            log.warning("skipping %s in %s: %s", "/".join(head.key), self._path, error)
            return head
        self._store(item)
        return item

    def _store(self, new: T) -> None:
        key = new.key
        old = self.items.get(key)
        if old is not None:
            if old.metadata.resource_version == new.metadata.resource_version:
                return
            if old.metadata.uid != new.metadata.uid:
                self._drop(key)
                old = None
        self.items[key] = new
        for handler in self._handlers:
            self._call(handler, old, new)

    def _drop(self, key: Key) -> None:
        if (old := self.items.pop(key, None)) is not None:
            for handler in self._handlers:
                self._call(handler, old, None)

    def _call(self, handler: Handler[T], old: T | None, new: T | None) -> None:
        try:
            handler(old, new)
        except Exception:
            item = new or old
            log.exception("cannot handle %s in %s", item and "/".join(item.key), self._path)
