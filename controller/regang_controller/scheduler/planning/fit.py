"""Which nodes can take a batch's next pod, and which of them is best."""

from collections.abc import Iterator

import numpy as np

from regang.kube.pods import is_device
from regang_controller.scheduler.planning import pod_filters, volume_filters
from regang_controller.scheduler.planning.accounting import Requests
from regang_controller.scheduler.planning.blockers import Blocker, Check, Kind
from regang_controller.scheduler.planning.demand import Batch
from regang_controller.scheduler.planning.node_filters import node_fit
from regang_controller.scheduler.planning.occupancy import Occupancy
from regang_controller.scheduler.planning.table import Counts, Mask, NodeTable, Scores

# A node's cost is a sum of tiers, each of which outweighs all that follow it.
_AVOIDED = 1e9
UNHEALTHY = 1e8
_PREFERENCE_LIMIT = 4e7
# Below 1 comes packing.


def slots(occupancy: Occupancy, requests: Requests, counting_from: int | None = None) -> Counts:
    """How many such pods each node has the resources for."""
    each = [occupancy.free(name, counting_from) // amount for name, amount in requests]
    room: Counts = np.maximum(np.minimum.reduce(each), 0)
    return room


class Fit:
    """The one copy of the filters: placing, searching and explaining all ask it."""

    def __init__(self, occupancy: Occupancy, batch: Batch) -> None:
        self.occupancy = occupancy
        self.batch = batch
        self.nodes = node_fit(occupancy.table, batch.shape.rules)
        self.requests = batch.shape.footprint.requests

    def checks(self) -> Iterator[Check]:
        """In the order in which a node's first failure is reported."""
        yield from self.nodes.checks
        yield from self._lasting(self.requests)
        yield from self._order_dependent()

    def feasible(self, within: Mask | None = None, room: Counts | None = None) -> Mask:
        """`room` is `slots`, from a caller that keeps it current."""
        passes = self.possible(within, room)
        for _, mask in self._order_dependent():
            passes &= mask
        return passes

    def possible(self, within: Mask | None = None, room: Counts | None = None) -> Mask:
        """The nodes that are feasible now, or that further members could make so."""
        passes = self.nodes.allowed.copy() if within is None else self.nodes.allowed & within
        if room is not None:
            passes &= room > 0
        for _, mask in self._lasting(self.requests if room is None else ()):
            passes &= mask
        return passes

    def cost(self) -> Scores:
        """Failure here before, then health, then the pod's preferences, then a tight fit."""
        occupancy, batch = self.occupancy, self.batch
        table, lead = occupancy.table, self.requests[0][0]
        cost = occupancy.free(lead) * (0.5 / (table.largest(lead) + 1))
        cost += self.aversion()
        if batch.shape.leanings:
            leaning = pod_filters.leaning(occupancy, batch.shape)
            cost += np.clip(leaning, -_PREFERENCE_LIMIT, _PREFERENCE_LIMIT)
        return cost

    def aversion(self) -> Scores:
        """The part of the cost that no placement changes."""
        table, batch = self.occupancy.table, self.batch
        wants_device = is_device(self.requests[0][0])
        aversion: Scores = table.derived(
            (batch.shape.rules, wants_device),
            lambda: (
                table.standing * UNHEALTHY
                + np.minimum(self.nodes.reluctance, _PREFERENCE_LIMIT / 4)
                + (0 if wants_device else _has_devices(table) * 0.5)
            ),
        )
        if batch.avoid:
            aversion = aversion.copy()
            for order, name in enumerate(batch.avoid, 1):
                if name in table.rows:
                    aversion[table.rows[name]] += order * _AVOIDED
        return aversion

    def _lasting(self, requests: Requests) -> Iterator[Check]:
        occupancy, batch = self.occupancy, self.batch
        if batch.volumes is not volume_filters.NO_NEEDS:
            yield from volume_filters.checks(occupancy, batch.volumes)
        for name, amount in requests:
            yield Blocker(Kind.RESOURCE, name), occupancy.free(name) >= amount
        yield from pod_filters.exclusions(occupancy, batch.shape, batch.repelled_by)

    def _order_dependent(self) -> Iterator[Check]:
        shape, pod = self.batch.shape, self.batch.pods[0].metadata
        if shape.attracts:
            yield pod_filters.affinity(self.occupancy, shape, pod)
        for rule in shape.spreads:
            yield pod_filters.spread(self.occupancy, shape, rule, pod)


def _has_devices(table: NodeTable) -> Mask:
    """Pods that need no device stay off these if they can, so as to strand none."""
    found = np.zeros(table.size, np.bool_)
    for resource, column in table.allocatable.items():
        if is_device(resource):
            found |= column > 0
    return found
