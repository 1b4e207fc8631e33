"""The filters that depend on other pods: host ports, affinity, anti-affinity and spread."""

import itertools
from collections.abc import Iterator

import numpy as np

from regang.kube.meta import Meta
from regang_controller.scheduler.planning.blockers import Blocker, Check, Kind
from regang_controller.scheduler.planning.node_filters import node_fit
from regang_controller.scheduler.planning.occupancy import Among, Marked, Occupancy, Query, Selected
from regang_controller.scheduler.planning.selection import Term
from regang_controller.scheduler.planning.shapes import ANY_ADDRESS, HostPort, Shape, SpreadRule
from regang_controller.scheduler.planning.table import Counts, Mask, Scores


def queries(shape: Shape, repelled_by: tuple[Term, ...]) -> list[Query]:
    """Every question that the filters below ask for this shape."""
    asked: list[Query] = [query for port in shape.footprint.ports for query in _clashing(port)]
    asked += [Selected((term.selection,), Among.ALL) for term in shape.footprint.repels]
    asked += map(Marked, repelled_by)
    asked += [Selected((rule.selection,), Among.STAYING) for rule in shape.spreads]
    if shape.attracts:
        asked.append(attracting(shape))
    return asked


def attracting(shape: Shape) -> Selected:
    """Only a pod that matches all of the terms counts for any of them."""
    return Selected(tuple(term.selection for term in shape.attracts), Among.PLACED)


def exclusions(
    occupancy: Occupancy, shape: Shape, repelled_by: tuple[Term, ...]
) -> Iterator[Check]:
    """No further pod can turn one of these from failing to passing."""
    for port in shape.footprint.ports:
        for query in _clashing(port):
            yield Blocker(Kind.PORT, f"{port.port}/{port.protocol}"), occupancy.tally(query) == 0
    for term in shape.footprint.repels:
        query = Selected((term.selection,), Among.ALL)
        yield Blocker(Kind.ANTI_AFFINITY), _in_domain(occupancy, query, term) == 0
    for term in repelled_by:
        yield Blocker(Kind.REPELLED), _in_domain(occupancy, Marked(term), term) == 0


def affinity(occupancy: Occupancy, shape: Shape, pod: Meta) -> Check:
    table, query = occupancy.table, attracting(shape)
    near = [_in_domain(occupancy, query, term) > 0 for term in shape.attracts]
    selects_itself = all(each.matches(pod, occupancy.namespaces) for each in query.selections)
    if selects_itself and not np.any(near):
        # The first of a set of pods that only want each other may start anywhere.
        near = [table.label(term.topology_key).labelled for term in shape.attracts]
    return Blocker(Kind.AFFINITY), np.logical_and.reduce(near)


def spread(occupancy: Occupancy, shape: Shape, rule: SpreadRule, pod: Meta) -> Check:
    constraint = rule.constraint
    column = occupancy.table.label(constraint.topology_key)
    counts, domains = spread_counts(occupancy, shape, rule)
    enough = np.count_nonzero(domains) >= (constraint.min_domains or 1)
    least = counts[domains].min() if enough else 0
    skew = (counts + rule.selection.matches(pod, occupancy.namespaces) - least)[column.codes]
    if occupancy.nominees:
        skew += occupancy.tally(Selected((rule.selection,), Among.NOMINEES))
    passes = column.labelled & (skew <= constraint.max_skew)
    return Blocker(Kind.SPREAD, constraint.topology_key), passes


def spread_counts(occupancy: Occupancy, shape: Shape, rule: SpreadRule) -> tuple[Scores, Mask]:
    """The selected pods in each domain, and which domains count at all."""
    table, constraint = occupancy.table, rule.constraint
    column = table.label(constraint.topology_key)
    keys = tuple(each.constraint.topology_key for each in shape.spreads)
    honours = constraint.node_affinity_policy == "Honor", constraint.node_taints_policy == "Honor"

    def eligibility() -> tuple[Mask, Mask]:
        nodes = node_fit(table, shape.rules)
        honoured = itertools.compress((nodes.selected, nodes.tolerated), honours)
        passes = np.logical_and.reduce([*(table.label(key).labelled for key in keys), *honoured])
        return passes, column.totals(passes) > 0

    eligible, domains = table.derived(
        (shape.rules, constraint.topology_key, keys, honours), eligibility
    )
    tally = occupancy.tally(Selected((rule.selection,), Among.STAYING))
    # Few nodes hold a selected pod, and adding up only those is several times quicker.
    rows = np.flatnonzero((tally > 0) & eligible)
    counts = np.bincount(column.codes[rows], tally[rows], len(column.code_of))
    return counts * float(counts_pods(rule)), domains


def counts_pods(rule: SpreadRule) -> bool:
    """Unlike affinity, spread takes an empty selector to count nothing."""
    selector = rule.selection.selector
    return selector is not None and bool(selector.match_labels or selector.match_expressions)


def leaning(occupancy: Occupancy, shape: Shape) -> Scores:
    cost = np.zeros(occupancy.table.size)
    for weight, term in shape.leanings:
        cost += weight * _in_domain(occupancy, Selected((term.selection,), Among.STAYING), term)
    return cost


def _clashing(port: HostPort) -> list[Query]:
    if port.address == ANY_ADDRESS:
        return [Marked(port[:2])]
    return [Marked(port), Marked(port._replace(address=ANY_ADDRESS))]


def _in_domain(occupancy: Occupancy, query: Query, term: Term) -> Counts:
    """For each node, how many such pods its domain holds."""
    return occupancy.table.label(term.topology_key).around(occupancy.tally(query))
