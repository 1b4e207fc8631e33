"""Keeping a gang within one domain of a node label, such as a rack."""

from dataclasses import dataclass

import numpy as np

from regang_controller.scheduler.cache.node_table import Counts, Mask, Scores
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement import bounds
from regang_controller.scheduler.placement.fit import UNHEALTHY
from regang_controller.scheduler.placement.simulation import Simulation


@dataclass(frozen=True)
class Domains:
    """The values of one node label, and how much of a gang each could take."""

    codes: Counts
    promising: list[int]
    """Those that may hold the gang, best first."""
    capacity: Scores
    """For each domain, at most how many of the pods it can take."""
    open: Mask
    """Members that are already bound leave only their own."""

    def nodes_of(self, domain: int) -> Mask:
        inside: Mask = self.codes == domain
        return inside

    def roomiest(self) -> Mask:
        domain = int(np.where(self.open, self.capacity, -1).argmax())
        return self.nodes_of(domain) & bool(self.open[domain])

    def fewest_first(self) -> Scores:
        """A bias that fills the roomiest domains first. It outweighs packing alone."""
        order = np.lexsort((-self.capacity, ~self.open))
        return np.argsort(order)[self.codes].astype(np.float64)


def survey(simulation: Simulation, key: str) -> Pausable[Domains]:
    """Ranks the label's domains for the gang."""
    demand, column = simulation.demand, simulation.usage.table.label(key)
    count = len(column.code_of)
    open_ = np.arange(count) > 0
    for domain in set(column.codes[list(demand.bound_rows)].tolist()):
        open_ &= np.arange(count) == domain
    capacity, healthy_capacity = np.zeros(count), np.zeros(count)
    usable = open_.copy()
    for fit in simulation.fits:
        per_node, wanted = bounds.room(simulation, fit), len(fit.pod_set.pods)
        totals = column.totals(per_node)
        capacity += np.minimum(totals, wanted)
        healthy_capacity += np.minimum(
            column.totals(per_node * (fit.static_cost() < UNHEALTHY)), wanted
        )
        if fit.pod_set.required:
            usable &= totals >= wanted
        yield
    lead = simulation.fits[0]
    free = np.maximum(simulation.usage.free(lead.requests[0][0]), 0) * lead.nodes.allowed
    bias = np.zeros(count) if simulation.bias is None else column.totals(simulation.bias)
    order = np.lexsort((column.totals(free), bias, -capacity, -healthy_capacity))
    promising = order[(usable & (capacity >= demand.needed))[order]].tolist()
    return Domains(column.codes, promising, capacity, open_)
