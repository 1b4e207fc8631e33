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

from regang.kube.meta import Meta
from regang.kube.pods import Pod
from regang_controller.scheduler.planning.selection import Selection, Term
from regang_controller.scheduler.planning.shapes import Footprint
from regang_controller.scheduler.planning.steps import Steps, finish
from regang_controller.scheduler.planning.table import Counts, NodeTable, widened

_TALLIES = 512
_BETWEEN_PAUSES = 256


class Attachment(msgspec.Struct, frozen=True):
    """No tuple, since as a mark it must never equal a label."""

    driver: str
    volume: str


class Resident(msgspec.Struct, eq=False, gc=False):
    """A pod that is on a node, on its way there, or (a nominee) only has room kept for it."""

    pod: Pod
    row: int
    footprint: Footprint
    marks: tuple[Hashable, ...] = ()
    """Anything else by which a filter may look for it, such as a claim that it uses."""
    attachments: tuple[Attachment, ...] = ()
    nominee: bool = False


class Among(Enum):
    ALL = auto()
    PLACED = auto()
    STAYING = auto()
    NOMINEES = auto()


class Selected(NamedTuple):
    """The residents that are in all of these selections."""

    selections: tuple[Selection, ...]
    among: Among


class Marked(NamedTuple):
    mark: Hashable


Query = Selected | Marked


