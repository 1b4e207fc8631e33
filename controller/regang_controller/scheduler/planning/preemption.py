"""Choosing whom to evict so that a whole gang fits.

Every pod that may go is taken off its node. If the gang then fits, they come back one by one,
dearest first, for as long as it still does. That leaves no needless victim; a bounded search over
the other choices then looks for a cheaper set.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from regang.api.membership import is_required
from regang_controller.scheduler.planning.fit import Fit, slots
from regang_controller.scheduler.planning.occupancy import Resident
from regang_controller.scheduler.planning.placement import place
from regang_controller.scheduler.planning.search import Budget, Outcome
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.trial import Trial
from regang_controller.scheduler.planning.victims import (
    Cost,
    DisruptionBudget,
    Unit,
    cost_of,
    over_budget,
)

_SHORTLIST = 100
_COMPARED_UNITS = 24
_COMPARED_SETS = 2000


@dataclass(frozen=True)
class Eviction:
    moves: list[tuple[Fit, int]]
    """Where the gang will go, for `Trial.redo`."""
    victims: list[Resident]
    leaving: list[Resident]
    """Pods in the way that are going already."""


def preempt(
    trial: Trial,
    unit_of: Callable[[Resident], Unit | None],
    budgets: Mapping[str, Iterable[DisruptionBudget]],
) -> Steps[Eviction | None]:
    """For a gang that does not fit. It leaves the trial and the occupancy as it found them."""
    on_node = yield from _candidates(trial, unit_of, budgets)
    prices = {}
    for row, units in on_node.items():
        prices[row] = _price(trial, row, units)
        yield
    rows = sorted(prices, key=prices.__getitem__)
    shortlist = _SHORTLIST + 2 * trial.demand.needed
    for count in dict.fromkeys([min(shortlist, len(rows)), len(rows)]):
        chooser = _Chooser(trial, {row: on_node[row] for row in rows[:count]})
        if count and (eviction := (yield from chooser.choose())):
            return eviction
    return None


def _candidates(
    trial: Trial,
    unit_of: Callable[[Resident], Unit | None],
    budgets: Mapping[str, Iterable[DisruptionBudget]],
) -> Steps[dict[int, list[Unit]]]:
    occupancy, priority = trial.occupancy, trial.demand.priority
    useful = np.zeros(occupancy.table.size, np.bool_)
    for fit in trial.fits:
        yield from occupancy.prepare_usage([name for name, _ in fit.requests], priority)
        useful |= fit.nodes.allowed & (slots(occupancy, fit.requests, priority) > 0)
    on_node: dict[int, list[Unit]] = {}
    seen: set[Unit] = set()
    for row in np.flatnonzero(useful).tolist():
        found = (unit_of(each) for each in occupancy.on[row] if not each.nominee)
        if units := list(dict.fromkeys(filter(None, found))):
            on_node[row] = units
        for unit in units:
            if unit not in seen and not unit.leaving:
                unit.note_budgets(budgets)
        seen.update(units)
        yield
    return on_node


def _price(trial: Trial, row: int, units: list[Unit]) -> Cost:
    """Roughly what room for one of the gang's largest pods would cost on that node."""
    occupancy = trial.occupancy
    allocatable = occupancy.table.allocatable
    short = {
        name: amount - (int(allocatable[name][row]) if name in allocatable else 0)
        for name, amount in trial.fits[0].requests
    }

    def shift(residents: Iterable[Resident], sign: int) -> None:
        for resident in residents:
            for name, amount in resident.footprint.requests if resident.row == row else ():
                if name in short:
                    short[name] += sign * amount

    shift(occupancy.on[row], 1)
    taken = []
    for unit in sorted(units, key=lambda each: (cost_of([each])[:2], -_yield(trial, each))):
        if max(short.values()) <= 0:
            break
        taken.append(unit)
        shift(unit.residents, -1)
    return cost_of(taken)


def _yield(trial: Trial, unit: Unit) -> float:
    """How much of the gang's main resource each of the unit's pods frees."""
    lead = trial.fits[0].requests[0][0]
    freed = sum(dict(each.footprint.requests).get(lead, 0) for each in unit.residents)
    return freed / len(unit.residents)


