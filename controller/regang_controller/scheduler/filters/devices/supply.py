"""Counts how many pods with the same claims each node has devices for, and keeps that current."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from regang.kube.dra import AllocationResult, DeviceClaim, DeviceId
from regang_controller.scheduler.cache.node_table import Counts
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.filters.devices import allocator, problems
from regang_controller.scheduler.filters.devices.claims import Claims
from regang_controller.scheduler.filters.devices.inventory import Inventory, Offer
from regang_controller.scheduler.filters.devices.problems import DeviceReason, Posed
from regang_controller.scheduler.filters.reasons import Blocker
from regang_controller.scheduler.pausable import Pausable, finish

ANY_NUMBER = 2**31
_GAVE_UP = Blocker(DeviceReason.UNMODELLED, "too many combinations of devices to search")


@dataclass(slots=True)
class Tally:
    """The answer for each node, under one `NodeUsage`."""

    pods: Counts
    why: Counts
    """An index into `Supply.blockers`, for the nodes that take no pod."""
    seen: Counts
    networked: list[bool] = field(default_factory=list)


class Supply:
    """Answers for one list of unallocated claims. Only nodes that have changed are looked at."""

    def __init__(
        self, live: NodeUsage, inventory: Inventory, claims: Claims, asked: Sequence[DeviceClaim]
    ) -> None:
        self._live = live
        self._inventory = inventory
        self._claims = claims
        self._asked = asked
        self.version = inventory.version
        self.blockers: dict[Blocker | None, int] = {None: 0}
        self._tallies: dict[NodeUsage, Tally] = {}
        self._posed: dict[int, tuple[tuple[Offer, ...], Posed]] = {}
        self._distinct: dict[Posed, Posed] = {}
        self._answers: dict[tuple[int, int], tuple[int, int]] = {}
        wanted = [
            problems.expressions_of(each, inventory.classes)
            for claim in asked
            for request in claim.requests
            for each in request.alternatives
        ]
        self.networked = [
            offer
            for offer in inventory.networked
            if any(offer.matches(each) is True for each in wanted)
        ]
        """The devices of use here that placing a pod on one node takes from others too."""

    def tally(self, usage: NodeUsage) -> Tally:
        return finish(self.refresh(usage))

    def refresh(self, usage: NodeUsage) -> Pausable[Tally]:
        size, tally = usage.table.size, self._tallies.get(usage)
        networked = [self._is_free(usage, offer.id) for offer in self.networked]
        if tally is None or len(tally.seen) != size or tally.networked != networked:
            pods, why, seen = np.zeros((3, size), np.int64)
            tally = self._tallies[usage] = Tally(pods, why, seen - 1, networked)
        changes = usage.table.changes + usage.device_changes()
        for row in np.flatnonzero(changes != tally.seen).tolist():
            offers, posed = self._on_row(row)
            free = self._free(usage, offers)
            if (answer := self._answers.get((id(posed), free))) is None:
                answer = self._answer(posed, free)
            tally.pods[row], tally.why[row] = answer
            tally.seen[row] = changes[row]
            yield
        return tally

    def allocate(
        self,
        usage: NodeUsage,
        row: int,
        claims: Sequence[DeviceClaim],
        cost: Callable[[Offer], int],
    ) -> list[AllocationResult]:
        """Allocates these claims, which are like those asked, on a node that can take them."""
        offers, posed = self._on_row(row)
        free, costs = self._free(usage, offers), [cost(offer) for offer in offers]
        order = tuple(sorted(range(len(offers)), key=costs.__getitem__))
        choices = None
        # A reservation may repeat its moves in another order, and then asks for devices in use.
        for among, preference in ((free, order), (free, ()), (-1, ())):
            if choices is None:
                with contextlib.suppress(allocator.GaveUp):
                    choices = allocator.allocate(posed.problem, among, preference)
        assert choices is not None
        left, node = iter(choices), usage.table.names[row]
        return [
            problems.allocation_of(
                self._inventory, claim, [next(left) for _ in claim.requests], offers, node
            )
            for claim in claims
        ]

    def wants(self, row: int, offer: Offer) -> bool:
        """Whether any of the requests could use that device of the node's."""
        offers, posed = self._on_row(row)
        bit = 1 << offers.index(offer)
        return any(each.candidates & bit for one in posed.problem.requests for each in one.options)

    def _on_row(self, row: int) -> tuple[tuple[Offer, ...], Posed]:
        offers, known = self._inventory.on_row(row), self._posed.get(row)
        if known is None or known[0] != offers:
            posed = problems.pose(self._inventory, self._asked, offers)
            known = self._posed[row] = offers, self._distinct.setdefault(posed, posed)
        return known

    def _is_free(self, usage: NodeUsage, device: DeviceId) -> bool:
        # Any other usage is that of empty nodes, on which the pinned devices have come free.
        return device not in usage.devices and not (
            usage is self._live and device in self._claims.pinned
        )

    def _free(self, usage: NodeUsage, offers: Sequence[Offer]) -> int:
        return sum(1 << n for n, offer in enumerate(offers) if self._is_free(usage, offer.id))

    def _answer(self, posed: Posed, free: int) -> tuple[int, int]:
        try:
            pods = 0 if posed.error else allocator.how_many(posed.problem, free)
            blocker = (
                (posed.error or problems.why_not(self._asked, posed, free)) if pods == 0 else None
            )
        except allocator.GaveUp:
            pods, blocker = 0, _GAVE_UP
        if len(self._answers) > 4096:
            self._answers.clear()
        why = self.blockers.setdefault(blocker, len(self.blockers))
        answer = self._answers[id(posed), free] = ANY_NUMBER if pods is None else pods, why
        return answer
