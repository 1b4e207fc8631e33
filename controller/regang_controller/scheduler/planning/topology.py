"""Keeping a gang within one domain of a node label, such as a rack."""

from dataclasses import dataclass

import numpy as np

from regang_controller.scheduler.planning import bounds
from regang_controller.scheduler.planning.fit import UNHEALTHY
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.table import Counts, Mask, Scores
from regang_controller.scheduler.planning.trial import Trial


@dataclass(frozen=True)
class Domains:
    codes: Counts
    promising: list[int]
    """Those that may hold the gang, best first."""
    holds: Scores
    """For each domain, at most how many of the pods it can take."""
    open: Mask
    """Members that are already bound leave only their own."""

    def nodes_of(self, domain: int) -> Mask:
        inside: Mask = self.codes == domain
        return inside

    def roomiest(self) -> Mask:
        domain = int(np.where(self.open, self.holds, -1).argmax())
        return self.nodes_of(domain) & bool(self.open[domain])

    def fewest_first(self) -> Scores:
        """A bias that fills the roomiest domains first. It outweighs packing alone."""
        order = np.lexsort((-self.holds, ~self.open))
        return np.argsort(order)[self.codes].astype(np.float64)


def survey(trial: Trial, key: str) -> Steps[Domains]:
    demand, column = trial.demand, trial.occupancy.table.label(key)
    count = len(column.code_of)
    open_ = np.arange(count) > 0
    for domain in set(column.codes[list(demand.anchors)].tolist()):
        open_ &= np.arange(count) == domain
    holds, holds_well = np.zeros(count), np.zeros(count)
    usable = open_.copy()
    for fit in trial.fits:
        per_node, wanted = bounds.room(trial, fit), len(fit.batch.pods)
        totals = column.totals(per_node)
        holds += np.minimum(totals, wanted)
        holds_well += np.minimum(column.totals(per_node * (fit.aversion() < UNHEALTHY)), wanted)
        if fit.batch.required:
            usable &= totals >= wanted
        yield
    lead = trial.fits[0]
    free = np.maximum(trial.occupancy.free(lead.requests[0][0]), 0) * lead.nodes.allowed
    bias = np.zeros(count) if trial.bias is None else column.totals(trial.bias)
    order = np.lexsort((column.totals(free), bias, -holds, -holds_well))
    promising = order[(usable & (holds >= demand.needed))[order]].tolist()
    return Domains(column.codes, promising, holds, open_)
