"""Works out which nodes have devices for a pod's claims, and which devices the pod would get."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from regang.kube.dra import AllocationResult, DeviceClaim
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import Counts, Mask, Scores
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.filters.devices import extended
from regang_controller.scheduler.filters.devices.claims import Claims, Tracked
from regang_controller.scheduler.filters.devices.inventory import Inventory, Offer
from regang_controller.scheduler.filters.devices.needs import MOST_CONSUMERS, Need, Needs, Resolver
from regang_controller.scheduler.filters.devices.problems import DeviceReason
from regang_controller.scheduler.filters.devices.supply import ANY_NUMBER, Supply
from regang_controller.scheduler.filters.interface import Constraint, Held
from regang_controller.scheduler.filters.node_filters import matching
from regang_controller.scheduler.filters.reasons import Blocker, Check
from regang_controller.scheduler.pausable import Pausable


@dataclass(frozen=True, slots=True)
class Uses:
    """Marks a placed pod that uses the claim."""

    claim: Key


@dataclass(eq=False, frozen=True, slots=True)
class Planned:
    """Marks a pod in a simulation with the allocation that one of its claims has or would get."""

    tracked: Tracked | None
    allocation: AllocationResult
    extended: extended.Extended | None = None
    """Set if the claim has to be made first."""


class Sources(NamedTuple):
    """The parts of the filter that a constraint reads."""

    live: NodeUsage
    inventory: Inventory
    claims: Claims
    resolver: Resolver
    supply_for: Callable[[Sequence[DeviceClaim]], Supply]


@dataclass(eq=False)
class DeviceConstraint(Constraint):
    """What pods with alike claims ask of a node. `pod` and `needs` are those of any one of them."""

    sources: Sources
    pod: Pod
    needs: Needs
    others: list[DeviceConstraint] = field(default_factory=list)
    """The constraints of the gang's other pods that have claims to allocate."""
    _supplies: dict[tuple[int, ...], list[tuple[Mask, Supply]]] = field(default_factory=dict)

    def prepare(self) -> Pausable[None]:
        """Evaluates the selectors, with pauses."""
        for _, supply in self._by_nodes(self._open(self.sources.live)):
            yield from supply.refresh(self.sources.live)

    def checks(self, usage: NodeUsage) -> Iterator[Check]:
        for need in self.needs.claims:
            if (allocation := _allocation(usage, need)) and allocation.node_selector:
                name = need.tracked.claim.metadata.name if need.tracked else ""
                passes = matching(usage.table, allocation.node_selector)
                yield Blocker(DeviceReason.ELSEWHERE, name), passes
        for nodes, supply in self._by_nodes(self._open(usage)):
            why = supply.tally(usage).why * nodes
            for blocker, code in supply.blockers.items():
                if blocker:
                    yield blocker, why != code

    def reserve(self, usage: NodeUsage, pod: Pod, row: int) -> Held:
        needs, plans = self.sources.resolver.needs(pod), []
        open_: list[tuple[Tracked | None, DeviceClaim, extended.Extended | None]] = []
        for need in needs.claims:
            if allocation := _allocation(usage, need):
                plans.append(Planned(need.tracked, allocation))
            else:
                open_.append((need.tracked, need.asked, None))
        if served := [each for each in needs.resources if usage.table.is_delegated(each)[row]]:
            made = extended.claim_for(pod, served, self.sources.inventory.class_for)
            open_.append((None, made.claim, made))
        if open_:
            asked = [claim for _, claim, _ in open_]
            cost = functools.partial(self._cost, usage, pod, row)
            results = self.sources.supply_for(asked).allocate(usage, row, asked, cost)
            for (tracked, _, extra), result in zip(open_, results, strict=True):
                plans.append(Planned(tracked, result, extra))
        uses = (Uses(each.tracked.claim.key) for each in plans if each.tracked)
        given = (result for each in plans for result in each.allocation.devices.results)
        devices = tuple(result.id for result in given if not result.admin_access)
        return Held((*plans, *uses), devices=devices)

    @property
    def couples(self) -> bool:
        return True

    def capacity(self, usage: NodeUsage, per_node: Counts) -> Counts:
        capacity: Counts = np.minimum(per_node, self._room(usage))
        return capacity

    def tightness(self, usage: NodeUsage) -> Scores | None:
        if not self._by_nodes(self._own):
            return None
        room = np.minimum(self._room(usage), 1023)
        tightness: Scores = room / (room + 1)
        return tightness

    def limit(self, per_node: Counts) -> int:
        most = int(per_node.max() if self._on_one_node else per_node.sum())
        if any(need.shared for need in self.needs.claims):
            most = min(most, MOST_CONSUMERS)
        return most

    def explanation(self) -> str:
        claim = self._on_one_node
        return f" on one node, as they share the ResourceClaim {claim}" if claim else ""

    @functools.cached_property
    def _on_one_node(self) -> str:
        """Names a shared claim that can only get devices of one node's own."""
        for need in self.needs.claims:
            unallocated = need.tracked and not need.tracked.claim.status.allocation
            shares_devices = need.shared and unallocated and need.asked.requests
            if need.tracked and shares_devices and not self._supply([need.asked]).networked:
                return need.tracked.claim.metadata.name
        return ""

    @functools.cached_property
    def _own(self) -> tuple[int, ...]:
        """The indexes of the claims that each of the pods needs devices for."""
        claims = self.needs.claims
        return tuple(n for n in self._open(self.sources.live) if not claims[n].shared)

    @property
    def allocates(self) -> bool:
        return bool(self._own or self.needs.resources)

    def _open(self, usage: NodeUsage) -> tuple[int, ...]:
        return tuple(n for n, need in enumerate(self.needs.claims) if not _allocation(usage, need))

    def _supply(self, asked: Sequence[DeviceClaim]) -> Supply:
        return self.sources.supply_for(asked)

    def _room(self, usage: NodeUsage) -> Counts:
        room = np.full(usage.table.size, ANY_NUMBER)
        for nodes, supply in self._by_nodes(self._own):
            room = np.where(nodes, supply.tally(usage).pods, room)
        return room

    def _by_nodes(self, open_: tuple[int, ...]) -> list[tuple[Mask, Supply]]:
        """Groups the nodes by which of the extended resources they serve through DRA."""
        if (known := self._supplies.get(open_)) is not None:
            return known
        table, resources = self.sources.live.table, self.needs.resources
        groups: list[tuple[Mask, tuple[str, ...]]] = [(table.present, ())]
        for resource in resources:
            by_dra = table.is_delegated(resource)
            halves = (((n & by_dra, (*r, resource)), (n & ~by_dra, r)) for n, r in groups)
            groups = [each for each in itertools.chain(*halves) if each[0].any()]
        known = self._supplies[open_] = []
        for nodes, served in groups:
            asked = [self.needs.claims[index].asked for index in open_]
            if served:
                class_for = self.sources.inventory.class_for
                asked.append(extended.claim_for(self.pod, served, class_for).claim)
            if asked:
                known.append((nodes, self._supply(asked)))
        return known

    def _cost(self, usage: NodeUsage, pod: Pod, row: int, offer: Offer) -> int:
        """Ranks a device: last if it is not free yet, and late if other members could use it."""
        live, claims = self.sources.live, self.sources.claims
        wanted = sum(
            supply.wants(row, offer)
            for other in self.others
            for _, supply in other._by_nodes(other._own)
        )
        busy = offer.id in claims.naming
        if usage is not live:
            # A reservation is planned on empty nodes, but should keep what the pod can have now.
            holders = (each.pod for each in live.on[row] if offer.id in each.devices)
            busy = offer.id in claims.pinned or any(each is not pod for each in holders)
        return wanted + busy * ANY_NUMBER


def _allocation(usage: NodeUsage, need: Need) -> AllocationResult | None:
    """Returns the claim's allocation, or the one that a placed pod which shares it has planned."""
    if need.tracked is None:
        return None
    claim = need.tracked.claim
    if claim.status.allocation or not need.shared:
        return claim.status.allocation
    marks = (mark for each in usage.marked(Uses(claim.key)) for mark in each.marks)
    plans = (mark for mark in marks if isinstance(mark, Planned) and mark.tracked is need.tracked)
    return next((each.allocation for each in plans), None)
