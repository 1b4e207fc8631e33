"""The scheduler's main loop: take in what has changed, run one gang's cycle, apply its decision."""

import asyncio
import logging
import time
from collections.abc import Iterable

from regang.api.reservations import read
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.scheduler import metrics
from regang_controller.scheduler.applier import Applier
from regang_controller.scheduler.argo_hooks import ArgoHooks
from regang_controller.scheduler.cache.cache import Changes, SchedulerCache
from regang_controller.scheduler.cache.foreign_pods import ForeignPendingPods
from regang_controller.scheduler.cache.gangs import Gangs
from regang_controller.scheduler.cache.nominator import Nominator
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.cycle import schedule_one
from regang_controller.scheduler.event_handlers import EventHandlers
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.informers import Informers
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.queue.queue import SchedulingQueue
from regang_controller.scheduler.reservation.reservations import Reservations
from regang_controller.scheduler.reservation.retry_room import RetryRoom
from regang_controller.scheduler.view import View
from regang_controller.scheduler.writers.binds import BindTracker
from regang_controller.scheduler.writers.writers import Writers
from regang_controller.services.reservation_bounds import Bounds

log = logging.getLogger(__name__)

_LONG_CYCLE = 0.02
_RETRY_AFTER_FAULT = 30.0


class Scheduler:
    """Connects the scheduler's parts, and runs them for as long as this replica leads."""

    def __init__(
        self,
        leader: LeaderContext,
        cache: SchedulerCache,
        event_queue: EventQueue,
        writers: Writers,
    ) -> None:
        context, settings = leader.context, leader.context.settings
        self._context = context
        self._clock = context.clock
        self._event_queue = event_queue
        self._writers = writers
        nominator, foreign_pods = Nominator(cache), ForeignPendingPods()
        gangs = Gangs(settings.scheduler_names)
        self._queue = SchedulingQueue(gangs, event_queue, self._clock)
        reservations = Reservations(
            cache,
            nominator,
            foreign_pods,
            event_queue,
            writers.placeholders,
            bounds=Bounds.of(settings, context.policies),
            activate=self._queue.activate,
            clock=self._clock,
        )
        self.retries = RetryRoom(reservations, event_queue, writers.placeholders)
        self._view = view = View(
            settings=settings,
            cache=cache,
            gangs=gangs,
            nominator=nominator,
            reservations=reservations,
            foreign_pods=foreign_pods,
            pending_evictions=writers.evictor.pending_evictions,
            awaited_pre_bind=writers.pre_binder.awaited_by,
            nodes_to_avoid=context.failed_nodes.nodes_for,
            hooks=ArgoHooks(nominator, foreign_pods),
        )
        self._binds = BindTracker(
            cache, self._queue, event_queue, writers, self._clock, reservations.on_bound
        )
        self._applier = Applier(view, self._queue, writers, self._binds)
        self.handlers = EventHandlers(view, self._queue, writers, self._applier, self._clock)
        self.informers = Informers(context, cache, event_queue, self.handlers, self._binds)

    @classmethod
    def of(cls, leader: LeaderContext) -> Scheduler:
        """Builds a scheduler with the registered filters and the real writers."""
        cache = SchedulerCache(namespace=leader.context.settings.namespace)
        event_queue = EventQueue()
        writers = Writers.of(leader, cache.filters, event_queue.wake)
        return cls(leader, cache, event_queue, writers)

    def is_binding(self) -> bool:
        """Whether binds are being sent, to which less urgent writes should give way."""
        return self._writers.binder.busy

    def is_binding_to(self, node: str) -> bool:
        """Whether a pod has been placed on the node, and the API does not show it there yet."""
        cache = self._view.cache
        placed = cache.usage.on.get(cache.table.rows.get(node, -1), ())
        return any(not (each.nominee or each.pod.spec.node_name) for each in placed)

    async def run(self) -> None:
        event_queue, status_updater = self._event_queue, self._writers.status_updater
        metrics.WAITING.set_function(lambda: len(status_updater.pending_reports))
        metrics.LONGEST_WAIT.set_function(self._longest_wait)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._writers.run())
                await self.informers.start(tasks)
                # Before any pod is taken in, or the placeholders would count as left over.
                self.restore(self._context.pods.items.values())
                with self.informers.subscribed():
                    while True:
                        if not await event_queue.paced(self.step()):
                            await event_queue.wait()
        finally:
            metrics.WAITING.set_function(lambda: 0)
            metrics.LONGEST_WAIT.set_function(lambda: 0)
            for gang in self._view.gangs.by_key.values():
                self._queue.activate_at(gang, None)
                status_updater.forget(gang)

    def restore(self, pods: Iterable[Pod]) -> None:
        """Takes over the reservations whose placeholders are among these pods."""
        self._view.reservations.restore(read(pods, self._context.settings.namespace))
        self.retries.note_restored()

    def step(self) -> Pausable[bool]:
        """Does one round of the loop. Returns False if nothing is to do until something changes."""
        queue, reservations = self._queue, self._view.reservations
        yield from self._event_queue.absorb()
        if self._view.cache.changes != Changes():
            reservations.on_change()
        yield from queue.activate_helped(self._view.cache)
        if reserving := reservations.has_work(self._clock()):
            try:
                yield from reservations.work(self._clock())
            except Exception:
                log.exception("cannot plan the reservations")
        if self._writers.binder.full:
            return False
        if queue.active:
            yield from self._schedule(queue.active.pop())
        elif queue.flusher:
            if gang := queue.flusher.pop():
                queue.activate(gang)
        elif not reserving:
            self._binds.forget_node_generations()
            return False
        return True

    def _schedule(self, gang: PodGroupInfo) -> Pausable[None]:
        began, now = time.perf_counter(), self._clock()
        try:
            # A gang with binds in flight is activated again, if need be, when they are answered.
            if not gang.binding:
                if gang.active:
                    self._view.reservations.review(gang)
                    self._writers.pre_binder.review(gang, now)
                decision = yield from schedule_one(self._view, gang, now)
                self._applier.apply(gang, decision, now)
        except Exception:
            log.exception("cannot schedule %s", gang.key)
            self._queue.activate_at(gang, self._clock() + _RETRY_AFTER_FAULT)
        took = time.perf_counter() - began
        metrics.CYCLE_SECONDS.observe(took)
        if took > _LONG_CYCLE:
            self._queue.active.charge(gang.key.namespace)

    def _longest_wait(self) -> float:
        now, waiting = self._clock(), list(self._writers.status_updater.pending_reports)
        return now - min((gang.since for gang in waiting), default=now)
