"""One gang's reservation, and how it is planned beside the others."""

import asyncio
import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regang.api.reservations import Holder, Purpose
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.foreign_pods import ForeignPendingPods
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.nominator import Nomination, Nominator
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.pod_sets import Members, demand_of
from regang_controller.scheduler.reservation.backfill import expected_start
from regang_controller.scheduler.reservation.identity import is_later_attempt
from regang_controller.scheduler.reservation.planning import Plan, Situation, plan, standby_places
from regang_controller.scheduler.reservation.rooms import Room


@dataclass(eq=False, kw_only=True)
class Reservation:
    """The room that is kept for one gang, or for the next attempt of one that has failed."""

    name: str
    holder: Holder
    priority: int
    priority_class: str
    rooms: dict[str, Room] = field(default_factory=dict)
    """By node."""
    members: Members | None = None
    """The pods to plan for. Until a retry's pods exist, the failed attempt's stand in for them."""
    gang: PodGroupInfo | None = None
    """The gang that waits for this room, once it exists."""
    version: int = -1
    """The gang's version when `members` was last set."""
    complete: bool = False
    """Whether every pod that the gang needs has a place."""
    free: dict[str, str] = field(default_factory=dict)
    """By uid, the node of each pod whose place is free already."""
    timer: asyncio.TimerHandle | None = None

    @property
    def is_retry(self) -> bool:
        return self.holder.purpose is Purpose.RETRY

    @property
    def rank(self) -> tuple[int, bool, float, str]:
        """Reservations choose their nodes in this order, so no two wait for each other."""
        return -self.priority, not self.is_retry, self.holder.since, self.name

    @property
    def nodes(self) -> list[str]:
        """The nodes on which room is kept, without those on standby."""
        return [node for node, room in self.rooms.items() if not room.standby]

    def is_for(self, member: Pod) -> bool:
        """Whether a pod that has this reservation's name may use it. A failed attempt's may not."""
        return self.holder.failed is None or is_later_attempt(member, self.holder.failed)


class Standby(NamedTuple):
    """Owns, in the nominator, a reservation's claims on nodes that have nothing free."""

    of: Reservation


@dataclass(frozen=True)
class Planned:
    """The outcome of planning one reservation."""

    plan: Plan
    standby: list[PodInfo]
    backfill_by: float
    provisional: bool
    """Some free room was left to another scheduler's pods, and may be there still in a moment."""


class Planner:
    """Plans one reservation at a time against the cluster and the other reservations."""

    def __init__(
        self, cache: SchedulerCache, nominator: Nominator, foreign_pods: ForeignPendingPods
    ) -> None:
        self._cache = cache
        self._nominator = nominator
        self._foreign_pods = foreign_pods

    def plan(
        self, own: Reservation, others: Sequence[Reservation], now: float, guess: float
    ) -> Pausable[Planned]:
        """Plans `own`. Pods in its way that have no deadline are expected to end at `guess`."""
        behind = [each for each in others if each.rank > own.rank]

        def gives_way(owner: Hashable, _: Nomination) -> bool:
            if not isinstance(owner, Reservation):
                return isinstance(owner, Standby)
            return owner is own or (owner in behind and not _resists(owner, own))

        with self._without_failed_attempts([own, *others]):
            return (
                yield from self._nominator.without(gives_way, self._plan(own, others, now, guess))
            )

    def _plan(
        self, own: Reservation, others: Sequence[Reservation], now: float, guess: float
    ) -> Pausable[Planned]:
        cache, members = self._cache, own.members
        assert members is not None
        usage, daemon_only = cache.usage, cache.daemon_only
        # A failed attempt's volumes say nothing about the next attempt's.
        filters = [each for each in cache.filters if own.gang or each.plans_retries]
        demand = yield from demand_of(usage, filters, members)
        kept = self._rows([*own.nodes, *(pod.spec.node_name for pod in members.pending)])
        on_standby = self._rows([node for node, room in own.rooms.items() if room.standby])
        contested = set(self._rows(self._foreign_pods.contested(now))) - {*kept, *on_standby}
        uids = (pod.metadata.uid for pod in members.bound)
        staying = [cache.pod_infos[uid] for uid in uids if uid in cache.pod_infos]
        of_retries = []
        for other in others:
            if other.rank < own.rank:
                nomination = self._nominator.by_owner.get(other)
                staying += nomination.places if nomination else ()
            elif _resists(other, own):
                of_retries += self._rows(other.nodes)
        blamed = self._rows([own.holder.blamed])
        situation = Situation(
            staying=staying, kept=kept, blamed=blamed, contested=contested, of_retries=of_retries
        )
        found = yield from plan(usage, daemon_only, demand, situation)
        standby = []
        is_settled = found.complete and not found.occupied
        if self._foreign_pods and (not is_settled or any(p.row in blamed for p in found.free)):
            standby = standby_places(usage, daemon_only, demand, found, on_standby)
        backfill_by = 0.0 if own.is_retry else expected_start(usage, found.places, now, guess)
        return Planned(found, standby, backfill_by, provisional=bool(contested))

    def _rows(self, nodes: Sequence[str]) -> list[int]:
        rows = self._cache.table.rows
        return [rows[node] for node in nodes if node in rows]

    @contextlib.contextmanager
    def _without_failed_attempts(self, reservations: Sequence[Reservation]) -> Iterator[None]:
        """Counts the room of the members that are still stopping as free, and not twice."""
        usage, known = self._cache.usage, self._cache.pod_infos
        pods = (pod for each in reservations if each.members for pod in each.members.pending)
        uids = {pod.metadata.uid for pod in pods if pod.spec.node_name}
        stopping = [known[uid] for uid in uids if uid in known]
        for pod_info in stopping:
            usage.remove(pod_info)
        try:
            yield
        finally:
            for pod_info in stopping:
                usage.add(pod_info)


def _resists(behind: Reservation, ahead: Reservation) -> bool:
    """Whether a reservation keeps its nodes from one that goes first, if that can do without."""
    return behind.is_retry and behind.priority == ahead.priority
