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

from regang_controller.scheduler.planning import bounds
from regang_controller.scheduler.planning.fit import Fit
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.table import Scores
from regang_controller.scheduler.planning.trial import Trial

_WORD = 2**64


class Outcome(Enum):
    FITS = auto()
    NO_ROOM = auto()
    GAVE_UP = auto()


@dataclass
class Budget:
    """One unit is about one batch's filters on a small cluster."""

    left: float = 20_000

    def spend(self, trial: Trial, batches: int) -> bool:
        self.left -= batches * (1 + trial.occupancy.table.size / 500)
        return self.left > 0


def search(trial: Trial, budget: Budget) -> Steps[Outcome]:
    """Starts from an empty trial, and leaves it empty unless the gang fits."""
    if (yield from bounds.hopeless(trial, trial.fits)):
        return Outcome.NO_ROOM
    if budget.left <= 0:
        return Outcome.GAVE_UP
    likeness = _Likeness(trial)
    yield from likeness.prepare()
    seen: set[tuple[int, ...]] = set()
    stack = [_moves(trial, likeness, 0)]
    while stack:
        yield
        if (move := next(stack[-1], None)) is None:
            stack.pop()
            if stack:
                likeness.shift(*trial.take_back(), -1)
            continue
        fit, row, first = move
        likeness.shift(fit, row, 1)
        trial.put(fit, row)
        if trial.enough:
            return Outcome.FITS
        state = (likeness.whole, first, *trial.counts.values())
        open_fits = [] if state in seen else [f for f in trial.fits[first:] if trial.left(f)]
        seen.add(state)
        if not budget.spend(trial, 1 + len(open_fits)):
            yield from trial.undo()
            return Outcome.GAVE_UP
        if not open_fits or (yield from bounds.hopeless(trial, open_fits)):
            likeness.shift(*trial.take_back(), -1)
        else:
            stack.append(_moves(trial, likeness, first))
    return Outcome.NO_ROOM


def _moves(trial: Trial, likeness: "_Likeness", first: int) -> Iterator[tuple[Fit, int, int]]:
    """Each way to place one more pod, with the first batch that is still open after it."""
    any_order = trial.order_matters
    for index in range(first, len(trial.fits)):
        fit = trial.fits[index]
        if not trial.left(fit):
            continue
        for row in _distinct_nodes(trial, likeness, fit):
            yield fit, row, 0 if any_order else index
        if fit.batch.required and not any_order:
            return


def _distinct_nodes(trial: Trial, likeness: "_Likeness", fit: Fit) -> Iterator[int]:
    costs = None
    row = _cheapest(trial.costs(fit))
    while row is not None:
        yield row
        # Only now is an array kept: most levels of a deep search never come back for a second.
        costs = trial.costs(fit) if costs is None else costs
        costs[likeness.nodes == likeness.nodes[row]] = np.inf
        row = _cheapest(costs)


def _cheapest(costs: Scores) -> int | None:
    row = int(costs.argmin())
    return None if costs[row] == np.inf else row


class _Likeness:
    """A 64-bit hash of all that the filters can see of each node, and one of the whole cluster."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.nodes = np.zeros(trial.occupancy.table.size, np.uint64)
        self.whole = 0
        self._effect: dict[Fit, int] = {}

    def prepare(self) -> Steps[None]:
        trial = self._trial
        for name in {name for fit in trial.fits for name, _ in fit.requests}:
            self._mix(name, trial.occupancy.free(name))
        for index, fit in enumerate(trial.fits):
            effect = -sum(_salt(name) * amount for name, amount in fit.requests)
            batch = fit.batch
            if not batch.aloof or batch.repelled_by or batch.volumes.marks or trial.order_matters:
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
        occupancy, batch = self._trial.occupancy, fit.batch
        table, shape = occupancy.table, batch.shape
        yield from (fit.possible(self._trial.within), fit.nodes.selected, fit.nodes.tolerated)
        yield from map(occupancy.tally, batch.queries())
        terms = (*shape.footprint.repels, *shape.attracts, *batch.repelled_by)
        keys = [term.topology_key for term in terms]
        for key in keys + [rule.constraint.topology_key for rule in shape.spreads]:
            codes = table.label(key).codes
            # A node that is a domain by itself is like any other such node.
            yield np.where((np.bincount(codes)[codes] == 1) & (codes > 0), -1, codes)
        if batch.volumes.marks or (shape.spreads and occupancy.nominees):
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
