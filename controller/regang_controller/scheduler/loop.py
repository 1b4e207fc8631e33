"""The scheduling loop: take in what has changed, then give the next gang its turn."""

import asyncio
import logging
import time
from collections import deque

from regang_controller.cluster import Term
from regang_controller.scheduler import metrics
from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.snapshot import Changes
from regang_controller.scheduler.state import State
from regang_controller.scheduler.turn import Turn
from regang_controller.scheduler.watches import Watches

log = logging.getLogger(__name__)

_LONG_TURN = 0.02
_RETRY_AFTER_FAULT = 30.0
_REFRESH_PER_GANG = 0.01
_NOTHING = Changes()


async def run(term: Term) -> None:
    watches = Watches(term.cluster)
    state = State(term)
    metrics.WAITING.set_function(lambda: len(state.reporter.stories))
    metrics.LONGEST_WAIT.set_function(lambda: _longest_wait(state))
    try:
        async with asyncio.TaskGroup() as tasks:
            for part in (
                *watches.caches,
                state.binder,
                state.reporter,
                state.endings,
                state.provisioning,
            ):
                tasks.create_task(part.run())
            for cache in watches.caches:
                await cache.synced()
            with watches.feeding(state):
                await _Loop(state).run()
    finally:
        metrics.WAITING.set_function(lambda: 0)
        metrics.LONGEST_WAIT.set_function(lambda: 0)
        metrics.RESERVED.set(0)
        for gang in state.gangs.values():
            state.wake_at(gang, None)
            state.reporter.forget(gang)


def _longest_wait(state: State) -> float:
    now = state.clock()
    return now - min((gang.since for gang in list(state.reporter.stories)), default=now)


class _Loop:
    def __init__(self, state: State) -> None:
        self._state = state
        self._refresh: asyncio.TimerHandle | None = None
        self._outdated: deque[Gang] = deque()

    async def run(self) -> None:
        inbox = self._state.inbox
        while True:
            if not await inbox.paced(self._step()):
                await inbox.wait()

    def _step(self) -> Steps[bool]:
        """False if there is nothing to do until something changes."""
        state = self._state
        yield from state.inbox.absorb()
        yield from self._wake_the_helped()
        if state.reservations.pending:
            yield from self._reserve()
        if not state.ready and self._outdated and not state.binder.busy:
            if (gang := self._outdated.popleft()) in state.waiting.gangs:
                state.wake(gang)
            else:
                return True
        if state.ready and not state.binder.full:
            yield from self._turn(state.ready.pop())
            return True
        if self._outdated and not self._refresh:
            self._refresh = state.inbox.post_later(1, self._list_outdated)
        return state.reservations.pending and state.clock() >= state.reservations.paused_until

    def _turn(self, gang: Gang) -> Steps[None]:
        began = time.perf_counter()
        try:
            yield from Turn(self._state, gang).take()
        except Exception:
            log.exception("cannot schedule %s", gang.key)
            self._state.repair()
            self._state.wake_at(gang, self._state.clock() + _RETRY_AFTER_FAULT)
        took = time.perf_counter() - began
        metrics.TURNS.observe(took)
        if took > _LONG_TURN:
            self._state.ready.charge(gang.key.namespace)

    def _reserve(self) -> Steps[None]:
        state, now = self._state, self._state.clock()
        if now >= state.reservations.paused_until:
            if gang := (yield from state.reservations.grant(now)):
                state.wake(gang)
        elif not state.ready:
            state.inbox.post_later(state.reservations.paused_until - now, state.inbox.ring)

    def _wake_the_helped(self) -> Steps[None]:
        state = self._state
        changes = state.snapshot.changes
        if changes == _NOTHING:
            return
        state.snapshot.changes = Changes()
        if not state.waiting.gangs:
            return
        for gang in (yield from state.waiting.helped_by(changes, state.snapshot)):
            state.wake(gang)
            yield
        if self._refresh is None and state.waiting.outdated_by(changes):
            # The rest still cannot fit, and are planned again only to keep their messages true.
            delay = 0.5 + _REFRESH_PER_GANG * len(state.waiting.gangs)
            self._refresh = state.inbox.post_later(delay, self._list_outdated)

    def _list_outdated(self) -> None:
        self._refresh = None
        self._outdated = deque(self._state.waiting.gangs)
