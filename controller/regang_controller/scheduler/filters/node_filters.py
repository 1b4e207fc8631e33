"""The filters and preferences that look at a node alone. Each set of rules is evaluated once."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from regang.api.health_tier import HealthTier
from regang.kube.podspec import NodeSelector, NodeSelectorTerm, Toleration
from regang.kube.selectors import Requirement
from regang_controller.scheduler.cache.node_table import Mask, NodeTable, Scores, Taint
from regang_controller.scheduler.cache.signatures import NodeRules
from regang_controller.scheduler.filters.reasons import Blocker, Check, Kind

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_SOFT_TAINT_COST = 1000


@dataclass(frozen=True)
class NodeFit:
    """The result of one set of node rules on every node."""

    checks: tuple[Check, ...]
    allowed: Mask
    selected: Mask
    tolerated: Mask
    node_penalty: Scores
    """How much the pod's own preferences count against each node."""


def node_fit(table: NodeTable, rules: NodeRules) -> NodeFit:
    """Evaluates the rules on every node. The result is kept until a node changes."""
    return table.derived(rules, lambda: _evaluate(table, rules))


def untolerated(
    taints: Iterable[Taint] | None, tolerations: tuple[Toleration, ...], *, soft: bool = False
) -> list[Taint]:
    """Returns the hard taints, or with `soft` the soft ones, that are not tolerated."""
    return [
        taint
        for taint in taints or ()
        if (taint.effect == "PreferNoSchedule") == soft
        and not any(toleration.tolerates(*taint) for toleration in tolerations)
    ]


def matching(table: NodeTable, selector: NodeSelector) -> Mask:
    """Returns the nodes that the selector matches."""
    matched = np.zeros(table.size, np.bool_)
    for term in selector.node_selector_terms:
        matched |= _matching_term(table, term)
    return matched


def _evaluate(table: NodeTable, rules: NodeRules) -> NodeFit:
    tolerations, taints = rules.tolerations, table.taint_sets()
    tolerated = taints.where(lambda each: not untolerated(each, tolerations))
    selected = table.present.copy()
    for key, value in rules.selector.items():
        selected &= table.label(key).meeting(Requirement(key, "In", (value,)))
    if rules.affinity.required is not None:
        selected &= matching(table, rules.affinity.required)
    checks = (
        (Blocker(Kind.QUARANTINED), table.health_tier < HealthTier.AWAITS_PROBE),
        (Blocker(Kind.CORDONED), ~table.cordoned | (not untolerated([_CORDON], tolerations))),
        (Blocker(Kind.TAINTED), tolerated),
        (Blocker(Kind.UNSELECTED), selected),
    )
    soft = taints.where(lambda each: bool(untolerated(each, tolerations, soft=True)))
    node_penalty = soft * float(_SOFT_TAINT_COST)
    for preferred in rules.affinity.preferred:
        node_penalty += ~_matching_term(table, preferred.preference) * preferred.weight
    allowed = np.logical_and.reduce([passes for _, passes in checks])
    return NodeFit(checks, allowed, selected, tolerated, node_penalty)


def _matching_term(table: NodeTable, term: NodeSelectorTerm) -> Mask:
    matched = np.full(table.size, bool(term.match_expressions or term.match_fields))
    for requirement in term.match_expressions:
        matched &= table.label(requirement.key).meeting(requirement)
    for requirement in term.match_fields:
        matched &= table.name_column().meeting(requirement)
    return matched
