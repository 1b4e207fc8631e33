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

from regang.groups.membership import is_required
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.pausable import Pausable, with_cleanup
from regang_controller.scheduler.placement.fit import Fit, slots
from regang_controller.scheduler.placement.place import place
from regang_controller.scheduler.placement.search import Budget, Outcome
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.preemption.victims import (
    Cost,
    DisruptionBudget,
    VictimGroup,
    cost_of,
    over_budget,
)

_SHORTLIST = 100
_COMPARED_GROUPS = 24
_COMPARED_SETS = 2000


@dataclass(frozen=True)
class Eviction:
    """The pods that must go for a gang to fit, and where it will then be."""

    moves: list[tuple[Fit, int]]
    """Where the gang will go, for `Simulation.redo`."""
    victims: list[PodInfo]
    leaving: list[PodInfo]
    """Pods in the way that are going already."""


def preempt(
    simulation: Simulation,
    group_of: Callable[[PodInfo], VictimGroup | None],
    budgets: Mapping[str, Iterable[DisruptionBudget]],
) -> Pausable[Eviction | None]:
    """Chooses victims for a gang that does not fit. It leaves the simulation as it found it."""
    on_node = yield from _candidates(simulation, group_of, budgets)
    prices = {}
    for row, groups in on_node.items():
        prices[row] = _price(simulation, row, groups)
        yield
    rows = sorted(prices, key=prices.__getitem__)
    shortlist = _SHORTLIST + 2 * simulation.demand.needed
    for count in dict.fromkeys([min(shortlist, len(rows)), len(rows)]):
        chooser = _Chooser(simulation, {row: on_node[row] for row in rows[:count]})
        if count and (eviction := (yield from chooser.choose())):
            return eviction
    return None


def _candidates(
    simulation: Simulation,
    group_of: Callable[[PodInfo], VictimGroup | None],
    budgets: Mapping[str, Iterable[DisruptionBudget]],
) -> Pausable[dict[int, list[VictimGroup]]]:
    usage, priority = simulation.usage, simulation.demand.priority
    useful = np.zeros(usage.table.size, np.bool_)
    for fit in simulation.fits:
        yield from usage.prepare_usage([name for name, _ in fit.requests], priority)
        useful |= fit.nodes.allowed & (slots(usage, fit.requests, priority) > 0)
    on_node: dict[int, list[VictimGroup]] = {}
    seen: set[VictimGroup] = set()
    for row in np.flatnonzero(useful).tolist():
        found = (group_of(each) for each in usage.on[row] if not each.nominee)
        if groups := list(dict.fromkeys(filter(None, found))):
            on_node[row] = groups
        for group in groups:
            if group not in seen and not group.leaving:
                group.note_budgets(budgets)
        seen.update(groups)
        yield
    return on_node


def _price(simulation: Simulation, row: int, groups: list[VictimGroup]) -> Cost:
    """Roughly what room for one of the gang's largest pods would cost on that node."""
    usage = simulation.usage
    allocatable = usage.table.allocatable
    short = {
        name: amount - (int(allocatable[name][row]) if name in allocatable else 0)
        for name, amount in simulation.fits[0].requests
    }

    def shift(pod_infos: Iterable[PodInfo], sign: int) -> None:
        for pod_info in pod_infos:
            for name, amount in pod_info.footprint.requests if pod_info.row == row else ():
                if name in short:
                    short[name] += sign * amount

    shift(usage.on[row], 1)
    taken = []
    for group in sorted(
        groups, key=lambda each: (cost_of([each])[:2], -_freed_per_pod(simulation, each))
    ):
        if max(short.values()) <= 0:
            break
        taken.append(group)
        shift(group.pod_infos, -1)
    return cost_of(taken)


def _freed_per_pod(simulation: Simulation, group: VictimGroup) -> float:
    """How much of the gang's main resource each of the group's pods frees."""
    lead = simulation.fits[0].requests[0][0]
    freed = sum(dict(each.footprint.requests).get(lead, 0) for each in group.pod_infos)
    return freed / len(group.pod_infos)


