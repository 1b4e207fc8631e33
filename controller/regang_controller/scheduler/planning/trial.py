"""A placement in the making. Its pods sit in the occupancy, so each counts against the next."""

from collections.abc import Iterator

import numpy as np

from regang_controller.scheduler.planning import late_binding
from regang_controller.scheduler.planning.demand import Demand
from regang_controller.scheduler.planning.fit import Fit, slots
from regang_controller.scheduler.planning.occupancy import Occupancy, Resident
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.table import Counts, Mask, Scores

_PICKED_SINGLY = 16


class Trial:
    def __init__(self, occupancy: Occupancy, demand: Demand) -> None:
        self.occupancy = occupancy
        self.demand = demand
        self.fits = [Fit(occupancy, batch) for batch in demand.batches]
        self.placed: list[Resident] = []
        self.counts = dict.fromkeys(self.fits, 0)
        self.within: Mask | None = None
        """The only nodes to use."""
        self.bias: Scores | None = None
        """Added to each node's cost."""
        self._order: list[Fit] = []

    def prepare(self) -> Steps[None]:
        """Builds, with pauses, the totals that the filters would otherwise build in one go."""
        for fit in self.fits:
            yield from self.occupancy.prepare_usage([name for name, _ in fit.requests], None)
            if not fit.batch.aloof or fit.batch.repelled_by:
                for query in fit.batch.queries():
                    yield from self.occupancy.prepare_tally(query)
            yield

    def left(self, fit: Fit) -> int:
        return len(fit.batch.pods) - self.counts[fit]

    @property
    def enough(self) -> bool:
        return len(self.placed) >= self.demand.needed and not any(
            fit.batch.required and self.left(fit) for fit in self.fits
        )

    def put(self, fit: Fit, row: int) -> None:
        batch, volumes = fit.batch, fit.batch.volumes
        marks = volumes.marks
        if volumes.offers:
            for pick in late_binding.picks(self.occupancy, volumes.offers, row) or ():
                marks += (pick, late_binding.Taken(pick.volume))
        pod = batch.pods[self.counts[fit]]
        resident = Resident(pod, row, batch.shape.footprint, marks, volumes.attachments)
        self.occupancy.add(resident)
        self.placed.append(resident)
        self.counts[fit] += 1
        self._order.append(fit)

    def take_back(self) -> tuple[Fit, int]:
        resident, fit = self.placed.pop(), self._order.pop()
        self.occupancy.remove(resident)
        self.counts[fit] -= 1
        return fit, resident.row

    def undo(self) -> Steps[list[tuple[Fit, int]]]:
        """Returns the moves, which `redo` takes."""
        moves = []
        while self.placed:
            moves.append(self.take_back())
            yield
        return moves[::-1]

    def trim(self) -> Steps[list[tuple[Fit, int]]]:
        """As `undo`, but leaves out the last moves if the gang has its minimum without them."""
        while len(self.placed) > self.demand.needed and not self._order[-1].batch.required:
            self.take_back()
        return (yield from self.undo())

    def redo(self, moves: list[tuple[Fit, int]]) -> Steps[None]:
        for move in moves:
            self.put(*move)
            yield

    def costs(self, fit: Fit, room: Counts | None = None) -> Scores:
        """Infinite where the next pod cannot go."""
        cost = fit.cost()
        if self.bias is not None:
            cost += self.bias
        return np.where(fit.feasible(self.within, room), cost, np.inf)

    def fill(self) -> Steps[None]:
        """Gives each pod in turn its best node, and leaves out those that have none."""
        while True:
            before = len(self.placed)
            for fit in self.fits:
                yield from self._fill_aloof(fit) if fit.batch.aloof else self._fill_singly(fit)
            # One member may be what another's affinity or spread was waiting for.
            if len(self.fits) == 1 or len(self.placed) == before or not self.order_matters:
                return

    @property
    def order_matters(self) -> bool:
        return any(batch.shape.attracts or batch.shape.spreads for batch in self.demand.batches)

    def _fill_singly(self, fit: Fit) -> Steps[None]:
        room = slots(self.occupancy, fit.requests)
        while self.left(fit):
            row = next(cheapest_first(self.costs(fit, room)), None)
            if row is None:
                return
            self.put(fit, row)
            room[row] -= 1
            yield

    def _fill_aloof(self, fit: Fit) -> Steps[None]:
        if not (left := self.left(fit)):
            return
        rows = cheapest_first(self.costs(fit))
        free = [(self.occupancy.free(name), amount) for name, amount in fit.requests if left > 1]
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
