"""Gangs that did not fit, and which changes are worth planning them again for."""

from collections import defaultdict
from typing import NamedTuple

from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.planning.accounting import Requests
from regang_controller.scheduler.planning.demand import Demand
from regang_controller.scheduler.planning.fit import slots
from regang_controller.scheduler.planning.node_filters import node_fit
from regang_controller.scheduler.planning.occupancy import Occupancy
from regang_controller.scheduler.planning.shapes import NodeRules
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.table import Counts
from regang_controller.scheduler.snapshot import Changes, Snapshot

EVERY_PRIORITY = -(2**31)


class Slot(NamedTuple):
    """Room for one pod, once those that it may evict have gone."""

    rules: NodeRules
    requests: Requests
    counting_from: int

    def supply(self, occupancy: Occupancy) -> Steps[int]:
        return int((yield from self.by_node(occupancy)).sum())

    def by_node(self, occupancy: Occupancy) -> Steps[Counts]:
        yield from occupancy.prepare_usage([name for name, _ in self.requests], self.counting_from)
        allowed = node_fit(occupancy.table, self.rules).allowed
        return slots(occupancy, self.requests, self.counting_from) * allowed


class Shortage(NamedTuple):
    """Proof that a gang cannot fit, which is cheap to check again and shared by its likes."""

    slot: Slot
    wanted: int
    for_good: bool
    """Even empty nodes would not have enough."""


def shortage_of(snapshot: Snapshot, demand: Demand) -> Steps[Shortage | None]:
    outranks = min(snapshot.occupancy.priorities, default=demand.priority) < demand.priority
    counting_from = demand.priority if demand.may_preempt and outranks else EVERY_PRIORITY
    spare = sum(len(batch.pods) for batch in demand.batches) - demand.needed
    alike: defaultdict[Slot, list[int]] = defaultdict(lambda: [0, 0])
    for batch in demand.batches:
        slot = Slot(batch.shape.rules, batch.shape.footprint.requests, counting_from)
        alike[slot][batch.required] += len(batch.pods)
    found = None
    for slot, (optional, required) in alike.items():
        wanted = required + max(optional - spare, 0)
        if (yield from slot.supply(snapshot.occupancy)) < wanted:
            ever = slot._replace(counting_from=EVERY_PRIORITY)
            if (yield from ever.supply(snapshot.floor)) < wanted:
                return Shortage(slot, wanted, for_good=True)
            found = found or Shortage(slot, wanted, for_good=False)
        yield
    return found


class Waiting:
    def __init__(self) -> None:
        self.gangs: dict[Gang, Shortage | None] = {}
        self.by_namespace: dict[str, dict[Gang, None]] = {}
        self._short: dict[bool, dict[Slot, dict[Gang, int]]] = {False: {}, True: {}}
        self._unproven: dict[Gang, None] = {}
        self._sociable: dict[Gang, None] = {}
        self._with_claims: dict[Gang, None] = {}

    def add(self, gang: Gang, shortage: Shortage | None, *, sociable: bool, claims: bool) -> None:
        """`sociable` gangs may be helped by a pod's arrival, through affinity or spread."""
        self.gangs[gang] = shortage
        self.by_namespace.setdefault(gang.key.namespace, {})[gang] = None
        if shortage:
            self._short[shortage.for_good].setdefault(shortage.slot, {})[gang] = shortage.wanted
            return
        self._unproven[gang] = None
        if sociable:
            self._sociable[gang] = None
        if claims:
            self._with_claims[gang] = None

    def add_for_claims(self, gang: Gang) -> None:
        self.gangs[gang] = self._with_claims[gang] = None

    def discard(self, gang: Gang) -> None:
        if gang not in self.gangs:
            return
        if neighbours := self.by_namespace.get(gang.key.namespace):
            neighbours.pop(gang, None)
            if not neighbours:
                del self.by_namespace[gang.key.namespace]
        if shortage := self.gangs.pop(gang):
            alike = self._short[shortage.for_good]
            del alike[shortage.slot][gang]
            if not alike[shortage.slot]:
                del alike[shortage.slot]
        for group in (self._unproven, self._sociable, self._with_claims):
            group.pop(gang, None)

    def helped_by(self, changes: Changes, snapshot: Snapshot) -> Steps[list[Gang]]:
        helped: dict[Gang, None] = {}
        if changes.storage:
            helped |= self._with_claims
        if changes.arrived:
            helped |= self._sociable
        if changes.freed or changes.nodes:
            helped |= self._unproven
            for for_good in (False, True) if changes.nodes else (False,):
                for slot, gangs in self._short[for_good].items():
                    supply = yield from slot.supply(
                        snapshot.floor if for_good else snapshot.occupancy
                    )
                    if supply:
                        helped |= {gang: None for gang, wanted in gangs.items() if wanted <= supply}
                    yield
        return list(helped)
