"""The scheduling loop: take in what has changed, then give the next gang its turn."""

import asyncio
import logging
import time

from regang_controller.context import LeaderContext
from regang_controller.controllers.podgroup.controller import PodGroupReconciler
from regang_controller.scheduler import metrics
from regang_controller.scheduler.cache.cache import Changes
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.cycle import Cycle
from regang_controller.scheduler.event_handlers import EventHandlers
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.queue.flush import Flusher
from regang_controller.scheduler.state import State

log = logging.getLogger(__name__)

_LONG_TURN = 0.02
_RETRY_AFTER_FAULT = 30.0
_NOTHING = Changes()


async def run(leader: LeaderContext) -> None:
    watches = EventHandlers(leader.context)
    state = State(leader)
    metrics.WAITING.set_function(lambda: len(state.status_updater.pending_reports))
    metrics.LONGEST_WAIT.set_function(lambda: _longest_wait(state))
    try:
        async with asyncio.TaskGroup() as tasks:
            for cache in watches.caches:
                tasks.create_task(cache.run())
            for part in (
                state.binder,
                state.status_updater,
                state.evictor,
                state.fallback,
                state.volume_binder,
            ):
                tasks.create_task(part.run())
            for cache in watches.caches:
                await cache.synced()
            tasks.create_task(
                PodGroupReconciler(leader, watches.groups, lambda: state.binder.busy).run()
            )
            with watches.feeding(state):
                await _Loop(state).run()
    finally:
        metrics.WAITING.set_function(lambda: 0)
        metrics.LONGEST_WAIT.set_function(lambda: 0)
        metrics.RESERVED.set(0)
        for gang in state.gangs.values():
            state.activate_at(gang, None)
            state.status_updater.forget(gang)


def _longest_wait(state: State) -> float:
    now = state.clock()
    return now - min(
        (gang.since for gang in list(state.status_updater.pending_reports)), default=now
    )


class _Loop:
    def __init__(self, state: State) -> None:
        self._state = state
        self._flusher = Flusher(state.event_queue, state.waiting)

    async def run(self) -> None:
        event_queue = self._state.event_queue
        while True:
            if not await event_queue.paced(self._step()):
                await event_queue.wait()

    def _step(self) -> Pausable[bool]:
        """False if there is nothing to do until something changes."""
        state = self._state
        yield from state.event_queue.absorb()
        yield from self._wake_the_helped()
        reserving = state.reservations.wanted(state.clock())
        if reserving and (gang := (yield from state.reservations.grant(state.clock()))):
            state.activate(gang)
        if state.binder.full:
            return False
        if state.active_queue:
            yield from self._turn(state.active_queue.pop())
        elif self._flusher:
            if gang := self._flusher.pop():
                state.activate(gang)
        elif not reserving:
            state.forget_node_generations()
            return False
        return True

    def _turn(self, gang: PodGroupInfo) -> Pausable[None]:
        state, began = self._state, time.perf_counter()
        try:
            yield from Cycle(state, gang).take()
        except Exception:
            log.exception("cannot schedule %s", gang.key)
            state.repair()
            state.activate_at(gang, state.clock() + _RETRY_AFTER_FAULT)
        took = time.perf_counter() - began
        metrics.TURNS.observe(took)
        if took > _LONG_TURN:
            state.active_queue.charge(gang.key.namespace)

    def _wake_the_helped(self) -> Pausable[None]:
        state = self._state
        changes = state.cache.changes
        if changes == _NOTHING:
            return
        state.cache.changes = Changes()
        if state.waiting.gangs:
            for gang in (yield from state.waiting.helped_by(changes, state.cache)):
                state.activate(gang)
                yield
            self._flusher.note_change()