class Occupancy:
    def __init__(self, table: NodeTable, namespaces: dict[str, dict[str, str]]) -> None:
        self.table = table
        self.namespaces = namespaces
        self.on: defaultdict[int, dict[Resident, None]] = defaultdict(dict)
        self.priorities: Counter[int] = Counter()
        self.nominees: dict[Resident, None] = {}
        self._attached: defaultdict[Attachment, Counter[int]] = defaultdict(Counter)
        self._size = table.size
        self._attached_by_driver: dict[str, Counts] = {}
        self._used: dict[str, dict[int | None, Counts]] = {}
        self._marked: dict[Hashable, dict[Resident, None]] = {}
        self._repelling: dict[Hashable, dict[Term, None]] = {}
        self._tallies: OrderedDict[Query, Hashable] = OrderedDict()
        self._tallies_by_mark: dict[Hashable, dict[Query, Counts]] = {}

    def add(self, resident: Resident) -> None:
        self.on[resident.row][resident] = None
        marks = _marks_of(resident)
        for mark in marks:
            if (holders := self._marked.get(mark)) is None:
                holders = self._marked[mark] = {}
            holders[resident] = None
        for term in resident.footprint.repels:
            self._repelling.setdefault(_anchor(term), {})[term] = None
        if resident.nominee:
            self.nominees[resident] = None
        self._count(resident, marks, 1)

    def remove(self, resident: Resident) -> None:
        del self.on[resident.row][resident]
        marks = _marks_of(resident)
        for mark in marks:
            _discard(self._marked, mark, resident)
        for term in resident.footprint.repels:
            if term not in self._marked:
                _discard(self._repelling, _anchor(term), term)
        if resident.nominee:
            del self.nominees[resident]
        self._count(resident, marks, -1)

    def reset_to(self, residents: Collection[Resident]) -> None:
        present = set(self.marked(None))
        for resident in present.difference(residents):
            self.remove(resident)
        for resident in residents:
            if resident not in present:
                self.add(resident)

    def attach(self, attachment: Attachment, row: int, change: int) -> None:
        """A volume counts once on a node, however many pods there use it."""
        users = self._attached[attachment]
        before = users[row] > 0
        users[row] += change
        self.attached_count(attachment.driver)[row] += (users[row] > 0) - before
        if not users[row]:
            del users[row]
            if not users:
                del self._attached[attachment]

    def attached_count(self, driver: str) -> Counts:
        self._follow_table()
        if driver not in self._attached_by_driver:
            self._attached_by_driver[driver] = np.zeros(self._size, np.int64)
        return self._attached_by_driver[driver]

    def free(self, resource: str, counting_from: int | None = None) -> Counts:
        """With `counting_from`, only pods of at least that priority count, and no nominees."""
        if (allocatable := self.table.allocatable.get(resource)) is None:
            return np.zeros(self.table.size, np.int64)
        self._follow_table()
        if (used := self._used.get(resource, {}).get(counting_from)) is None:
            finish(self.prepare_usage([resource], counting_from))
            used = self._used[resource][counting_from]
        return allocatable - used

    def prepare_usage(self, resources: Iterable[str], counting_from: int | None) -> Steps[None]:
        self._follow_table()
        for resource in resources:
            if resource not in self.table.allocatable:
                continue
            if counting_from in self._used.get(resource, ()):
                continue
            used = [0] * self._size
            for count, resident in enumerate(self.marked(None), 1):
                if _counts_from(resident, counting_from):
                    used[resident.row] += dict(resident.footprint.requests).get(resource, 0)
                if count % _BETWEEN_PAUSES == 0:
                    yield
            self._used.setdefault(resource, {})[counting_from] = np.array(used).astype(np.int64)

    def marked(self, mark: Hashable) -> Collection[Resident]:
        """Every resident has the mark None."""
        return self._marked.get(mark, ())

    def tally(self, query: Query) -> Counts:
        """How many such residents each node has."""
        self._follow_table()
        if query not in self._tallies:
            finish(self.prepare_tally(query))
        self._tallies.move_to_end(query)
        return self._tallies_by_mark[self._tallies[query]][query]

    def prepare_tally(self, query: Query) -> Steps[None]:
        self._follow_table()
        if query in self._tallies:
            return
        counts = np.zeros(self._size, np.int64)
        mark = self._rarest_mark(query)
        for resident in (yield from self.find(query)):
            counts[resident.row] += 1
        if len(self._tallies) >= _TALLIES:
            oldest, its_mark = self._tallies.popitem(last=False)
            _discard(self._tallies_by_mark, its_mark, oldest)
        self._tallies[query] = mark
        self._tallies_by_mark.setdefault(mark, {})[query] = counts

    def find(self, query: Query) -> Steps[list[Resident]]:
        found = []
        for count, resident in enumerate(self.marked(self._rarest_mark(query)), 1):
            if self.answers(resident, query):
                found.append(resident)
            if count % _BETWEEN_PAUSES == 0:
                yield
        return found

    def answers(self, resident: Resident, query: Query) -> bool:
        if isinstance(query, Marked):
            return resident in self.marked(query.mark) or query.mark in _marks_of(resident)
        meta, among = resident.pod.metadata, query.among
        if among is not Among.ALL and resident.nominee != (among is Among.NOMINEES):
            return False
        if among is Among.STAYING and meta.deletion_timestamp:
            return False
        return all(each.matches(meta, self.namespaces) for each in query.selections)

    def forget_tallies(self) -> None:
        """For when a namespace's labels change, and with them what a selection holds."""
        self._tallies.clear()
        self._tallies_by_mark.clear()

    def repelling(self, pod: Meta) -> tuple[Term, ...]:
        """The residents' anti-affinity terms that select this pod."""
        if not self._repelling:
            return ()
        return tuple(
            term
            for mark in (None, *pod.labels.items())
            for term in self._repelling.get(mark, ())
            if term.selection.matches(pod, self.namespaces)
        )

    def _rarest_mark(self, query: Query) -> Hashable:
        if isinstance(query, Marked):
            return query.mark
        labels = [label for selection in query.selections for label in selection.labels()]
        return min(labels, key=lambda label: len(self.marked(label)), default=None)

    def _count(self, resident: Resident, marks: Collection[Hashable], change: int) -> None:
        self._follow_table()
        row, priority = resident.row, resident.pod.spec.priority
        if not resident.nominee:
            self.priorities[priority] += change
            if not self.priorities[priority]:
                del self.priorities[priority]
        for resource, amount in resident.footprint.requests:
            if columns := self._used.get(resource):
                for counting_from, used in columns.items():
                    if counting_from is None or _counts_from(resident, counting_from):
                        used[row] += change * amount
        for attachment in resident.attachments:
            self.attach(attachment, row, change)
        if self._tallies:
            for mark in marks:
                for query, counts in self._tallies_by_mark.get(mark, {}).items():
                    if self.answers(resident, query):
                        counts[row] += change

    def _follow_table(self) -> None:
        if self._size != self.table.size:
            self._size = self.table.size
            totals: list[dict] = [self._attached_by_driver, *self._used.values()]  # type: ignore[type-arg]
            for columns in (*totals, *self._tallies_by_mark.values()):
                columns.update({key: widened(each, self._size) for key, each in columns.items()})


def _marks_of(resident: Resident) -> Collection[Hashable]:
    footprint = resident.footprint
    marks: list[Hashable] = [None, *resident.pod.metadata.labels.items()]
    if not (footprint.ports or footprint.repels or resident.marks):
        return marks
    ports = [mark for port in footprint.ports for mark in (port, port[:2])]
    return {*marks, *ports, *footprint.repels, *resident.marks, *resident.attachments}


def _counts_from(resident: Resident, priority: int | None) -> bool:
    return priority is None or (not resident.nominee and resident.pod.spec.priority >= priority)


def _anchor(term: Term) -> Hashable:
    return next(reversed(term.selection.labels()), None)


def _discard(index: dict[Hashable, dict], key: Hashable, member: object) -> None:  # type: ignore[type-arg]
    members = index[key]
    del members[member]
    if not members:
        del index[key]
