"""The nodes as columns, so that one NumPy operation asks a question of all of them."""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regang.kube.nodes import Node
from regang.kube.requests import LARGEST, amounts
from regang.kube.selectors import Requirement

Mask = NDArray[np.bool_]
Counts = NDArray[np.int64]
Scores = NDArray[np.floating[Any]]

_DERIVED = 512
_DELEGATED = 2**31


class Taint(NamedTuple):
    """A node's taint, in a form that can be hashed."""

    key: str
    value: str
    effect: str


class NodeInfo(NamedTuple):
    """All that we read of a node. A heartbeat changes none of it."""

    labels: dict[str, str]
    taints: tuple[Taint, ...]
    cordoned: bool
    health_tier: int
    allocatable: dict[str, Any]

    @classmethod
    def of(cls, node: Node, health_tier: int) -> NodeInfo:
        spec = node.spec
        taints = tuple(Taint(each.key, each.value, each.effect) for each in spec.taints)
        labels = node.metadata.labels
        return cls(labels, taints, spec.unschedulable, health_tier, node.status.allocatable)


_ABSENT = NodeInfo({}, (), False, 0, {})


@dataclass(frozen=True)
class Column:
    """Each node's value as a small number. Nodes with one value form a domain; 0 is "none"."""

    codes: Counts
    code_of: dict[Any, int]

    @classmethod
    def of(cls, values: Iterable[Hashable]) -> Column:
        code_of: dict[Any, int] = {None: 0}
        codes = [code_of.setdefault(value, len(code_of)) for value in values]
        return cls(np.array(codes, np.int64), code_of)

    def where(self, test: Callable[[Any], bool]) -> Mask:
        return np.fromiter(map(test, self.code_of), np.bool_, len(self.code_of))[self.codes]

    def meeting(self, requirement: Requirement) -> Mask:
        if requirement.operator in ("Gt", "Lt"):
            return self.where(requirement.admits)
        # Every value that it does not name gets the same answer; no label's value has a space.
        admitted: Mask = np.full(len(self.code_of), requirement.admits(" "))
        for value in (None, *requirement.values):
            if value in self.code_of:
                admitted[self.code_of[value]] = requirement.admits(value)
        return admitted.take(self.codes)

    def totals(self, per_node: NDArray[Any]) -> NDArray[Any]:
        """Sums by domain. Nodes without the label share nothing."""
        totals = np.bincount(self.codes, per_node, len(self.code_of))
        totals[0] = 0
        return totals

    def around(self, per_node: Counts) -> NDArray[Any]:
        """For each node, the sum over its domain."""
        if self._one_node_each:
            return np.where(self.labelled, per_node, 0)
        return np.asarray(self.totals(per_node)[self.codes])

    @functools.cached_property
    def labelled(self) -> Mask:
        return self.codes > 0

    @functools.cached_property
    def _one_node_each(self) -> bool:
        return int(self.labelled.sum()) == len(self.code_of) - 1


