"""The scheduling queue, which decides when each gang gets a cycle."""

from collections.abc import Callable

from regang_controller.scheduler.cache.cache import Changes, SchedulerCache
from regang_controller.scheduler.cache.gangs import Gangs
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.queue.active import ActiveQueue
from regang_controller.scheduler.queue.flush import Flusher
from regang_controller.scheduler.queue.unschedulable import UnschedulableGangs

_NO_CHANGES = Changes()


class SchedulingQueue:
    """Moves a waiting gang to the active queue at a set time, or after a change that may help."""

    def __init__(self, gangs: Gangs, event_queue: EventQueue, clock: Callable[[], float]) -> None:
        self._gangs = gangs
        self._event_queue = event_queue
        self._clock = clock
        self.active = ActiveQueue()
        self.unschedulable = UnschedulableGangs()
        self.flusher = Flusher(event_queue, self.unschedulable)
        self.steered_retries: dict[PodGroupInfo, None] = {}
        """Retries that did not fit. They are tried again when another scheduler's pod waits."""

    def activate(self, gang: PodGroupInfo) -> None:
        """Queues the gang for a cycle, unless it no longer exists."""
        if self._gangs.by_key.get(gang.key) is gang:
            self.unschedulable.discard(gang)
            self.active.add(gang)

    def activate_at(self, gang: PodGroupInfo, when: float | None) -> None:
        """Sets the gang's one timer, or with None cancels it."""
        if gang.timer:
            gang.timer.cancel()
            gang.timer = None
        if when is not None:
            gang.timer = self._event_queue.post_later(when - self._clock(), self.activate, gang)

    def activate_helped(self, cache: SchedulerCache) -> Pausable[None]:
        """Activates the gangs that may fit after the cache's latest changes."""
        changes = cache.changes
        if changes == _NO_CHANGES:
            return
        cache.changes = Changes()
        if self.unschedulable.gangs:
            for gang in (yield from self.unschedulable.helped_by(changes, cache)):
                self.activate(gang)
                yield
            self.flusher.note_change()

    def forget(self, gang: PodGroupInfo) -> None:
        """Stops the gang from waiting for a time or for a change."""
        self.activate_at(gang, None)
        self.unschedulable.discard(gang)
        self.steered_retries.pop(gang, None)
