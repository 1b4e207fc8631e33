"""Decides when a Gang may try to create its members."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from regang.kube.backoff import exponential
from regang.kube.cache import Cache
from regang.kube.meta import Key
from regang_controller.controllers.gang.create import CreationError
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services.quota.usage import Quota

_LONGEST_PAUSE = 60


@dataclass(frozen=True)
class CreationBackoff:
    """Records why a Gang's creation last failed, and when to try again."""

    obstacle: CreationError
    tries: int
    retry_at: float


class CreationQueue:
    """Lets one Gang at a time in each namespace create pods, so that two never split a quota.

    Namespaces are served in rotation, so one with thousands of gangs delays no other.
    """

    def __init__(self, create: Callable[[Key], Awaitable[None]], quotas: Cache[Quota]) -> None:
        self.queue: WorkQueue[str] = WorkQueue("gang-launches", self._create_next)
        self._create = create
        self._quotas = quotas
        self._waiting: dict[str, dict[Key, None]] = {}
        self._backoffs: dict[str, dict[Key, CreationBackoff]] = {}

    def add(self, key: Key) -> None:
        self._waiting.setdefault(key[0], {})[key] = None
        self.queue.add(key[0])

    def backoff(self, key: Key) -> CreationBackoff | None:
        return self._backoffs.get(key[0], {}).get(key)

    def note_failure(self, key: Key, obstacle: CreationError, now: float) -> None:
        """Records a refused creation, and doubles the pause before the next.

        Our own rollback frees quota, so without a growing pause it would wake us for ever.
        """
        last = self.backoff(key)
        tries = last.tries + 1 if last else 0
        pause = exponential(tries, base=0.25, cap=_LONGEST_PAUSE)
        self._backoffs.setdefault(key[0], {})[key] = CreationBackoff(obstacle, tries, now + pause)

    def has_room(self, key: Key) -> bool:
        """Returns False while the quota that refused the Gang is still too full for it."""
        backoff = self.backoff(key)
        shortfall = backoff.obstacle.shortfall if backoff else None
        return shortfall is None or shortfall.fits(self._quotas.get(key[0], shortfall.quota))

    def may_fit_quota(self, namespace: str) -> list[Key]:
        """Returns the refused gangs that may now have room, longest waiting first."""
        return [key for key in self._backoffs.get(namespace, ()) if self.has_room(key)]

    def forget(self, key: Key) -> None:
        backoffs = self._backoffs.get(key[0], {})
        if backoffs.pop(key, None) and not backoffs:
            del self._backoffs[key[0]]

    async def _create_next(self, namespace: str) -> None:
        line = self._waiting.get(namespace)
        if not line:
            self._waiting.pop(namespace, None)
            return
        key = next(iter(line))
        del line[key]
        self.queue.add(namespace)
        await self._create(key)
