"""Holds changes back while a cycle runs, so that the cycle can pause at any point."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from regang_controller.scheduler.pausable import Pausable

log = logging.getLogger(__name__)

# The webhooks share this event loop, and need several of its turns for each call.
_SLICE = 0.001


class EventQueue:
    """Queues handler calls for the scheduler's loop, and paces that loop's work."""

    def __init__(self) -> None:
        self._queue: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._woken = asyncio.Event()
        self._slice_ends = 0.0
        self.wake = self._woken.set
        self.posted = 0
        self.absorbed = 0

    def __bool__(self) -> bool:
        return bool(self._queue)

    def post(self, apply: Callable[..., None], *arguments: Any) -> None:
        self._queue.append((apply, arguments))
        self.posted += 1
        self._woken.set()

    def post_later(
        self, seconds: float, apply: Callable[..., None], *arguments: Any
    ) -> asyncio.TimerHandle:
        # A little late, since a timer may fire before the wall clock agrees that it is time.
        return asyncio.get_running_loop().call_later(
            max(seconds, 0) + 0.005, self.post, apply, *arguments
        )

    def absorb(self) -> Pausable[None]:
        """Calls the handlers that have been posted so far."""
        for _ in range(len(self._queue)):
            apply, arguments = self._queue.popleft()
            self.absorbed += 1
            try:
                apply(*arguments)
            except Exception:
                log.exception("cannot take in a change")
            yield

    async def wait(self) -> None:
        if not self._queue:
            self._woken.clear()
            await self._woken.wait()
            self._slice_ends = time.perf_counter() + _SLICE

    async def paced[T](self, steps: Pausable[T]) -> T:
        """Runs the steps, and hands the event loop back between slices."""
        try:
            while True:
                if time.perf_counter() > self._slice_ends:
                    await asyncio.sleep(0)
                    self._slice_ends = time.perf_counter() + _SLICE
                next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
