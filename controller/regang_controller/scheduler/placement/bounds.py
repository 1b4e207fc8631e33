"""Quick proofs that a simulation cannot be completed.

Each is an upper bound, so none loses a plan.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from regang.kube.requests import Requests
from regang_controller.scheduler.cache.node_table import Counts, Mask
from regang_controller.scheduler.cache.selection import Selection
from regang_controller.scheduler.cache.signatures import SpreadRule
from regang_controller.scheduler.filters import pod_filters
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.fit import Fit, slots
from regang_controller.scheduler.placement.simulation import Simulation

_COMPARED_SIZES = 32


def room(simulation: Simulation, fit: Fit) -> Counts:
    """The most pods of the pod set that each node could still take."""
    signature, usage = fit.pod_set.signature, simulation.usage
    possible = fit.possible(simulation.within)
    if signature.pod_affinity and _affinity_only_narrows(simulation, fit):
        possible &= pod_filters.affinity(usage, signature, fit.pod_set.pods[0].metadata)[1]
    for rule in signature.spreads:
        possible &= usage.table.label(rule.constraint.topology_key).codes > 0
    most = 1 if signature.footprint.ports else simulation.left(fit)
    per_node: Counts = np.minimum(slots(usage, fit.requests), most) * possible
    for constraint in fit.pod_set.constraints.values():
        per_node = constraint.capacity(usage, per_node)
    return per_node


def ceiling(simulation: Simulation, fit: Fit, per_node: Counts) -> int:
    """The most pods of the pod set that the cluster could still take."""
    pod_set, table = fit.pod_set, simulation.usage.table
    limits: list[int] = [simulation.left(fit), int(per_node.sum())]
    limits += [each.limit(per_node) for each in pod_set.constraints.values()]
    for term in pod_set.signature.footprint.anti_affinity:
        if _selects(fit, term.selection):
            column = table.label(term.topology_key)
            unlabelled = per_node[column.codes == 0].sum()
            limits.append(int(np.count_nonzero(column.totals(per_node)) + unlabelled))
    for rule in pod_set.signature.spreads:
        counted = [other for other in simulation.fits if _selects(other, rule.selection)]
        if counted == [fit] and pod_filters.counts_pods(rule):
            limits.append(_spread_ceiling(fit, rule, per_node))
    return int(min(limits))


def hopeless(simulation: Simulation, open_fits: Sequence[Fit]) -> Pausable[bool]:
    """Whether the pods left in these pod sets are sure to be too few to complete the simulation."""
    missing = simulation.demand.needed - len(simulation.placed)
    wanted: defaultdict[Requests, int] = defaultdict(int)
    certain: defaultdict[Requests, int] = defaultdict(int)
    where: dict[Requests, Mask] = {}
    for fit in open_fits:
        per_node = room(simulation, fit)
        most = ceiling(simulation, fit, per_node)
        if fit.pod_set.required and most < simulation.left(fit):
            return True
        wanted[fit.requests] += most
        certain[fit.requests] += most * fit.pod_set.required
        where[fit.requests] = (per_node > 0) | where.get(fit.requests, False)
        yield
    spare = sum(wanted.values()) - missing
    if spare < 0:
        return True
    if len(open_fits) < 2:
        return False
    return _too_much(simulation, wanted, certain, spare, where) or (
        len(wanted) <= _COMPARED_SIZES and _too_many(simulation, wanted, spare, where)
    )


def _too_much(
    simulation: Simulation,
    wanted: dict[Requests, int],
    certain: dict[Requests, int],
    spare: int,
    where: dict[Requests, Mask],
) -> bool:
    """Whether even the smallest choice of pods asks more of a resource than their nodes have."""
    asking = defaultdict(list)
    for requests in wanted:
        for name, amount in requests:
            asking[name].append((amount, requests))
    for name, sizes in asking.items():
        total, droppable = 0, spare
        for amount, requests in sorted(sizes, reverse=True):
            dropped = min(droppable, wanted[requests] - certain[requests])
            droppable -= dropped
            total += amount * (wanted[requests] - dropped)
        usable = np.logical_or.reduce([where[requests] for _, requests in sizes])
        # A float, since a whole cluster's bytes may not fit an int64; hence the margin.
        if total > simulation.usage.free(name)[usable].sum(dtype=np.float64) * (1 + 1e-12):
            return True
    return False


def _too_many(
    simulation: Simulation, wanted: dict[Requests, int], spare: int, where: dict[Requests, Mask]
) -> bool:
    """Whether the pods of some size and above outnumber the slots of that size."""
    sizes = {requests: dict(requests) for requests in wanted}
    for requests in wanted:
        larger = [
            other
            for other, size in sizes.items()
            if all(size.get(name, 0) >= amount for name, amount in requests)
        ]
        usable = np.logical_or.reduce([where[other] for other in larger])
        if (
            sum(wanted[other] for other in larger) - spare
            > slots(simulation.usage, requests)[usable].sum()
        ):
            return True
    return False


def _selects(fit: Fit, selection: Selection) -> bool:
    return selection.matches(fit.pod_set.pods[0].metadata, fit.usage.namespaces)


def _affinity_only_narrows(simulation: Simulation, fit: Fit) -> bool:
    """Members that are bound by the same terms cannot open a new domain to each other."""
    terms = fit.pod_set.signature.pod_affinity
    return all(
        other.pod_set.signature.pod_affinity == terms
        for other in simulation.fits
        if all(_selects(other, term.selection) for term in terms)
    )


def _spread_ceiling(fit: Fit, rule: SpreadRule, per_node: Counts) -> int:
    constraint = rule.constraint
    counts, domains = pod_filters.spread_counts(fit.usage, fit.pod_set.signature, rule)
    capacity = fit.usage.table.label(constraint.topology_key).totals(per_node)
    enough = np.count_nonzero(domains) >= (constraint.min_domains or 1)
    least = (counts + capacity)[domains].min() if enough else 0
    return int(np.clip(least + constraint.max_skew - counts, 0, capacity).sum())
