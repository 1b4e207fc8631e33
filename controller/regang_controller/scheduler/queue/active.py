"""The order in which gangs get their turn."""

import heapq
import itertools
from collections import Counter

from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo

_TURNS_IN_A_ROW = 16
_FUTILE_TURNS = 256

_Entry = tuple[tuple[int, bool], float, int, int, PodGroupInfo]


class ActiveQueue:
    """By priority, then half-bound gangs, then age.

    Among equals, a namespace that has had many turns since the queue was last empty lets the
    others go first, so that no backlog holds up the rest of the cluster. One whose turns keep
    proving futile goes last, whatever its priority, until it has no more gangs in the queue.
    """

    def __init__(self) -> None:
        self._entries: dict[PodGroupInfo, _Entry] = {}
        self._by_namespace: dict[str, list[_Entry]] = {}
        self._heads: list[tuple[bool, tuple[int, bool], int, float, int, int, str]] = []
        self._turns: Counter[str] = Counter()
        self._futile: Counter[str] = Counter()
        self._arrivals = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, gang: PodGroupInfo) -> None:
        rank = -gang.priority, len(gang.active) == gang.unbound and not gang.partially_bound
        if (known := self._entries.get(gang)) and known[0] == rank:
            return
        entry = self._entries[gang] = rank, gang.since, gang.order, next(self._arrivals), gang
        waiting = self._by_namespace.setdefault(gang.key.namespace, [])
        heapq.heappush(waiting, entry)
        if waiting[0] is entry:
            self._announce(gang.key.namespace)

    def discard(self, gang: PodGroupInfo) -> None:
        self._entries.pop(gang, None)
        if not self._entries:
            self._by_namespace.clear()
            self._heads.clear()
            self._turns.clear()
            self._futile.clear()

    def pop(self) -> PodGroupInfo:
        while True:
            *_, arrival, namespace = heapq.heappop(self._heads)
            waiting = self._by_namespace.get(namespace)
            if not waiting or waiting[0][3] != arrival:
                continue
            entry = heapq.heappop(waiting)
            gang = entry[-1]
            current = self._entries.get(gang) is entry
            self._turns[namespace] += current
            if waiting:
                self._announce(namespace)
            else:
                del self._by_namespace[namespace]
                self._futile.pop(namespace, None)
            if current:
                self.discard(gang)
                return gang

    def charge(self, namespace: str) -> None:
        """For a turn that took as long as a row of ordinary ones."""
        if self._entries:
            self._turns[namespace] += _TURNS_IN_A_ROW
            self._reorder(namespace)

    def note_futile(self, namespace: str) -> None:
        """For a turn whose gang was not simply waiting for running pods to end."""
        if namespace in self._by_namespace:
            self._futile[namespace] += 1
            if self._futile[namespace] == _FUTILE_TURNS:
                self._reorder(namespace)

    def _reorder(self, namespace: str) -> None:
        if namespace in self._by_namespace:
            self._heads = [head for head in self._heads if head[-1] != namespace]
            heapq.heapify(self._heads)
            self._announce(namespace)

    def _announce(self, namespace: str) -> None:
        rank, since, order, arrival, _ = self._by_namespace[namespace][0]
        rounds = self._turns[namespace] // _TURNS_IN_A_ROW
        last = self._futile[namespace] >= _FUTILE_TURNS
        heapq.heappush(self._heads, (last, rank, rounds, since, order, arrival, namespace))
