"""Tries out a placement. Its pods sit in `NodeUsage`, so that each counts against the next."""

from collections.abc import Iterator

import numpy as np

from regang_controller.scheduler.cache.node_table import Counts, Mask, Scores
from regang_controller.scheduler.cache.node_usage import NodeUsage, PodInfo
from regang_controller.scheduler.pausable import Pausable, with_cleanup
from regang_controller.scheduler.placement.fit import Fit, slots
from regang_controller.scheduler.placement.pod_sets import Demand

_PICKED_SINGLY = 16


class Simulation:
    """Puts one gang's pods on nodes, and can take them off again."""

    def __init__(self, usage: NodeUsage, demand: Demand) -> None:
        self.usage = usage
        self.demand = demand
        self.fits = [Fit(usage, pod_set) for pod_set in demand.pod_sets]
        self.placed: list[PodInfo] = []
        self.counts = dict.fromkeys(self.fits, 0)
        self.within: Mask | None = None
        """The only nodes to use."""
        self.bias: Scores | None = None
        """Added to each node's cost."""
        self._order: list[Fit] = []

    def rolled_back[T](self, work: Pausable[T]) -> Pausable[T]:
        """Runs the work, and then removes whatever it placed and did not commit."""
        return with_cleanup(work, self.undo)

    def commit(self) -> list[PodInfo]:
        """Ends the simulation, and returns its pods. They keep their room in `NodeUsage`."""
        placed, self.placed = self.placed, []
        return placed

    def prepare(self) -> Pausable[None]:
        """Builds, with pauses, the totals that the filters would otherwise build in one go."""
        for fit in self.fits:
            yield from self.usage.prepare_usage([name for name, _ in fit.requests], None)
            if not fit.pod_set.independent or fit.pod_set.repelled_by:
                for query in fit.pod_set.queries():
                    yield from self.usage.prepare_tally(query)
            yield

    def left(self, fit: Fit) -> int:
        return len(fit.pod_set.pods) - self.counts[fit]

    @property
    def enough(self) -> bool:
        """Whether the gang has its minimum, and all of its required pods."""
        return len(self.placed) >= self.demand.needed and not any(
            fit.pod_set.required and self.left(fit) for fit in self.fits
        )

    def put(self, fit: Fit, row: int) -> None:
        pod_set = fit.pod_set
        pod_info = PodInfo(pod_set.pods[self.counts[fit]], row, pod_set.signature.footprint)
        if pod_set.constraints:
            for constraint in pod_set.constraints.values():
                held = constraint.reserve(self.usage, pod_info.pod, row)
                pod_info.marks += held.marks
                pod_info.allocations += held.allocations
                pod_info.devices += held.devices
        self.usage.add(pod_info)
        self.placed.append(pod_info)
        self.counts[fit] += 1
        self._order.append(fit)

    def take_back(self) -> tuple[Fit, int]:
        pod_info, fit = self.placed.pop(), self._order.pop()
        self.usage.remove(pod_info)
        self.counts[fit] -= 1
        return fit, pod_info.row

    def undo(self) -> Pausable[list[tuple[Fit, int]]]:
        """Removes every placed pod, and returns the moves that `redo` takes."""
        moves = []
        while self.placed:
            moves.append(self.take_back())
            yield
        return moves[::-1]

    def trim(self) -> Pausable[list[tuple[Fit, int]]]:
        """As `undo`, but leaves out the last moves if the gang has its minimum without them."""
        while len(self.placed) > self.demand.needed and not self._order[-1].pod_set.required:
            self.take_back()
        return (yield from self.undo())

    def redo(self, moves: list[tuple[Fit, int]]) -> Pausable[None]:
        for move in moves:
            self.put(*move)
            yield

    def redo_without(self, gone: list[PodInfo], moves: list[tuple[Fit, int]]) -> Pausable[None]:
        """As `redo`, but the pods can have the very devices of those that will be gone."""
        holders = [each for each in gone if each.devices]

        def put_back() -> Pausable[None]:
            for each in holders:
                self.usage.add(each)
                yield

        for each in holders:
            self.usage.remove(each)
        return with_cleanup(self.redo(moves), put_back)

    def costs(self, fit: Fit, room: Counts | None = None) -> Scores:
        """Returns each node's cost for the next pod, which is infinite where it cannot go."""
        cost = fit.cost()
        if self.bias is not None:
            cost += self.bias
        return np.where(fit.feasible(self.within, room), cost, np.inf)

    def fill(self) -> Pausable[None]:
        """Gives each pod in turn its best node, and leaves out those that have none."""
        while True:
            before = len(self.placed)
            for fit in self.fits:
                yield from (
                    self._fill_independent(fit)
                    if fit.pod_set.independent
                    else self._fill_singly(fit)
                )
            # One member may be what another's affinity or spread was waiting for.
            if len(self.fits) == 1 or len(self.placed) == before or not self.order_matters:
                return

    @property
    def order_matters(self) -> bool:
        """Whether placing one member can open a node to another."""
        return any(
            pod_set.signature.pod_affinity or pod_set.signature.spreads
            for pod_set in self.demand.pod_sets
        )

    def _fill_singly(self, fit: Fit) -> Pausable[None]:
        room = slots(self.usage, fit.requests)
        while self.left(fit):
            row = next(cheapest_first(self.costs(fit, room)), None)
            if row is None:
                return
            self.put(fit, row)
            room[row] -= 1
            yield

    def _fill_independent(self, fit: Fit) -> Pausable[None]:
        if not (left := self.left(fit)):
            return
        rows = cheapest_first(self.costs(fit))
        free = [(self.usage.free(name), amount) for name, amount in fit.requests if left > 1]
        for row in rows:
            for _ in range(min([left, *(room[row] // amount for room, amount in free)])):
                self.put(fit, row)
                left -= 1
                yield
            if not left:
                return
        yield


def cheapest_first(costs: Scores) -> Iterator[int]:
    """Yields the rows of finite cost, cheapest first. It overwrites the array."""
    for _ in range(min(_PICKED_SINGLY, len(costs))):
        row = int(costs.argmin())
        if costs[row] == np.inf:
            return
        costs[row] = np.inf
        yield row
    rest = np.flatnonzero(costs < np.inf)
    yield from rest[costs[rest].argsort(kind="stable")].tolist()
