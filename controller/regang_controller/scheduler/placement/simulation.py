"""A placement in the making. Its pods sit in the occupancy, so each counts against the next."""

from collections.abc import Iterator

import numpy as np

from regang_controller.scheduler.cache.node_table import Counts, Mask, Scores
from regang_controller.scheduler.cache.node_usage import NodeUsage, PodInfo
from regang_controller.scheduler.filters.volumes import wait_for_first_consumer
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.fit import Fit, slots
from regang_controller.scheduler.placement.pod_sets import Demand

_PICKED_SINGLY = 16


class Simulation:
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
        return len(self.placed) >= self.demand.needed and not any(
            fit.pod_set.required and self.left(fit) for fit in self.fits
        )

    def put(self, fit: Fit, row: int) -> None:
        pod_set, volumes = fit.pod_set, fit.pod_set.volumes
        marks = volumes.marks
        if volumes.offers:
            for pick in wait_for_first_consumer.picks(self.usage, volumes.offers, row) or ():
                marks += (pick, wait_for_first_consumer.Taken(pick.volume))
        pod = pod_set.pods[self.counts[fit]]
        pod_info = PodInfo(pod, row, pod_set.signature.footprint, marks, volumes.attachments)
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
        """Returns the moves, which `redo` takes."""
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

    def costs(self, fit: Fit, room: Counts | None = None) -> Scores:
        """Infinite where the next pod cannot go."""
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
    """The rows of finite cost. It uses up the array."""
    for _ in range(min(_PICKED_SINGLY, len(costs))):
        row = int(costs.argmin())
        if costs[row] == np.inf:
            return
        costs[row] = np.inf
        yield row
    rest = np.flatnonzero(costs < np.inf)
    yield from rest[costs[rest].argsort(kind="stable")].tolist()
