"""Groups a gang's unbound members into sets of pods that are interchangeable."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import NodeTable
from regang_controller.scheduler.cache.node_usage import NodeUsage, Query
from regang_controller.scheduler.cache.selection import Term
from regang_controller.scheduler.cache.signatures import PodSignature, signature_of
from regang_controller.scheduler.filters import pod_filters
from regang_controller.scheduler.filters.interface import Constraint, Filter
from regang_controller.scheduler.pausable import Pausable


class Topology(NamedTuple):
    """The node label within one value of which a gang must, or would rather, run."""

    key: str
    required: bool


@dataclass(eq=False, slots=True)
class PodSet:
    """Pods of one gang that no check can tell apart."""

    pods: list[Pod]
    signature: PodSignature
    required: bool
    """The gang cannot start without every one of them."""
    repelled_by: tuple[Term, ...]
    avoid: tuple[str, ...]
    """Nodes to use last. The further on, the worse."""
    constraints: Mapping[str, Constraint]
    """By filter name, for the filters that apply to these pods."""

    @property
    def independent(self) -> bool:
        """Whether placing one of its pods changes nothing for the next but free resources."""
        if self.signature.selections or self.signature.footprint.ports:
            return False
        return not (self.constraints and any(each.couples for each in self.constraints.values()))

    def queries(self) -> list[Query]:
        """Lists every tally that the checks read for these pods."""
        asked = pod_filters.queries(self.signature, self.repelled_by)
        return asked + [query for each in self.constraints.values() for query in each.queries()]


@dataclass(eq=False, slots=True)
class Demand:
    """The room that a gang needs, in the form that placement works on."""

    pod_sets: list[PodSet]
    """The hardest to place come first."""
    members: Members
    """What it was made from. Filters' constraints must be made again once the nodes change."""
    needed: int
    """How many of the pods must have a place for any to be bound."""
    topology: Topology | None = None
    bound_rows: Sequence[int] = ()
    """The rows of the members that are already on nodes."""
    priority: int = 0
    may_preempt: bool = True

    def filter_names(self) -> frozenset[str]:
        """Names the filters that apply to any of the pods."""
        return frozenset(name for pod_set in self.pod_sets for name in pod_set.constraints)


@dataclass(kw_only=True, slots=True)
class Members:
    """The pods of a gang that are ready to be placed, and the rules for them as a whole."""

    gang: Hashable
    pending: Sequence[Pod]
    needed: int
    required: Collection[str] = ()
    """Uids."""
    bound: Sequence[Pod] = ()
    bound_rows: Sequence[int] = ()
    topology: Topology | None = None
    avoid: Callable[[Pod], tuple[str, ...]] = field(default=lambda _: ())


def demand_of(usage: NodeUsage, filters: Sequence[Filter], members: Members) -> Pausable[Demand]:
    """Groups the pending pods into sets that no check can tell apart."""
    pending, namespaces = members.pending, usage.namespaces
    signatures, filter_keys = [], []
    for pod in pending:
        signatures.append(signature_of(pod))
        keys: tuple[tuple[Filter, Hashable], ...] = ()
        for each in filters:
            if key := each.key(pod):
                keys += ((each, key),)
        filter_keys.append(keys)
        yield
    by_filter = {}
    for each in dict.fromkeys(owner for keys in filter_keys for owner, _ in keys):
        by_filter[each] = yield from each.constraints(members.gang, pending, members.bound)
    distinct = dict.fromkeys(signatures)
    selections = dict.fromkeys(each for signature in distinct for each in signature.selections)
    own_terms = dict.fromkeys(
        term for signature in distinct for term in signature.footprint.anti_affinity
    )
    everyone = members.needed >= len(pending)
    pod_sets: dict[Hashable, PodSet] = {}
    for pod, signature, keys in zip(pending, signatures, filter_keys, strict=True):
        meta, avoid = pod.metadata, members.avoid(pod)
        required = everyone or meta.uid in members.required
        repelled_by = usage.repelling(meta)
        # Labels tell pods apart only through the selectors that can see them.
        seen_by = selections and tuple(
            each for each in selections if each.matches(meta, namespaces)
        )
        identity = signature, required, repelled_by, avoid, keys, seen_by or ()
        if (pod_set := pod_sets.get(identity)) is None:
            constraints = {owner.name: by_filter[owner][key] for owner, key in keys}
            if own_terms:
                own = (term for term in own_terms if term.selection in seen_by)
                repelled_by = tuple(dict.fromkeys((*repelled_by, *own)))
            pod_set = pod_sets[identity] = PodSet(
                [], signature, required, repelled_by, avoid, constraints
            )
        pod_set.pods.append(pod)
        yield
    ordered = list(pod_sets.values())
    if len(ordered) > 1:
        ordered.sort(key=lambda each: (not each.required, -_share(usage.table, each.signature)))
    return Demand(
        ordered,
        members,
        members.needed,
        members.topology,
        members.bound_rows,
        # A gang is no more important than its least important member.
        min(pod.spec.priority for pod in pending),
        all(pod.spec.preemption_policy != "Never" for pod in pending),
    )


def _share(table: NodeTable, signature: PodSignature) -> float:
    """The largest part of a node that the shape takes."""
    return max(amount / (table.largest(name) or 1) for name, amount in signature.footprint.requests)