class _Chooser:
    def __init__(self, trial: Trial, cheapest_nodes: dict[int, list[Unit]]) -> None:
        self._trial = trial
        self._occupancy = trial.occupancy
        self._budget = Budget()
        self._queries = list(dict.fromkeys(q for fit in trial.fits for q in fit.batch.queries()))
        self._rank: dict[Unit, int] = {}
        self._bias = np.zeros(trial.occupancy.table.size)
        for rank, (row, units) in enumerate(cheapest_nodes.items(), 1):
            self._bias[row] = rank
            for unit in units:
                self._rank.setdefault(unit, rank)
        self._gone: dict[Resident, None] = {}
        self._moves: list[tuple[Fit, int]] = []
        self._asked: dict[int, dict[str, int]] = {}

    def choose(self) -> Steps[Eviction | None]:
        self._trial.bias = self._bias
        eviction = None
        yield from self._remove_only(self._rank)
        if (yield from self._replan()):
            victims = yield from self._reprieve()
            victims = yield from self._improve(victims)
            yield from self._remove_only(victims)
            for unit in victims:
                yield from self._spare_the_rest(unit)
            leaving = [each for unit in victims if unit.leaving for each in unit.residents]
            evicted = [each for unit in victims if not unit.leaving for each in unit.residents]
            eviction = Eviction(
                self._moves, [each for each in evicted if each in self._gone], leaving
            )
        yield from self._remove_only([])
        self._trial.bias = None
        return eviction

    def _reprieve(self) -> Steps[list[Unit]]:
        def worth(unit: Unit) -> tuple[bool, int, int, int, float]:
            freed = _yield(self._trial, unit)
            return not unit.leaving, unit.priority, self._rank[unit], unit.size, -freed

        youngest_first = sorted(self._rank, key=lambda unit: unit.started, reverse=True)
        units = sorted(youngest_first, key=worth)
        over = over_budget(units)
        protected_last = sorted(units, key=lambda each: each in over)
        victims = []
        for unit in reversed(protected_last):
            if not (yield from self._readmit(unit.residents)):
                victims.append(unit)
        return victims

    def _improve(self, best: list[Unit]) -> Steps[list[Unit]]:
        """Tries the sets that cost less than the best, the cheapest first."""
        limit = cost_of(best)
        leaving = [unit for unit in self._rank if unit.leaving]
        units = [unit for unit in self._rank if not unit.leaving and cost_of([unit]) < limit]
        units = units[:_COMPARED_UNITS]
        sets: list[tuple[Cost, tuple[int, ...]]] = [(cost_of([]), ())]
        for _ in range(_COMPARED_SETS):
            if not sets or sets[0][0] >= limit or self._budget.left <= 0:
                break
            _, indexes = heapq.heappop(sets)
            chosen = [units[index] for index in indexes]
            yield from self._remove_only(chosen + leaving)
            if (yield from self._replan()):
                for unit in leaving:
                    if not (yield from self._readmit(unit.residents)):
                        chosen.append(unit)
                return chosen
            for index in range(indexes[-1] + 1 if indexes else 0, len(units)):
                if (cost := cost_of([*chosen, units[index]])) < limit:
                    heapq.heappush(sets, (cost, (*indexes, index)))
        return best

    def _spare_the_rest(self, unit: Unit) -> Steps[None]:
        """A gang that can do without the members in the way keeps its others."""
        if unit.spare:
            kept, lost = [], []
            for resident in sorted(unit.residents, key=lambda each: not is_required(each.pod)):
                if (yield from self._readmit([resident])):
                    kept.append(resident)
                else:
                    lost.append(resident.pod)
            if len(lost) > unit.spare or any(map(is_required, lost)):
                yield from self._remove(kept)

    def _readmit(self, residents: list[Resident]) -> Steps[bool]:
        """Puts them back, unless the gang would then have no place."""
        yield from self._restore(residents)
        occupancy = self._occupancy
        entangled = any(
            each.attachments or any(occupancy.answers(each, query) for query in self._queries)
            for each in residents
        )
        in_the_way = any(
            occupancy.free(name)[row] < amount
            for row in {each.row for each in residents}
            for name, amount in self._asked.get(row, {}).items()
        )
        if not entangled and not in_the_way:
            return True
        if (self._budget.left > 0 or not in_the_way) and (yield from self._replan()):
            return True
        yield from self._remove(residents)
        return False

    def _replan(self) -> Steps[bool]:
        trial = self._trial
        self._budget.spend(trial, 3 * len(trial.fits) + trial.demand.needed // 4)
        if (yield from place(trial, self._budget)) is not Outcome.FITS:
            return False
        self._moves = yield from trial.trim()
        self._asked = {}
        for fit, row in self._moves:
            asked = self._asked.setdefault(row, defaultdict(int))
            for name, amount in fit.requests:
                asked[name] += amount
        return True

    def _remove_only(self, units: Iterable[Unit]) -> Steps[None]:
        wanted = dict.fromkeys(each for unit in units for each in unit.residents)
        yield from self._restore([each for each in self._gone if each not in wanted])
        yield from self._remove([each for each in wanted if each not in self._gone])

    def _remove(self, residents: list[Resident]) -> Steps[None]:
        for resident in residents:
            self._occupancy.remove(resident)
            self._gone[resident] = None
            yield

    def _restore(self, residents: list[Resident]) -> Steps[None]:
        for resident in residents:
            self._occupancy.add(resident)
            del self._gone[resident]
            yield
