"""A queue of keys to reconcile: de-duplicated, one worker a key, retried with backoff."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable

from prometheus_client import Counter

from regang.kube.backoff import exponential
from regang.kube.errors import ApiError

log = logging.getLogger(__name__)

_RECONCILES = Counter(
    "regang_reconciles",
    "Passes of each of the controller's loops, by result: ok or error.",
    ["loop", "result"],
)


class WorkQueue[K: Hashable]:
    """Calls `reconcile` for each key that is added, and again later if that raises."""

    def __init__(self, name: str, reconcile: Callable[[K], Awaitable[None]]) -> None:
        self._name = name
        self._reconcile = reconcile
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._due: set[K] = set()
        self._active: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def add(self, key: K) -> None:
        if key not in self._due:
            self._due.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Adds the key after a delay, unless a timer would add it sooner.

        Any reconcile clears the timer, so each reconcile must ask for it again.
        """
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        # uvloop answers a delay that rounds to zero with a handle that has no `when`.
        self._timers[key] = loop.call_later(max(seconds, 0.002), self._ring, key)

    async def run(self, workers: int) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(workers):
                    tasks.create_task(self._work())
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _ring(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(self) -> None:
        me = asyncio.current_task()
        assert me is not None
        # A reconcile whose clean-up fails raises that error in place of its cancellation.
        while not me.cancelling():
            key = await self._ready.get()
            self._due.discard(key)
            self._active.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            await self._attempt(key)
            self._active.discard(key)
            if key in self._due:
                self._ready.put_nowait(key)
            await asyncio.sleep(0)

    async def _attempt(self, key: K) -> None:
        try:
            await self._reconcile(key)
        except ApiError as error:
            level = logging.DEBUG if error.status == 409 else logging.WARNING
            log.log(level, "%s: will retry %s: %s", self._name, key, error)
        except Exception:
            log.exception("%s: cannot reconcile %s", self._name, key)
        else:
            self._failures.pop(key, None)
            _RECONCILES.labels(self._name, "ok").inc()
            return
        _RECONCILES.labels(self._name, "error").inc()
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add_after(key, exponential(failures, base=0.025, cap=15))
