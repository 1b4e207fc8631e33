"""Bounds how often we delete a pod for Argo to recreate, in case that never helps."""

from collections.abc import Hashable

from cachetools import FIFOCache

_REMEMBERED = 10_000


class RecreationLimiter:
    """Counts the pods that we have deleted for each subject, up to a limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._spent: FIFOCache[Hashable, set[str]] = FIFOCache(_REMEMBERED)

    def allows(self, subject: Hashable) -> bool:
        return len(self._spent.get(subject, ())) < self._limit

    def spend(self, subject: Hashable, pod_uid: str) -> None:
        """Counts a deletion once for each uid, since a stale cache has us repeat it."""
        self._spent.setdefault(subject, set()).add(pod_uid)
