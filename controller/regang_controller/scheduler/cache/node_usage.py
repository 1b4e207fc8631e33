"""The pods on each node, and running totals of whatever a filter has asked about them.

A total is built on first use and then kept current, so a placement costs a few array
operations however many pods the cluster holds.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Hashable, Iterable
from enum import Enum, auto
from typing import NamedTuple

import msgspec
import numpy as np

from regang.kube.dra import DeviceId
from regang.kube.meta import Meta
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import Counts, NodeTable, widened
from regang_controller.scheduler.cache.selection import Selection, Term
from regang_controller.scheduler.cache.signatures import Footprint
from regang_controller.scheduler.pausable import Pausable, finish

_TALLIES = 512
_BETWEEN_PAUSES = 256


class Allocation(msgspec.Struct, frozen=True):
    """One item from a pool that a node has a limited number of. Pods on the node may share it.

    It is a struct and not a tuple, so that as a mark it can never equal a label's key and value.
    """

    pool: str
    name: str


class PodInfo(msgspec.Struct, eq=False, gc=False):
    """A pod that is on a node, on its way there, or (a nominee) only has room kept for it."""

    pod: Pod
    row: int
    footprint: Footprint
    marks: tuple[Hashable, ...] = ()
    """Anything else by which a filter may look for it, such as an object that it uses."""
    allocations: tuple[Allocation, ...] = ()
    nominee: bool = False
    devices: tuple[DeviceId, ...] = ()
    """The devices that it has, or would get, through ResourceClaims."""


class Among(Enum):
    """Says which pods a query counts: all, all but nominees, those not leaving, or nominees."""

    ALL = auto()
    PLACED = auto()
    STAYING = auto()
    NOMINEES = auto()


class Selected(NamedTuple):
    """A query for the pods that are in all of these selections."""

    selections: tuple[Selection, ...]
    among: Among


class Marked(NamedTuple):
    """A query for the pods that have this mark."""

    mark: Hashable


Query = Selected | Marked


class NodeUsage:
    """Holds the pods on each node, and answers how much is free and how many pods match."""

    def __init__(self, table: NodeTable, namespaces: dict[str, dict[str, str]]) -> None:
        self.table = table
        self.namespaces = namespaces
        self.on: defaultdict[int, dict[PodInfo, None]] = defaultdict(dict)
        self.priorities: Counter[int] = Counter()
        self.nominees: dict[PodInfo, None] = {}
        self.devices: Counter[DeviceId] = Counter()
        """How many of the pods hold each device."""
        self._device_changes: Counts = np.zeros(table.size, np.int64)
        self._pinned: Counter[int] = Counter()
        self._users: defaultdict[Allocation, Counter[int]] = defaultdict(Counter)
        self._size = table.size
        self._allocated: dict[str, Counts] = {}
        self._used: dict[str, dict[int | None, Counts]] = {}
        self._marked: dict[Hashable, dict[PodInfo, None]] = {}
        self._repelling: dict[Hashable, dict[Term, None]] = {}
        self._tallies: OrderedDict[Query, Hashable] = OrderedDict()
        self._tallies_by_mark: dict[Hashable, dict[Query, Counts]] = {}

    def add(self, pod_info: PodInfo) -> None:
        self.on[pod_info.row][pod_info] = None
        marks = _marks_of(pod_info)
        for mark in marks:
            if (holders := self._marked.get(mark)) is None:
                holders = self._marked[mark] = {}
            holders[pod_info] = None
        for term in pod_info.footprint.anti_affinity:
            self._repelling.setdefault(_anchor(term), {})[term] = None
        if pod_info.nominee:
            self.nominees[pod_info] = None
        self._count(pod_info, marks, 1)

    def remove(self, pod_info: PodInfo) -> None:
        del self.on[pod_info.row][pod_info]
        marks = _marks_of(pod_info)
        for mark in marks:
            _discard(self._marked, mark, pod_info)
        for term in pod_info.footprint.anti_affinity:
            if term not in self._marked:
                _discard(self._repelling, _anchor(term), term)
        if pod_info.nominee:
            del self.nominees[pod_info]
        self._count(pod_info, marks, -1)

    def pin(self, allocation: Allocation, row: int) -> None:
        """Counts an allocation on a node whether or not a pod there holds it, until `unpin`."""
        self._allocate(allocation, row, 1)
        self._pinned[row] += 1

    def unpin(self, allocation: Allocation, row: int) -> None:
        self._allocate(allocation, row, -1)
        self._pinned[row] -= 1
        self.release_if_unused(row)

    def release_if_unused(self, row: int) -> None:
        """Gives back the row of a node that is gone, once nothing refers to it."""
        if not (self.table.present[row] or self.on[row] or self._pinned[row]):
            self.table.release(row)

    def allocated(self, pool: str) -> Counts:
        """Returns how many distinct items of the pool are in use on each node."""
        self._follow_table()
        if pool not in self._allocated:
            self._allocated[pool] = np.zeros(self._size, np.int64)
        return self._allocated[pool]

    def device_changes(self) -> Counts:
        """Returns how often a pod with devices has come to each node, or left it."""
        self._follow_table()
        return self._device_changes

    def free(self, resource: str, counting_from: int | None = None) -> Counts:
        """Returns each node's free amount.

        `counting_from` ignores nominees and lower priorities.
        """
        if (allocatable := self.table.allocatable.get(resource)) is None:
            return np.zeros(self.table.size, np.int64)
        self._follow_table()
        if (used := self._used.get(resource, {}).get(counting_from)) is None:
            finish(self.prepare_usage([resource], counting_from))
            used = self._used[resource][counting_from]
        return allocatable - used

    def prepare_usage(self, resources: Iterable[str], counting_from: int | None) -> Pausable[None]:
        """Builds, with pauses, the totals that `free` reads."""
        self._follow_table()
        for resource in resources:
            if resource not in self.table.allocatable:
                continue
            if counting_from in self._used.get(resource, ()):
                continue
            used = [0] * self._size
            for count, pod_info in enumerate(self.marked(None), 1):
                if _counts_from(pod_info, counting_from):
                    used[pod_info.row] += dict(pod_info.footprint.requests).get(resource, 0)
                if count % _BETWEEN_PAUSES == 0:
                    yield
            self._used.setdefault(resource, {})[counting_from] = np.array(used).astype(np.int64)

    def marked(self, mark: Hashable) -> Collection[PodInfo]:
        """Returns the pods that have the mark. Every pod has the mark None."""
        return self._marked.get(mark, ())

    def tally(self, query: Query) -> Counts:
        """Returns how many pods on each node match the query."""
        self._follow_table()
        if query not in self._tallies:
            finish(self.prepare_tally(query))
        self._tallies.move_to_end(query)
        return self._tallies_by_mark[self._tallies[query]][query]

    def prepare_tally(self, query: Query) -> Pausable[None]:
        """Builds, with pauses, the counts that `tally` returns."""
        self._follow_table()
        if query in self._tallies:
            return
        counts = np.zeros(self._size, np.int64)
        mark = self._rarest_mark(query)
        for pod_info in (yield from self.find(query)):
            counts[pod_info.row] += 1
        if len(self._tallies) >= _TALLIES:
            oldest, its_mark = self._tallies.popitem(last=False)
            _discard(self._tallies_by_mark, its_mark, oldest)
        self._tallies[query] = mark
        self._tallies_by_mark.setdefault(mark, {})[query] = counts

    def find(self, query: Query) -> Pausable[list[PodInfo]]:
        found = []
        for count, pod_info in enumerate(self.marked(self._rarest_mark(query)), 1):
            if self.answers(pod_info, query):
                found.append(pod_info)
            if count % _BETWEEN_PAUSES == 0:
                yield
        return found

    def answers(self, pod_info: PodInfo, query: Query) -> bool:
        """Whether the pod matches the query."""
        if isinstance(query, Marked):
            return pod_info in self.marked(query.mark) or query.mark in _marks_of(pod_info)
        meta, among = pod_info.pod.metadata, query.among
        if among is not Among.ALL and pod_info.nominee != (among is Among.NOMINEES):
            return False
        if among is Among.STAYING and meta.deletion_timestamp:
            return False
        return all(each.matches(meta, self.namespaces) for each in query.selections)

    def forget_tallies(self) -> None:
        """Drops all tallies, which a change to a namespace's labels makes wrong."""
        self._tallies.clear()
        self._tallies_by_mark.clear()

    def repelling(self, pod: Meta) -> tuple[Term, ...]:
        """Returns the placed pods' anti-affinity terms that select this pod."""
        if not self._repelling:
            return ()
        return tuple(
            term
            for mark in (None, *pod.labels.items())
            for term in self._repelling.get(mark, ())
            if term.selection.matches(pod, self.namespaces)
        )

    def _allocate(self, allocation: Allocation, row: int, change: int) -> None:
        users = self._users[allocation]
        before = users[row] > 0
        users[row] += change
        self.allocated(allocation.pool)[row] += (users[row] > 0) - before
        if not users[row]:
            del users[row]
            if not users:
                del self._users[allocation]

    def _rarest_mark(self, query: Query) -> Hashable:
        if isinstance(query, Marked):
            return query.mark
        labels = [label for selection in query.selections for label in selection.labels()]
        return min(labels, key=lambda label: len(self.marked(label)), default=None)

    def _count(self, pod_info: PodInfo, marks: Collection[Hashable], change: int) -> None:
        self._follow_table()
        row, priority = pod_info.row, pod_info.pod.spec.priority
        if not pod_info.nominee:
            self.priorities[priority] += change
            if not self.priorities[priority]:
                del self.priorities[priority]
        for resource, amount in pod_info.footprint.requests:
            if columns := self._used.get(resource):
                for counting_from, used in columns.items():
                    if counting_from is None or _counts_from(pod_info, counting_from):
                        used[row] += change * amount
        if pod_info.allocations or pod_info.devices:
            self._count_held(pod_info, change)
        if self._tallies:
            for mark in marks:
                for query, counts in self._tallies_by_mark.get(mark, {}).items():
                    if self.answers(pod_info, query):
                        counts[row] += change

    def _count_held(self, pod_info: PodInfo, change: int) -> None:
        for allocation in pod_info.allocations:
            self._allocate(allocation, pod_info.row, change)
        for device in pod_info.devices:
            self._device_changes[pod_info.row] += 1
            self.devices[device] += change
            if not self.devices[device]:
                del self.devices[device]

    def _follow_table(self) -> None:
        if self._size != self.table.size:
            self._size = self.table.size
            self._device_changes = widened(self._device_changes, self._size)
            totals: list[dict] = [self._allocated, *self._used.values()]  # type: ignore[type-arg]
            for columns in (*totals, *self._tallies_by_mark.values()):
                columns.update({key: widened(each, self._size) for key, each in columns.items()})


def _marks_of(pod_info: PodInfo) -> Collection[Hashable]:
    footprint = pod_info.footprint
    marks: list[Hashable] = [None, *pod_info.pod.metadata.labels.items()]
    if not (footprint.ports or footprint.anti_affinity or pod_info.marks):
        return marks
    ports = [mark for port in footprint.ports for mark in (port, port[:2])]
    return {*marks, *ports, *footprint.anti_affinity, *pod_info.marks, *pod_info.allocations}


def _counts_from(pod_info: PodInfo, priority: int | None) -> bool:
    return priority is None or (not pod_info.nominee and pod_info.pod.spec.priority >= priority)


def _anchor(term: Term) -> Hashable:
    return next(reversed(term.selection.labels()), None)


def _discard(index: dict[Hashable, dict], key: Hashable, member: object) -> None:  # type: ignore[type-arg]
    members = index[key]
    del members[member]
    if not members:
        del index[key]