class _Chooser:
    """Chooses the victims among the pods on a shortlist of nodes."""

    def __init__(
        self, simulation: Simulation, cheapest_nodes: dict[int, list[VictimGroup]]
    ) -> None:
        self._simulation = simulation
        self._usage = simulation.usage
        self._budget = Budget()
        self._queries = list(
            dict.fromkeys(q for fit in simulation.fits for q in fit.pod_set.queries())
        )
        self._rank: dict[VictimGroup, int] = {}
        self._bias = np.zeros(simulation.usage.table.size)
        for rank, (row, groups) in enumerate(cheapest_nodes.items(), 1):
            self._bias[row] = rank
            for group in groups:
                self._rank.setdefault(group, rank)
        self._gone: dict[PodInfo, None] = {}
        self._moves: list[tuple[Fit, int]] = []
        self._asked: dict[int, dict[str, int]] = {}

    def choose(self) -> Pausable[Eviction | None]:
        return with_cleanup(self._choose(), self._roll_back)

    def _roll_back(self) -> Pausable[None]:
        yield from self._simulation.undo()
        yield from self._remove_only([])
        self._simulation.bias = None

    def _choose(self) -> Pausable[Eviction | None]:
        self._simulation.bias = self._bias
        eviction = None
        yield from self._remove_only(self._rank)
        if (yield from self._replan()):
            victims = yield from self._reprieve()
            victims = yield from self._improve(victims)
            yield from self._remove_only(victims)
            for group in victims:
                yield from self._spare_the_rest(group)
            leaving = [each for group in victims if group.leaving for each in group.pod_infos]
            evicted = [each for group in victims if not group.leaving for each in group.pod_infos]
            eviction = Eviction(
                self._moves, [each for each in evicted if each in self._gone], leaving
            )
        return eviction

    def _reprieve(self) -> Pausable[list[VictimGroup]]:
        def worth(group: VictimGroup) -> tuple[bool, int, int, int, float]:
            freed = _freed_per_pod(self._simulation, group)
            return not group.leaving, group.priority, self._rank[group], group.size, -freed

        youngest_first = sorted(self._rank, key=lambda group: group.started, reverse=True)
        groups = sorted(youngest_first, key=worth)
        over = over_budget(groups)
        protected_last = sorted(groups, key=lambda each: each in over)
        victims = []
        for group in reversed(protected_last):
            if not (yield from self._readmit(group.pod_infos)):
                victims.append(group)
        return victims

    def _improve(self, best: list[VictimGroup]) -> Pausable[list[VictimGroup]]:
        """Tries the sets that cost less than the best, the cheapest first."""
        limit = cost_of(best)
        leaving = [group for group in self._rank if group.leaving]
        groups = [group for group in self._rank if not group.leaving and cost_of([group]) < limit]
        groups = groups[:_COMPARED_GROUPS]
        sets: list[tuple[Cost, tuple[int, ...]]] = [(cost_of([]), ())]
        for _ in range(_COMPARED_SETS):
            if not sets or sets[0][0] >= limit or self._budget.left <= 0:
                break
            _, indexes = heapq.heappop(sets)
            chosen = [groups[index] for index in indexes]
            yield from self._remove_only(chosen + leaving)
            if (yield from self._replan()):
                for group in leaving:
                    if not (yield from self._readmit(group.pod_infos)):
                        chosen.append(group)
                return chosen
            for index in range(indexes[-1] + 1 if indexes else 0, len(groups)):
                if (cost := cost_of([*chosen, groups[index]])) < limit:
                    heapq.heappush(sets, (cost, (*indexes, index)))
        return best

    def _spare_the_rest(self, group: VictimGroup) -> Pausable[None]:
        """A gang that can do without the members in the way keeps its others."""
        if group.spare:
            kept, lost = [], []
            for pod_info in sorted(group.pod_infos, key=lambda each: not is_required(each.pod)):
                if (yield from self._readmit([pod_info])):
                    kept.append(pod_info)
                else:
                    lost.append(pod_info.pod)
            if len(lost) > group.spare or any(map(is_required, lost)):
                yield from self._remove(kept)

    def _readmit(self, pod_infos: list[PodInfo]) -> Pausable[bool]:
        """Puts them back, unless the gang would then have no place."""
        yield from self._restore(pod_infos)
        usage = self._usage
        affects_checks = any(
            each.allocations
            or each.devices
            or any(usage.answers(each, query) for query in self._queries)
            for each in pod_infos
        )
        in_the_way = any(
            usage.free(name)[row] < amount
            for row in {each.row for each in pod_infos}
            for name, amount in self._asked.get(row, {}).items()
        )
        if not affects_checks and not in_the_way:
            return True
        if (self._budget.left > 0 or not in_the_way) and (yield from self._replan()):
            return True
        yield from self._remove(pod_infos)
        return False

    def _replan(self) -> Pausable[bool]:
        simulation = self._simulation
        self._budget.spend(simulation, 3 * len(simulation.fits) + simulation.demand.needed // 4)
        if (yield from place(simulation, self._budget)) is not Outcome.FITS:
            return False
        self._moves = yield from simulation.trim()
        self._asked = {}
        for fit, row in self._moves:
            asked = self._asked.setdefault(row, defaultdict(int))
            for name, amount in fit.requests:
                asked[name] += amount
        return True

    def _remove_only(self, groups: Iterable[VictimGroup]) -> Pausable[None]:
        wanted = dict.fromkeys(each for group in groups for each in group.pod_infos)
        yield from self._restore([each for each in self._gone if each not in wanted])
        yield from self._remove([each for each in wanted if each not in self._gone])

    def _remove(self, pod_infos: list[PodInfo]) -> Pausable[None]:
        for pod_info in pod_infos:
            self._usage.remove(pod_info)
            self._gone[pod_info] = None
            yield

    def _restore(self, pod_infos: list[PodInfo]) -> Pausable[None]:
        for pod_info in pod_infos:
            self._usage.add(pod_info)
            del self._gone[pod_info]
            yield
