"""The complete search, for when placing each pod on its best node leads nowhere.

It is depth first. Nodes that no filter can tell apart are tried once, a state that has failed
is never entered again, and `bounds` cuts off most others. A budget of work, not a clock, ends it,
so the same cluster always gets the same answer.
"""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regang_controller.scheduler.cache.node_table import Scores
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement import bounds
from regang_controller.scheduler.placement.fit import Fit
from regang_controller.scheduler.placement.simulation import Simulation

_WORD = 2**64


class Outcome(Enum):
    """How an attempt to place a gang ended."""

    FITS = auto()
    NO_ROOM = auto()
    GAVE_UP = auto()


@dataclass
class Budget:
    """Limits a search's work. One unit is about one pod set's checks on a small cluster."""

    left: float = 20_000

    def spend(self, simulation: Simulation, pod_sets: int) -> bool:
        self.left -= pod_sets * (1 + simulation.usage.table.size / 500)
        return self.left > 0


def search(simulation: Simulation, budget: Budget) -> Pausable[Outcome]:
    """Tries every arrangement. The simulation starts empty, and ends so unless the gang fits."""
    if (yield from bounds.hopeless(simulation, simulation.fits)):
        return Outcome.NO_ROOM
    if budget.left <= 0:
        return Outcome.GAVE_UP
    hashes = _NodeHashes(simulation)
    yield from hashes.prepare()
    seen: set[tuple[int, ...]] = set()
    stack = [_moves(simulation, hashes, 0)]
    while stack:
        yield
        if (move := next(stack[-1], None)) is None:
            stack.pop()
            if stack:
                hashes.shift(*simulation.take_back(), -1)
            continue
        fit, row, first = move
        hashes.shift(fit, row, 1)
        simulation.put(fit, row)
        if simulation.enough:
            return Outcome.FITS
        state = (hashes.whole, first, *simulation.counts.values())
        open_fits = (
            [] if state in seen else [f for f in simulation.fits[first:] if simulation.left(f)]
        )
        seen.add(state)
        if not budget.spend(simulation, 1 + len(open_fits)):
            yield from simulation.undo()
            return Outcome.GAVE_UP
        if not open_fits or (yield from bounds.hopeless(simulation, open_fits)):
            hashes.shift(*simulation.take_back(), -1)
        else:
            stack.append(_moves(simulation, hashes, first))
    return Outcome.NO_ROOM


def _moves(
    simulation: Simulation, hashes: _NodeHashes, first: int
) -> Iterator[tuple[Fit, int, int]]:
    """Each way to place one more pod, with the first pod set that is still open after it."""
    any_order = simulation.order_matters
    for index in range(first, len(simulation.fits)):
        fit = simulation.fits[index]
        if not simulation.left(fit):
            continue
        for row in _distinct_nodes(simulation, hashes, fit):
            yield fit, row, 0 if any_order else index
        if fit.pod_set.required and not any_order:
            return


def _distinct_nodes(simulation: Simulation, hashes: _NodeHashes, fit: Fit) -> Iterator[int]:
    costs = None
    row = _cheapest(simulation.costs(fit))
    while row is not None:
        yield row
        # Only now is an array kept: most levels of a deep search never come back for a second.
        costs = simulation.costs(fit) if costs is None else costs
        costs[hashes.nodes == hashes.nodes[row]] = np.inf
        row = _cheapest(costs)


def _cheapest(costs: Scores) -> int | None:
    row = int(costs.argmin())
    return None if costs[row] == np.inf else row


class _NodeHashes:
    """A 64-bit hash of all that the filters can see of each node, and one of the whole cluster."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self.nodes = np.zeros(simulation.usage.table.size, np.uint64)
        self.whole = 0
        self._effect: dict[Fit, int] = {}

    def prepare(self) -> Pausable[None]:
        simulation = self._simulation
        for name in {name for fit in simulation.fits for name, _ in fit.requests}:
            self._mix(name, simulation.usage.free(name))
        for index, fit in enumerate(simulation.fits):
            effect = -sum(_salt(name) * amount for name, amount in fit.requests)
            pod_set = fit.pod_set
            if (
                not pod_set.independent
                or pod_set.repelled_by
                or pod_set.constraints
                or simulation.order_matters
            ):
                effect += _salt(index)
            self._effect[fit] = effect
            for place, column in enumerate(self._visible(fit)):
                self._mix((index, place), column)
            yield

    def shift(self, fit: Fit, row: int, sign: int) -> None:
        before = int(self.nodes[row])
        self.nodes[row] = after = (before + sign * self._effect[fit]) % _WORD
        self.whole = (self.whole + _scrambled(after) - _scrambled(before)) % _WORD

    def _visible(self, fit: Fit) -> Iterator[NDArray[Any]]:
        usage, pod_set = self._simulation.usage, fit.pod_set
        table, signature = usage.table, pod_set.signature
        yield from (fit.possible(self._simulation.within), fit.nodes.selected, fit.nodes.tolerated)
        yield from map(usage.tally, pod_set.queries())
        terms = (*signature.footprint.anti_affinity, *signature.pod_affinity, *pod_set.repelled_by)
        keys = [term.topology_key for term in terms]
        for key in keys + [rule.constraint.topology_key for rule in signature.spreads]:
            codes = table.label(key).codes
            # A node that is a domain by itself is like any other such node.
            yield np.where((np.bincount(codes)[codes] == 1) & (codes > 0), -1, codes)
        if pod_set.constraints or (signature.spreads and usage.nominees):
            yield np.arange(table.size)

    def _mix(self, what: object, column: NDArray[Any]) -> None:
        self.nodes += column.astype(np.uint64) * np.uint64(_salt(what))


@functools.lru_cache(maxsize=4096)
def _salt(what: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(what).encode(), digest_size=8).digest()) | 1


def _scrambled(value: int) -> int:
    """Not linear, so that a sum of these tells one set of nodes from another."""
    for _ in range(2):
        value = (value ^ value >> 32) * 0xD6E8FEB86659FD93 % _WORD
    return value ^ value >> 32
