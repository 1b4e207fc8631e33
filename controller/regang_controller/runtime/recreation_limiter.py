"""Bounds how often we delete a pod for Argo to recreate, in case that never helps."""

from collections.abc import Hashable

from cachetools import FIFOCache

_REMEMBERED = 10_000


class RecreationLimiter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._spent: FIFOCache[Hashable, set[str]] = FIFOCache(_REMEMBERED)

    def allows(self, subject: Hashable) -> bool:
        return len(self._spent.get(subject, ())) < self._limit

    def spend(self, subject: Hashable, pod_uid: str) -> None:
        """By uid, since a lagging cache has us delete one pod several times."""
        self._spent.setdefault(subject, set()).add(pod_uid)
