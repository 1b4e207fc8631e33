"""A gang's unbound members, as batches of pods that are interchangeable."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regang.kube.pods import Pod
from regang_controller.scheduler.planning import pod_filters, volume_filters
from regang_controller.scheduler.planning.occupancy import Occupancy, Query
from regang_controller.scheduler.planning.selection import Term
from regang_controller.scheduler.planning.shapes import Shape, shape_of
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.storage import Storage, claims_of
from regang_controller.scheduler.planning.table import NodeTable


class Topology(NamedTuple):
    key: str
    required: bool


@dataclass(eq=False, slots=True)
class Batch:
    pods: list[Pod]
    shape: Shape
    required: bool
    """The gang cannot start without every one of them."""
    repelled_by: tuple[Term, ...]
    avoid: tuple[str, ...]
    """Nodes to use last. The further on, the worse."""
    volumes: volume_filters.Needs

    @property
    def aloof(self) -> bool:
        """Whether placing one of its pods changes nothing for the next but free resources."""
        return not (self.shape.selections or self.shape.footprint.ports or self.volumes.couples)

    def queries(self) -> list[Query]:
        return pod_filters.queries(self.shape, self.repelled_by) + self.volumes.queries()


@dataclass(eq=False, slots=True)
class Demand:
    batches: list[Batch]
    """The hardest to place come first."""
    members: "Members"
    """What it was made from. What it knows of volumes holds only for the nodes of that moment."""
    needed: int
    """How many of the pods must have a place for any to be bound."""
    topology: Topology | None = None
    anchors: Sequence[int] = ()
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
    anchors: Sequence[int] = ()
    topology: Topology | None = None
    avoid: Callable[[Pod], tuple[str, ...]] = field(default=lambda _: ())


def demand_of(occupancy: Occupancy, storage: Storage, members: Members) -> Steps[Demand]:
    pending, namespaces = members.pending, occupancy.namespaces
    shapes, claims = [], []
    for pod in pending:
        shapes.append(shape_of(pod))
        claims.append(claims_of(pod) if pod.spec.volumes else ())
        yield
    distinct = dict.fromkeys(shapes)
    selections = dict.fromkeys(each for shape in distinct for each in shape.selections)
    own_terms = dict.fromkeys(term for shape in distinct for term in shape.footprint.repels)
    shared = _shared(claims, members.bound) if any(claims) else set()
    everyone = members.needed >= len(pending)
    batches: dict[Hashable, Batch] = {}
    for pod, shape, its_claims in zip(pending, shapes, claims, strict=True):
        meta, avoid = pod.metadata, members.avoid(pod)
        required = everyone or meta.uid in members.required
        repelled_by = occupancy.repelling(meta)
        # Labels tell pods apart only through the selectors that can see them.
        seen_by = selections and tuple(
            each for each in selections if each.matches(meta, namespaces)
        )
        likeness = shape, required, repelled_by, avoid, its_claims, seen_by or ()
        if (batch := batches.get(likeness)) is None:
            needs = volume_filters.NO_NEEDS
            if its_claims:
                needs = yield from volume_filters.needs_of(
                    occupancy.table, storage, meta.namespace, its_claims, members.gang, shared
                )
            if own_terms:
                own = (term for term in own_terms if term.selection in seen_by)
                repelled_by = tuple(dict.fromkeys((*repelled_by, *own)))
            batch = batches[likeness] = Batch([], shape, required, repelled_by, avoid, needs)
        batch.pods.append(pod)
        yield
    ordered = list(batches.values())
    if len(ordered) > 1:
        ordered.sort(key=lambda each: (not each.required, -_share(occupancy.table, each.shape)))
    return Demand(
        ordered,
        members,
        members.needed,
        members.topology,
        members.anchors,
        # A gang is no more important than its least important member.
        min(pod.spec.priority for pod in pending),
        all(pod.spec.preemption_policy != "Never" for pod in pending),
    )


def _shared(claims: list[tuple[str, ...]], bound: Sequence[Pod]) -> set[str]:
    users = Counter(name for each in (*claims, *map(claims_of, bound)) for name in set(each))
    return {name for name, count in users.items() if count > 1}


def _share(table: NodeTable, shape: Shape) -> float:
    """The largest part of a node that the shape takes."""
    return max(amount / (table.largest(name) or 1) for name, amount in shape.footprint.requests)
