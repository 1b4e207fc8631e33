"""The scheduling loop: take in what has changed, then give the next gang its turn."""

import asyncio
import logging
import time

from regang_controller.cluster import Term
from regang_controller.scheduler import metrics
from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.pod_groups import PodGroups
from regang_controller.scheduler.refreshing import Refreshing
from regang_controller.scheduler.snapshot import Changes
from regang_controller.scheduler.state import State
from regang_controller.scheduler.turn import Turn
from regang_controller.scheduler.watches import Watches

log = logging.getLogger(__name__)

_LONG_TURN = 0.02
_RETRY_AFTER_FAULT = 30.0
_NOTHING = Changes()


async def run(term: Term) -> None:
    watches = Watches(term.cluster)
    state = State(term)
    metrics.WAITING.set_function(lambda: len(state.reporter.stories))
    metrics.LONGEST_WAIT.set_function(lambda: _longest_wait(state))
    try:
        async with asyncio.TaskGroup() as tasks:
            for cache in watches.caches:
                tasks.create_task(cache.run())
            for part in (
                state.binder,
                state.reporter,
                state.endings,
                state.handing_back,
                state.provisioning,
            ):
                tasks.create_task(part.run())
            for cache in watches.caches:
                await cache.synced()
            tasks.create_task(PodGroups(term, watches.groups, lambda: state.binder.busy).run())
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
        self._refreshing = Refreshing(state.inbox, state.waiting)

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
        reserving = state.reservations.wanted(state.clock())
        if reserving and (gang := (yield from state.reservations.grant(state.clock()))):
            state.wake(gang)
        if state.binder.full:
            return False
        if state.ready:
            yield from self._turn(state.ready.pop())
        elif self._refreshing:
            if gang := self._refreshing.pop():
                state.wake(gang)
        elif not reserving:
            state.forget_disturbances()
            return False
        return True

    def _turn(self, gang: Gang) -> Steps[None]:
        state, began = self._state, time.perf_counter()
        try:
            yield from Turn(state, gang).take()
        except Exception:
            log.exception("cannot schedule %s", gang.key)
            state.repair()
            state.wake_at(gang, state.clock() + _RETRY_AFTER_FAULT)
        took = time.perf_counter() - began
        metrics.TURNS.observe(took)
        if took > _LONG_TURN:
            state.ready.charge(gang.key.namespace)

    def _wake_the_helped(self) -> Steps[None]:
        state = self._state
        changes = state.snapshot.changes
        if changes == _NOTHING:
            return
        state.snapshot.changes = Changes()
        if state.waiting.gangs:
            for gang in (yield from state.waiting.helped_by(changes, state.snapshot)):
                state.wake(gang)
                yield
            self._refreshing.note_change()
