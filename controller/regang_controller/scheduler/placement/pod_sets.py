"""A gang's unbound members, as batches of pods that are interchangeable."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import NodeTable
from regang_controller.scheduler.cache.node_usage import NodeUsage, Query
from regang_controller.scheduler.cache.selection import Term
from regang_controller.scheduler.cache.signatures import PodSignature, signature_of
from regang_controller.scheduler.filters import pod_filters
from regang_controller.scheduler.filters.volumes import volume_filter
from regang_controller.scheduler.filters.volumes.types import Storage, claims_of
from regang_controller.scheduler.pausable import Pausable


class Topology(NamedTuple):
    key: str
    required: bool


@dataclass(eq=False, slots=True)
class PodSet:
    pods: list[Pod]
    signature: PodSignature
    required: bool
    """The gang cannot start without every one of them."""
    repelled_by: tuple[Term, ...]
    avoid: tuple[str, ...]
    """Nodes to use last. The further on, the worse."""
    volumes: volume_filter.Needs

    @property
    def independent(self) -> bool:
        """Whether placing one of its pods changes nothing for the next but free resources."""
        return not (
            self.signature.selections or self.signature.footprint.ports or self.volumes.couples
        )

    def queries(self) -> list[Query]:
        return pod_filters.queries(self.signature, self.repelled_by) + self.volumes.queries()


@dataclass(eq=False, slots=True)
class Demand:
    pod_sets: list[PodSet]
    """The hardest to place come first."""
    members: "Members"
    """What it was made from. What it knows of volumes holds only for the nodes of that moment."""
    needed: int
    """How many of the pods must have a place for any to be bound."""
    topology: Topology | None = None
    bound_rows: Sequence[int] = ()
    """The rows of the members that are already on nodes."""
    priority: int = 0
    may_preempt: bool = True


@dataclass(kw_only=True, slots=True)
class Members:
    gang: Hashable
    pending: Sequence[Pod]
    needed: int
    required: Collection[str] = ()
    """Uids."""
    bound: Sequence[Pod] = ()
    bound_rows: Sequence[int] = ()
    topology: Topology | None = None
    avoid: Callable[[Pod], tuple[str, ...]] = field(default=lambda _: ())


def demand_of(usage: NodeUsage, storage: Storage, members: Members) -> Pausable[Demand]:
    pending, namespaces = members.pending, usage.namespaces
    signatures, claims = [], []
    for pod in pending:
        signatures.append(signature_of(pod))
        claims.append(claims_of(pod) if pod.spec.volumes else ())
        yield
    distinct = dict.fromkeys(signatures)
    selections = dict.fromkeys(each for signature in distinct for each in signature.selections)
    own_terms = dict.fromkeys(
        term for signature in distinct for term in signature.footprint.anti_affinity
    )
    shared = _shared(claims, members.bound) if any(claims) else set()
    everyone = members.needed >= len(pending)
    pod_sets: dict[Hashable, PodSet] = {}
    for pod, signature, its_claims in zip(pending, signatures, claims, strict=True):
        meta, avoid = pod.metadata, members.avoid(pod)
        required = everyone or meta.uid in members.required
        repelled_by = usage.repelling(meta)
        # Labels tell pods apart only through the selectors that can see them.
        seen_by = selections and tuple(
            each for each in selections if each.matches(meta, namespaces)
        )
        likeness = signature, required, repelled_by, avoid, its_claims, seen_by or ()
        if (pod_set := pod_sets.get(likeness)) is None:
            needs = volume_filter.NO_NEEDS
            if its_claims:
                needs = yield from volume_filter.needs_of(
                    usage.table, storage, meta.namespace, its_claims, members.gang, shared
                )
            if own_terms:
                own = (term for term in own_terms if term.selection in seen_by)
                repelled_by = tuple(dict.fromkeys((*repelled_by, *own)))
            pod_set = pod_sets[likeness] = PodSet(
                [], signature, required, repelled_by, avoid, needs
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


def _shared(claims: list[tuple[str, ...]], bound: Sequence[Pod]) -> set[str]:
    users = Counter(name for each in (*claims, *map(claims_of, bound)) for name in set(each))
    return {name for name, count in users.items() if count > 1}


def _share(table: NodeTable, signature: PodSignature) -> float:
    """The largest part of a node that the shape takes."""
    return max(amount / (table.largest(name) or 1) for name, amount in signature.footprint.requests)
