"""Everything that a scheduling cycle reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from regang.kube.pods import Pod
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.foreign_pods import ForeignPendingPods
from regang_controller.scheduler.cache.gangs import Gangs
from regang_controller.scheduler.cache.nominator import Nominator
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.decisions import Decision
from regang_controller.scheduler.placement.pod_sets import Members
from regang_controller.scheduler.reservation.reservations import Reservations
from regang_controller.scheduler.status import Status
from regang_controller.scheduler.writers.evictor import PendingEviction
from regang_controller.settings import Settings


class Hooks(Protocol):
    """Lets the workflow engine's rules overrule a cycle. None lets the cycle go on."""

    def before_placing(
        self, gang: PodGroupInfo, counts: MemberCounts, now: float
    ) -> Decision | None:
        """Is asked before any node is looked at."""

    def on_no_room(self, gang: PodGroupInfo, members: Members) -> Decision | None:
        """Is asked when the gang does not fit, before preemption."""

    def on_unsupported(self, gang: PodGroupInfo) -> Decision | None:
        """Is asked when the gang needs something that this scheduler does not model."""


@dataclass(frozen=True, kw_only=True, slots=True)
class View:
    """The cluster and the scheduler's commitments. They change only between cycles."""

    settings: Settings
    cache: SchedulerCache
    gangs: Gangs
    nominator: Nominator
    reservations: Reservations
    foreign_pods: ForeignPendingPods
    pending_evictions: Mapping[str, PendingEviction]
    awaited_pre_bind: Callable[[PodGroupInfo], tuple[Status, float] | None]
    nodes_to_avoid: Callable[[Pod], tuple[str, ...]]
    hooks: Hooks
