"""The filters that depend on other pods: host ports, affinity, anti-affinity and spread."""

import itertools
from collections.abc import Iterator

import numpy as np

from regang.kube.meta import Meta
from regang_controller.scheduler.cache.node_table import Counts, Mask, Scores
from regang_controller.scheduler.cache.node_usage import Among, Marked, NodeUsage, Query, Selected
from regang_controller.scheduler.cache.selection import Term
from regang_controller.scheduler.cache.signatures import (
    ANY_ADDRESS,
    HostPort,
    PodSignature,
    SpreadRule,
)
from regang_controller.scheduler.filters.node_filters import node_fit
from regang_controller.scheduler.filters.reasons import Blocker, Check, Kind


def queries(signature: PodSignature, repelled_by: tuple[Term, ...]) -> list[Query]:
    """Lists every tally that the checks below read for this signature."""
    asked: list[Query] = [query for port in signature.footprint.ports for query in _clashing(port)]
    asked += [Selected((term.selection,), Among.ALL) for term in signature.footprint.anti_affinity]
    asked += map(Marked, repelled_by)
    asked += [Selected((rule.selection,), Among.STAYING) for rule in signature.spreads]
    if signature.pod_affinity:
        asked.append(affinity_query(signature))
    return asked


def affinity_query(signature: PodSignature) -> Selected:
    """Returns the query for pods that match all the affinity terms, as only those count."""
    return Selected(tuple(term.selection for term in signature.pod_affinity), Among.PLACED)


def exclusions(
    usage: NodeUsage, signature: PodSignature, repelled_by: tuple[Term, ...]
) -> Iterator[Check]:
    """Checks host ports and anti-affinity, which no further pod can make pass."""
    for port in signature.footprint.ports:
        for query in _clashing(port):
            yield Blocker(Kind.PORT, f"{port.port}/{port.protocol}"), usage.tally(query) == 0
    for term in signature.footprint.anti_affinity:
        query = Selected((term.selection,), Among.ALL)
        yield Blocker(Kind.ANTI_AFFINITY), _in_domain(usage, query, term) == 0
    for term in repelled_by:
        yield Blocker(Kind.REPELLED), _in_domain(usage, Marked(term), term) == 0


def affinity(usage: NodeUsage, signature: PodSignature, pod: Meta) -> Check:
    """Checks the pod's required affinity to other pods."""
    table, query = usage.table, affinity_query(signature)
    near = [_in_domain(usage, query, term) > 0 for term in signature.pod_affinity]
    selects_itself = all(each.matches(pod, usage.namespaces) for each in query.selections)
    if selects_itself and not np.any(near):
        # The first of a set of pods that only want each other may start anywhere.
        near = [table.label(term.topology_key).labelled for term in signature.pod_affinity]
    return Blocker(Kind.AFFINITY), np.logical_and.reduce(near)


def spread(usage: NodeUsage, signature: PodSignature, rule: SpreadRule, pod: Meta) -> Check:
    """Checks one topology spread constraint."""
    constraint = rule.constraint
    column = usage.table.label(constraint.topology_key)
    counts, domains = spread_counts(usage, signature, rule)
    enough = np.count_nonzero(domains) >= (constraint.min_domains or 1)
    least = counts[domains].min() if enough else 0
    skew = (counts + rule.selection.matches(pod, usage.namespaces) - least)[column.codes]
    if usage.nominees:
        skew += usage.tally(Selected((rule.selection,), Among.NOMINEES))
    passes = column.labelled & (skew <= constraint.max_skew)
    return Blocker(Kind.SPREAD, constraint.topology_key), passes


def spread_counts(
    usage: NodeUsage, signature: PodSignature, rule: SpreadRule
) -> tuple[Scores, Mask]:
    """The selected pods in each domain, and which domains count at all."""
    table, constraint = usage.table, rule.constraint
    column = table.label(constraint.topology_key)
    keys = tuple(each.constraint.topology_key for each in signature.spreads)
    honours = constraint.node_affinity_policy == "Honor", constraint.node_taints_policy == "Honor"

    def eligibility() -> tuple[Mask, Mask]:
        nodes = node_fit(table, signature.rules)
        honoured = itertools.compress((nodes.selected, nodes.tolerated), honours)
        passes = np.logical_and.reduce([*(table.label(key).labelled for key in keys), *honoured])
        return passes, column.totals(passes) > 0

    eligible, domains = table.derived(
        (signature.rules, constraint.topology_key, keys, honours), eligibility
    )
    tally = usage.tally(Selected((rule.selection,), Among.STAYING))
    # Few nodes hold a selected pod, and adding up only those is several times quicker.
    rows = np.flatnonzero((tally > 0) & eligible)
    counts = np.bincount(column.codes[rows], tally[rows], len(column.code_of))
    return counts * float(counts_pods(rule)), domains


def counts_pods(rule: SpreadRule) -> bool:
    """Whether the rule counts any pod. Unlike in affinity, an empty selector counts none."""
    selector = rule.selection.selector
    return selector is not None and bool(selector.match_labels or selector.match_expressions)


def preference_cost(usage: NodeUsage, signature: PodSignature) -> Scores:
    """Returns what the pod's preferred affinity and spread add to each node's cost."""
    cost = np.zeros(usage.table.size)
    for weight, term in signature.preferred_affinity:
        cost += weight * _in_domain(usage, Selected((term.selection,), Among.STAYING), term)
    return cost


def _clashing(port: HostPort) -> list[Query]:
    if port.address == ANY_ADDRESS:
        return [Marked(port[:2])]
    return [Marked(port), Marked(port._replace(address=ANY_ADDRESS))]


def _in_domain(usage: NodeUsage, query: Query, term: Term) -> Counts:
    """For each node, how many such pods its domain holds."""
    return usage.table.label(term.topology_key).around(usage.tally(query))
