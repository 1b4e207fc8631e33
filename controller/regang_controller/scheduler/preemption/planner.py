"""Which pods a gang may evict, and making room for it by doing so."""

from regang.groups.membership import gang_key
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.declarations import Declaration, declare
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.preemption.preemption import Eviction, preempt
from regang_controller.scheduler.preemption.victims import VictimGroup
from regang_controller.scheduler.state import State

# A pod that outlives its grace period by this much is stuck, and nobody waits for it.
_STUCK_AFTER = 15.0


class PreemptionPlanner:
    """One attempt at preemption."""

    def __init__(
        self, state: State, gang: PodGroupInfo, simulation: Simulation, now: float
    ) -> None:
        self._state = state
        self._gang = gang
        self._simulation = simulation
        self._now = now
        self._priority = simulation.demand.priority
        self._victim_groups: dict[PodGroupInfo, VictimGroup] = {}

    def plan(self) -> Pausable[Eviction | None]:
        cache = self._state.cache
        lowest = min(cache.usage.priorities, default=self._priority)
        if not self._simulation.demand.may_preempt or lowest >= self._priority:
            return None
        eviction = yield from preempt(self._simulation, self._victim_group_of, cache.budgets)
        return eviction if eviction and (eviction.victims or eviction.leaving) else None

    def gone_by(self, pod: Pod) -> float | None:
        """When a pod that is on its way out will count as stuck."""
        if stamp := pod.metadata.deletion_timestamp:
            return epoch(stamp) + _STUCK_AFTER
        if ending := self._state.evictor.pending_evictions.get(pod.metadata.uid):
            return ending.at + _STUCK_AFTER
        return None

    def _victim_group_of(self, pod_info: PodInfo) -> VictimGroup | None:
        pod, state = pod_info.pod, self._state
        # A static pod goes on running when its mirror is deleted.
        if pod.spec.priority >= self._priority or pod.owner("Node"):
            return None
        if (gone_by := self.gone_by(pod)) is not None:
            return VictimGroup([pod_info], leaving=True) if self._now < gone_by else None
        key = gang_key(pod) if state.is_ours(pod) else None
        if key is None or (gang := state.gangs.get(key)) is None:
            return VictimGroup([pod_info])
        if gang is self._gang:
            return None
        if gang not in self._victim_groups:
            self._victim_groups[gang] = self._whole(gang)
        group = self._victim_groups[gang]
        return group if group.pod_infos else VictimGroup([pod_info])

    def _whole(self, gang: PodGroupInfo) -> VictimGroup:
        """Empty if the members do not depend on each other."""
        state, pod_infos = self._state, self._state.cache.pod_infos
        declared = declare(gang.key, gang.active.values(), state.groups.get(gang.key))
        if not isinstance(declared, Declaration):
            return VictimGroup([])
        member_counts = gang.member_counts(declared, pod_infos)
        spare = max(-member_counts.short, 0)
        if declared.minimum == 1 or spare >= len(member_counts.bound):
            return VictimGroup([])
        # A member that outranks the preemptor stays, but shields no other.
        lower = [pod for pod in member_counts.bound if pod.spec.priority < self._priority]
        return VictimGroup([pod_infos[pod.metadata.uid] for pod in lower], spare)
