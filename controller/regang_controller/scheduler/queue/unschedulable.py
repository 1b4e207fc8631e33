"""Gangs that did not fit, and which changes are worth planning them again for."""

from collections import defaultdict
from typing import NamedTuple

from regang.kube.requests import Requests
from regang_controller.scheduler.cache.cache import Changes, SchedulerCache
from regang_controller.scheduler.cache.node_table import Counts
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.cache.signatures import NodeRules
from regang_controller.scheduler.filters.node_filters import node_fit
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.fit import slots
from regang_controller.scheduler.placement.pod_sets import Demand

EVERY_PRIORITY = -(2**31)


class Slot(NamedTuple):
    """Room for one pod, once those that it may evict have gone."""

    rules: NodeRules
    requests: Requests
    counting_from: int

    def supply(self, usage: NodeUsage) -> Pausable[int]:
        return int((yield from self.by_node(usage)).sum())

    def by_node(self, usage: NodeUsage) -> Pausable[Counts]:
        yield from usage.prepare_usage([name for name, _ in self.requests], self.counting_from)
        allowed = node_fit(usage.table, self.rules).allowed
        return slots(usage, self.requests, self.counting_from) * allowed


class Shortage(NamedTuple):
    """Proof that a gang cannot fit, which is cheap to check again and shared by its likes."""

    slot: Slot
    wanted: int
    unresolvable: bool
    """Even empty nodes would not have enough."""


def shortage_of(cache: SchedulerCache, demand: Demand) -> Pausable[Shortage | None]:
    """Looks for a simple proof that the gang cannot fit, even by preemption."""
    outranks = min(cache.usage.priorities, default=demand.priority) < demand.priority
    counting_from = demand.priority if demand.may_preempt and outranks else EVERY_PRIORITY
    spare = sum(len(pod_set.pods) for pod_set in demand.pod_sets) - demand.needed
    alike: defaultdict[Slot, list[int]] = defaultdict(lambda: [0, 0])
    for pod_set in demand.pod_sets:
        slot = Slot(pod_set.signature.rules, pod_set.signature.footprint.requests, counting_from)
        alike[slot][pod_set.required] += len(pod_set.pods)
    found = None
    for slot, (optional, required) in alike.items():
        wanted = required + max(optional - spare, 0)
        if (yield from slot.supply(cache.usage)) < wanted:
            ever = slot._replace(counting_from=EVERY_PRIORITY)
            if (yield from ever.supply(cache.daemon_only)) < wanted:
                return Shortage(slot, wanted, unresolvable=True)
            found = found or Shortage(slot, wanted, unresolvable=False)
        yield
    return found


class NoRoom(NamedTuple):
    """Says which changes could help a gang that did not fit."""

    shortage: Shortage | None = None
    """If set, only enough room for it helps, and the other fields do not count."""
    depends_on_pods: bool = False
    """A pod's arrival may help, through affinity or spread."""
    filter_names: frozenset[str] = frozenset()
    """A change to an object that one of these filters watches may help."""


class UnschedulableGangs:
    """Holds the gangs that wait for a change, indexed by what could help each."""

    def __init__(self) -> None:
        self.gangs: dict[PodGroupInfo, Shortage | None] = {}
        self.by_namespace: dict[str, dict[PodGroupInfo, None]] = {}
        self._short: dict[bool, dict[Slot, dict[PodGroupInfo, int]]] = {False: {}, True: {}}
        self._unproven: dict[PodGroupInfo, None] = {}
        self._depend_on_pods: dict[PodGroupInfo, None] = {}
        self._by_filter: defaultdict[str, dict[PodGroupInfo, None]] = defaultdict(dict)

    def add(self, gang: PodGroupInfo, no_room: NoRoom) -> None:
        shortage = no_room.shortage
        self.gangs[gang] = shortage
        self.by_namespace.setdefault(gang.key.namespace, {})[gang] = None
        if shortage:
            self._short[shortage.unresolvable].setdefault(shortage.slot, {})[gang] = shortage.wanted
            return
        self._unproven[gang] = None
        if no_room.depends_on_pods:
            self._depend_on_pods[gang] = None
        for name in no_room.filter_names:
            self._by_filter[name][gang] = None

    def add_for_filter(self, gang: PodGroupInfo, name: str) -> None:
        """Adds a gang that only a change to one of that filter's objects can help."""
        self.gangs[gang] = self._by_filter[name][gang] = None

    def discard(self, gang: PodGroupInfo) -> None:
        if gang not in self.gangs:
            return
        if neighbours := self.by_namespace.get(gang.key.namespace):
            neighbours.pop(gang, None)
            if not neighbours:
                del self.by_namespace[gang.key.namespace]
        if shortage := self.gangs.pop(gang):
            alike = self._short[shortage.unresolvable]
            del alike[shortage.slot][gang]
            if not alike[shortage.slot]:
                del alike[shortage.slot]
        for group in (self._unproven, self._depend_on_pods, *self._by_filter.values()):
            group.pop(gang, None)

    def helped_by(self, changes: Changes, cache: SchedulerCache) -> Pausable[list[PodGroupInfo]]:
        """Returns the gangs that may fit after those changes."""
        helped: dict[PodGroupInfo, None] = {}
        for name in sorted(changes.filters):
            helped |= self._by_filter[name]
        if changes.arrived:
            helped |= self._depend_on_pods
        if changes.freed or changes.nodes:
            helped |= self._unproven
            for unresolvable in (False, True) if changes.nodes else (False,):
                for slot, gangs in self._short[unresolvable].items():
                    supply = yield from slot.supply(
                        cache.daemon_only if unresolvable else cache.usage
                    )
                    if supply:
                        helped |= {gang: None for gang, wanted in gangs.items() if wanted <= supply}
                    yield
        return list(helped)
