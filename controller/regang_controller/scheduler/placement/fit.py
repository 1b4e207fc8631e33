"""Works out which nodes can take a pod set's next pod, and which of them is best."""

from collections.abc import Iterator

import numpy as np

from regang.kube.pods import is_device
from regang.kube.requests import Requests
from regang_controller.scheduler.cache.node_table import Counts, Mask, NodeTable, Scores
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.filters import pod_filters
from regang_controller.scheduler.filters.node_filters import node_fit
from regang_controller.scheduler.filters.reasons import Blocker, Check, Kind
from regang_controller.scheduler.placement.pod_sets import PodSet

# A node's cost is a sum of tiers, each of which outweighs all that follow it.
_AVOIDED = 1e9
UNHEALTHY = 1e8
_PREFERENCE_LIMIT = 4e7
# Below 1 comes packing.


def slots(usage: NodeUsage, requests: Requests, counting_from: int | None = None) -> Counts:
    """How many such pods each node has the resources for."""
    each = [usage.free(name, counting_from) // amount for name, amount in requests]
    room: Counts = np.maximum(np.minimum.reduce(each), 0)
    return room


class Fit:
    """Runs every check for one pod set. Placing, searching and explaining all use it."""

    def __init__(self, usage: NodeUsage, pod_set: PodSet) -> None:
        self.usage = usage
        self.pod_set = pod_set
        self.nodes = node_fit(usage.table, pod_set.signature.rules)
        self.requests = pod_set.signature.footprint.requests

    def checks(self) -> Iterator[Check]:
        """Yields every check, in the order in which a node's first failure is reported."""
        yield from self.nodes.checks
        yield from self._order_independent(self.requests)
        yield from self._order_dependent()

    def feasible(self, within: Mask | None = None, room: Counts | None = None) -> Mask:
        """Returns the nodes that can take the next pod. `room` is `slots`, if the caller has it."""
        passes = self.possible(within, room)
        for _, mask in self._order_dependent():
            passes &= mask
        return passes

    def possible(self, within: Mask | None = None, room: Counts | None = None) -> Mask:
        """The nodes that are feasible now, or that further members could make so."""
        passes = self.nodes.allowed.copy() if within is None else self.nodes.allowed & within
        if room is not None:
            passes &= room > 0
        for _, mask in self._order_independent(self.requests if room is None else ()):
            passes &= mask
        return passes

    def cost(self) -> Scores:
        """Ranks the nodes by earlier failures, then health, then preferences, then a tight fit."""
        usage, pod_set = self.usage, self.pod_set
        table, lead = usage.table, self.requests[0][0]
        cost = usage.free(lead) * (0.5 / (table.largest(lead) + 1))
        for constraint in pod_set.constraints.values():
            if (tightness := constraint.tightness(usage)) is not None:
                cost = cost * 0.01 + tightness * 0.49
        cost += self.static_cost()
        if pod_set.signature.preferred_affinity:
            preference = pod_filters.preference_cost(usage, pod_set.signature)
            cost += np.clip(preference, -_PREFERENCE_LIMIT, _PREFERENCE_LIMIT)
        return cost

    def static_cost(self) -> Scores:
        """The part of the cost that no placement changes."""
        table, pod_set = self.usage.table, self.pod_set
        wants_device = is_device(self.requests[0][0])
        static_cost: Scores = table.derived(
            (pod_set.signature.rules, wants_device),
            lambda: (
                table.health_tier * UNHEALTHY
                + np.minimum(self.nodes.node_penalty, _PREFERENCE_LIMIT / 4)
                + (0 if wants_device else _has_devices(table) * 0.5)
            ),
        )
        if pod_set.avoid:
            static_cost = static_cost.copy()
            for order, name in enumerate(pod_set.avoid, 1):
                if name in table.rows:
                    static_cost[table.rows[name]] += order * _AVOIDED
        return static_cost

    def _order_independent(self, requests: Requests) -> Iterator[Check]:
        usage, pod_set = self.usage, self.pod_set
        for constraint in pod_set.constraints.values():
            yield from constraint.checks(usage)
        for name, amount in requests:
            yield Blocker(Kind.RESOURCE, name), usage.free(name) >= amount
        yield from pod_filters.exclusions(usage, pod_set.signature, pod_set.repelled_by)

    def _order_dependent(self) -> Iterator[Check]:
        signature, pod = self.pod_set.signature, self.pod_set.pods[0].metadata
        if signature.pod_affinity:
            yield pod_filters.affinity(self.usage, signature, pod)
        for rule in signature.spreads:
            yield pod_filters.spread(self.usage, signature, rule, pod)


def _has_devices(table: NodeTable) -> Mask:
    """Pods that need no device stay off these if they can, so as to strand none."""
    found = np.zeros(table.size, np.bool_)
    for resource, column in table.allocatable.items():
        if is_device(resource):
            found |= (column > 0) & ~table.is_delegated(resource)
    return found
