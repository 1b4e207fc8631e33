"""Which pods a gang may evict, and making room for it by doing so."""

from regang.api.membership import gang_key
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler.declarations import Declaration, declare
from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.planning.occupancy import Resident
from regang_controller.scheduler.planning.preemption import Eviction, preempt
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.trial import Trial
from regang_controller.scheduler.planning.victims import Unit
from regang_controller.scheduler.state import State

# A pod that outlives its grace period by this much is stuck, and nobody waits for it.
_STUCK_AFTER = 15.0


class Evictions:
    """One attempt at preemption."""

    def __init__(self, state: State, gang: Gang, trial: Trial, now: float) -> None:
        self._state = state
        self._gang = gang
        self._trial = trial
        self._now = now
        self._priority = trial.demand.priority
        self._units: dict[Gang, Unit] = {}

    def plan(self) -> Steps[Eviction | None]:
        snapshot = self._state.snapshot
        lowest = min(snapshot.occupancy.priorities, default=self._priority)
        if not self._trial.demand.may_preempt or lowest >= self._priority:
            return None
        eviction = yield from preempt(self._trial, self._unit_of, snapshot.budgets)
        return eviction if eviction and (eviction.victims or eviction.leaving) else None

    def gone_by(self, pod: Pod) -> float | None:
        """When a pod that is on its way out will count as stuck."""
        if stamp := pod.metadata.deletion_timestamp:
            return epoch(stamp) + _STUCK_AFTER
        if ending := self._state.endings.doomed.get(pod.metadata.uid):
            return ending.at + _STUCK_AFTER
        return None

    def _unit_of(self, resident: Resident) -> Unit | None:
        pod, state = resident.pod, self._state
        # A static pod goes on running when its mirror is deleted.
        if pod.spec.priority >= self._priority or pod.owner("Node"):
            return None
        if (gone_by := self.gone_by(pod)) is not None:
            return Unit([resident], leaving=True) if self._now < gone_by else None
        key = gang_key(pod) if state.is_ours(pod) else None
        if key is None or (gang := state.gangs.get(key)) is None:
            return Unit([resident])
        if gang is self._gang:
            return None
        if gang not in self._units:
            self._units[gang] = self._whole(gang)
        unit = self._units[gang]
        return unit if unit.residents else Unit([resident])

    def _whole(self, gang: Gang) -> Unit:
        """Empty if the members do not depend on each other."""
        state, residents = self._state, self._state.snapshot.residents
        declared = declare(gang.key, gang.active.values(), state.groups.get(gang.key))
        if not isinstance(declared, Declaration):
            return Unit([])
        roll = gang.roll(declared, residents)
        spare = max(-roll.short, 0)
        if declared.minimum == 1 or spare >= len(roll.bound):
            return Unit([])
        # A member that outranks the preemptor stays, but shields no other.
        lower = [pod for pod in roll.bound if pod.spec.priority < self._priority]
        return Unit([residents[pod.metadata.uid] for pod in lower], spare)