class NodeTable:
    """Gives each node a row, and keeps each property of the nodes as an array."""

    def __init__(self) -> None:
        self.size = 0
        """The length of every column, spare rows included."""
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.node_info: list[NodeInfo] = []
        self.present: Mask = np.zeros(0, np.bool_)
        self.cordoned: Mask = np.zeros(0, np.bool_)
        self.health_tier: Counts = np.zeros(0, np.int64)
        self.allocatable: dict[str, Counts] = {}
        self.changes: Counts = np.zeros(0, np.int64)
        """Goes up whenever the node, or anything that a filter knows about it, changes."""
        self._delegated: frozenset[str] = frozenset()
        self._spare: list[int] = []
        self._columns: dict[Hashable, Column] = {}
        self._derived: dict[Hashable, Any] = {}

    def row(self, name: str) -> int:
        """Returns the node's row, adding one if a pod names a node that we do not have."""
        if (row := self.rows.get(name)) is None:
            if not self._spare:
                self._grow()
            row = self.rows[name] = self._spare.pop()
            self.names[row] = name
        return row

    def release(self, row: int) -> None:
        """Frees the row of an absent node for reuse. Nothing may be on it."""
        del self.rows[self.names[row]]
        self.names[row] = ""
        self._spare.append(row)

    def put(self, name: str, node_info: NodeInfo | None) -> None:
        row = self.row(name)
        old, new = self.node_info[row], node_info or _ABSENT
        room = amounts(new.allocatable)
        self.node_info[row] = new
        self.present[row] = node_info is not None
        self.cordoned[row] = new.cordoned
        self.health_tier[row] = new.health_tier
        for resource in old.allocatable.keys() | room.keys():
            if resource not in self.allocatable:
                self.allocatable[resource] = np.zeros(self.size, np.int64)
            self.allocatable[resource][row] = min(room[resource], LARGEST - 1)
        for resource in self._delegated:
            self.allocatable[resource][row] = min(room[resource], LARGEST - 1) or _DELEGATED
        self.changes[row] += 1
        self._derived.clear()
        if old.labels != new.labels or old is _ABSENT or new is _ABSENT:
            self._columns.clear()
        elif old.taints != new.taints:
            self._columns.pop(Taint, None)

    def touch(self, name: str) -> None:
        """Notes a change to something of a node's that the table does not hold."""
        if (row := self.rows.get(name)) is not None:
            self.changes[row] += 1

    def delegate(self, resources: frozenset[str]) -> None:
        """Leaves these resources to a filter on the nodes that advertise none, as if plentiful."""
        for resource in resources - self._delegated:
            column = self.allocatable.setdefault(resource, np.zeros(self.size, np.int64))
            column[column == 0] = _DELEGATED
        for resource in self._delegated - resources:
            self.allocatable[resource][self.is_delegated(resource)] = 0
        self._delegated = resources
        self._derived.clear()

    def is_delegated(self, resource: str) -> Mask:
        """Returns the nodes on which a filter accounts for a resource that was delegated."""
        delegated: Mask = self.allocatable[resource] == _DELEGATED
        return delegated

    def label(self, key: str) -> Column:
        return self._column(key, (node_info.labels.get(key) for node_info in self.node_info))

    def name_column(self) -> Column:
        pairs = zip(self.names, self.node_info, strict=True)
        return self._column(
            Node, (None if node_info is _ABSENT else name for name, node_info in pairs)
        )

    def taint_sets(self) -> Column:
        return self._column(Taint, (node_info.taints or None for node_info in self.node_info))

    def largest(self, resource: str) -> int:
        """The most that any node has."""
        column = self.allocatable.get(resource)
        return 0 if column is None else self.derived(resource, lambda: int(column.max()))

    def derived[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers anything that depends on the nodes alone, until one of them changes."""
        return _remembered(self._derived, key, compute)

    def _column(self, key: Hashable, values: Iterable[Hashable]) -> Column:
        return _remembered(self._columns, key, lambda: Column.of(values))

    def _grow(self) -> None:
        extra = self.size // 8 + 4
        self._spare += reversed(range(self.size, self.size + extra))
        self.size += extra
        self.names += [""] * extra
        self.node_info += [_ABSENT] * extra
        self.present = widened(self.present, self.size)
        self.cordoned = widened(self.cordoned, self.size)
        self.health_tier = widened(self.health_tier, self.size)
        self.changes = widened(self.changes, self.size)
        self.allocatable = {k: widened(v, self.size) for k, v in self.allocatable.items()}
        self._columns.clear()
        self._derived.clear()


def widened(column: NDArray[Any], size: int) -> NDArray[Any]:
    """Returns the column, padded with zeros to that size."""
    return np.concatenate([column, np.zeros(size - len(column), column.dtype)])


def _remembered[T](known: dict[Hashable, Any], key: Hashable, compute: Callable[[], T]) -> T:
    found: T | None = known.get(key)
    if found is None:
        found = compute()
        if len(known) >= _DERIVED:
            del known[next(iter(known))]
        known[key] = found
    return found
