"""The order in which gangs get a scheduling cycle."""

import heapq
import itertools
from collections import Counter

from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo

_CYCLES_IN_A_ROW = 16
_FUTILE_CYCLES = 256

_Entry = tuple[tuple[int, bool], float, int, int, PodGroupInfo]


class ActiveQueue:
    """Orders the gangs by priority, then half-bound gangs first, then by age.

    Among equals, a namespace that has had many cycles since the queue was last empty lets the
    others go first, so that no backlog holds up the rest of the cluster. One whose cycles keep
    proving futile goes last, whatever its priority, until it has no more gangs in the queue.
    """

    def __init__(self) -> None:
        self._entries: dict[PodGroupInfo, _Entry] = {}
        self._by_namespace: dict[str, list[_Entry]] = {}
        self._heads: list[tuple[bool, tuple[int, bool], int, float, int, int, str]] = []
        self._cycles: Counter[str] = Counter()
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
            self._push_head(gang.key.namespace)

    def discard(self, gang: PodGroupInfo) -> None:
        self._entries.pop(gang, None)
        if not self._entries:
            self._by_namespace.clear()
            self._heads.clear()
            self._cycles.clear()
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
            self._cycles[namespace] += current
            if waiting:
                self._push_head(namespace)
            else:
                del self._by_namespace[namespace]
                self._futile.pop(namespace, None)
            if current:
                self.discard(gang)
                return gang

    def charge(self, namespace: str) -> None:
        """Counts one slow cycle against the namespace as a run of ordinary ones."""
        if self._entries:
            self._cycles[namespace] += _CYCLES_IN_A_ROW
            self._reorder(namespace)

    def note_futile(self, namespace: str) -> None:
        """Counts a cycle whose gang was not simply waiting for running pods to end."""
        if namespace in self._by_namespace:
            self._futile[namespace] += 1
            if self._futile[namespace] == _FUTILE_CYCLES:
                self._reorder(namespace)

    def _reorder(self, namespace: str) -> None:
        if namespace in self._by_namespace:
            self._heads = [head for head in self._heads if head[-1] != namespace]
            heapq.heapify(self._heads)
            self._push_head(namespace)

    def _push_head(self, namespace: str) -> None:
        rank, since, order, arrival, _ = self._by_namespace[namespace][0]
        rounds = self._cycles[namespace] // _CYCLES_IN_A_ROW
        last = self._futile[namespace] >= _FUTILE_CYCLES
        heapq.heappush(self._heads, (last, rank, rounds, since, order, arrival, namespace))
