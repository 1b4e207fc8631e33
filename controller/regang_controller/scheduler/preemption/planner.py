"""Which pods a gang may evict, and making room for it by doing so."""

from regang.groups.membership import gang_key
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.preemption.preemption import Eviction, preempt
from regang_controller.scheduler.preemption.victims import VictimGroup
from regang_controller.scheduler.sources.adapters import declare
from regang_controller.scheduler.sources.declaration import Declaration
from regang_controller.scheduler.view import View

# A pod that outlives its grace period by this much is stuck, and nobody waits for it.
STUCK_AFTER = 15.0


class PreemptionPlanner:
    """Decides which pods one gang may evict, and which of them must go together."""

    def __init__(self, view: View, gang: PodGroupInfo, simulation: Simulation, now: float) -> None:
        self._view = view
        self._gang = gang
        self._simulation = simulation
        self._now = now
        self._priority = simulation.demand.priority
        self._victim_groups: dict[PodGroupInfo, VictimGroup] = {}

    def plan(self) -> Pausable[Eviction | None]:
        """Returns the cheapest eviction that lets the whole gang fit, if there is one."""
        cache = self._view.cache
        lowest = min(cache.usage.priorities, default=self._priority)
        if not self._simulation.demand.may_preempt or lowest >= self._priority:
            return None
        eviction = yield from preempt(self._simulation, self._victim_group_of, cache.budgets)
        return eviction if eviction and (eviction.victims or eviction.leaving) else None

    def gone_by(self, pod: Pod) -> float | None:
        """When a pod that is on its way out will count as stuck."""
        if stamp := pod.metadata.deletion_timestamp:
            return epoch(stamp) + STUCK_AFTER
        if eviction := self._view.pending_evictions.get(pod.metadata.uid):
            return eviction.at + STUCK_AFTER
        return None

    def _victim_group_of(self, pod_info: PodInfo) -> VictimGroup | None:
        pod, view = pod_info.pod, self._view
        # A static pod goes on running when its mirror is deleted.
        if pod.spec.priority >= self._priority or pod.owner("Node"):
            return None
        if (gone_by := self.gone_by(pod)) is not None:
            return VictimGroup([pod_info], leaving=True) if self._now < gone_by else None
        key = gang_key(pod) if view.gangs.is_ours(pod) else None
        if key is None or (gang := view.gangs.by_key.get(key)) is None:
            return VictimGroup([pod_info])
        if gang is self._gang:
            return None
        if gang not in self._victim_groups:
            self._victim_groups[gang] = self._whole(gang)
        group = self._victim_groups[gang]
        return group if group.pod_infos else VictimGroup([pod_info])

    def _whole(self, gang: PodGroupInfo) -> VictimGroup:
        """Returns the members that go together; none if they are independent."""
        view, pod_infos = self._view, self._view.cache.pod_infos
        declared = declare(gang.key, gang.active.values(), view.gangs.pod_groups.get(gang.key))
        if not isinstance(declared, Declaration):
            return VictimGroup([])
        counts = gang.member_counts(declared, pod_infos)
        spare = max(-counts.short, 0)
        if declared.minimum == 1 or spare >= len(counts.bound):
            return VictimGroup([])
        # A member that outranks the preemptor stays, but shields no other.
        lower = [pod for pod in counts.bound if pod.spec.priority < self._priority]
        return VictimGroup([pod_infos[pod.metadata.uid] for pod in lower], spare)
