"""A gang that has waited long has room kept for it as that room comes free.

Of the gangs that could use the same nodes, one at a time has a reservation.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from regang.api import names
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.scheduler import metrics
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.nominator import Nomination, Nominator, Purpose
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.pod_sets import Demand, demand_of
from regang_controller.scheduler.queue.active import ActiveQueue
from regang_controller.scheduler.reservation.backfill import (
    end_in_time,
    expected_start,
    room_to_reserve,
    usable,
)
from regang_controller.settings import Settings

# After an expiry, the pods that it held back get the room before anyone reserves it again.
_PAUSE = 1.0


@dataclass(eq=False, frozen=True)
class Reservation:
    """The nodes on which room is kept for one gang, and until when."""

    gang: PodGroupInfo
    version: int
    priority: int
    nodes: frozenset[str]
    expires: float


class Reservations:
    """Grants, keeps and ends the reservations of gangs that have waited long."""

    def __init__(
        self,
        cache: SchedulerCache,
        nominator: Nominator,
        event_queue: EventQueue,
        settings: Settings,
    ) -> None:
        self._event_queue = event_queue
        self._cache = cache
        self._nominator = nominator
        self._settings = settings
        self._candidates = ActiveQueue()
        self._passed_over: dict[PodGroupInfo, None] = {}
        """Candidates again once a reservation ends."""
        self._demands: dict[PodGroupInfo, tuple[Demand, int]] = {}
        """With the gang's version when it asked."""
        self._held: dict[PodGroupInfo, Reservation] = {}
        self._paused_until = 0.0

    def request(self, gang: PodGroupInfo, demand: Demand, now: float) -> float | None:
        """Asks for a reservation for a gang that could fit. Returns when to ask again."""
        if reservation := self._held.get(gang):
            return reservation.expires
        if now < (eligible := gang.since + self._settings.reserve_after):
            return eligible
        self._demands[gang] = demand, gang.version
        self._candidates.add(gang)
        return None

    def review(self, gang: PodGroupInfo, now: float) -> None:
        """Ends the gang's reservation if it has expired or the gang has changed."""
        self._forget_request(gang)
        expired = (
            gang.reserved_at is not None and now >= gang.reserved_at + self._settings.reserve_for
        )
        if (held := self._held.get(gang)) and (expired or held.version != gang.version):
            self._release(gang)
        if expired:
            gang.since, gang.reserved_at = now, None
            self._paused_until = now + _PAUSE
            self._event_queue.post_later(_PAUSE, self._event_queue.wake)

    def withdraw(self, gang: PodGroupInfo) -> None:
        self._forget_request(gang)
        if gang in self._held:
            self._release(gang)

    def on_node(self, name: str) -> list[PodGroupInfo]:
        """The gangs whose reservations must be made again, since they include that node.

        Each is released in its gang's own cycle, so that no younger gang asks ahead of it.
        """
        gangs = [gang for gang, held in self._held.items() if name in held.nodes]
        for gang in gangs:
            gang.version += 1
        return gangs

    def gives_way(
        self,
        owner: Hashable,
        nomination: Nomination,
        gang: PodGroupInfo,
        pods: Sequence[Pod],
        now: float,
    ) -> bool:
        """Whether the gang may use a reservation's room. A steered retry always may."""
        return (
            owner is self._held.get(gang)
            or gang.partial_since is not None
            or all(names.STEERED in pod.metadata.labels for pod in pods)
            or end_in_time(pods, now, nomination.backfill_by)
        )

    def note(self, gang: PodGroupInfo) -> str:
        """Returns the sentence about its reservation for the gang's message, if it has one."""
        if reservation := self._held.get(gang):
            count = len(reservation.nodes)
            until = timestamp(reservation.expires)
            return f". Room on {count} node{'s' * (count > 1)} is reserved for it until {until}"
        return ""

    def wanted(self, now: float) -> bool:
        """Whether `grant` has a candidate to consider."""
        return bool(self._candidates) and now >= self._paused_until

    def grant(self, now: float) -> Pausable[PodGroupInfo | None]:
        """Considers the next candidate, and returns it if it got a reservation."""
        gang, cache = self._candidates.pop(), self._cache
        (demand, version), rows = self._demands[gang], cache.table.rows
        of_use = yield from usable(cache.daemon_only, demand)
        overlapping = [
            held for held in self._held.values() if any(of_use[rows[name]] for name in held.nodes)
        ]
        if any(held.priority >= demand.priority for held in overlapping):
            self._passed_over[gang] = None
            return None
        del self._demands[gang]
        if demand.filter_names():
            demand = yield from demand_of(cache.usage, cache.filters, demand.members)
        began = gang.reserved_at or now
        places, start = yield from self._nominator.without(
            lambda owner, _: owner in overlapping, self._plan(gang, demand, began, now)
        )
        if not places:
            return None
        for held in overlapping:
            self._release(held.gang)
            held.gang.reserved_at = None
        gang.reserved_at, expires = began, began + self._settings.reserve_for
        nodes = frozenset(cache.table.names[each.row] for each in places)
        held = self._held[gang] = Reservation(gang, version, demand.priority, nodes, expires)
        self._nominator.put(
            held, Nomination.of(Purpose.RESERVATION, demand.priority, places, start)
        )
        metrics.RESERVED.inc(len(places))
        return gang

    def room_for(self, gang: PodGroupInfo, demand: Demand) -> Pausable[list[PodInfo]]:
        """Chooses the places to keep for the gang, without keeping them."""
        cache = self._cache
        bound = [cache.pod_infos[uid] for uid in gang.active if uid in cache.pod_infos]
        return room_to_reserve(cache.usage, cache.daemon_only, demand, bound)

    def _plan(
        self, gang: PodGroupInfo, demand: Demand, began: float, now: float
    ) -> Pausable[tuple[list[PodInfo], float]]:
        """Returns the places to reserve, and when they are expected to be free."""
        places = yield from self.room_for(gang, demand)
        guess = began + self._settings.reserve_after
        return places, expected_start(self._cache.usage, places, now, guess)

    def _forget_request(self, gang: PodGroupInfo) -> None:
        if self._demands.pop(gang, None):
            self._candidates.discard(gang)
            self._passed_over.pop(gang, None)

    def _release(self, gang: PodGroupInfo) -> None:
        held = self._held.pop(gang)
        metrics.RESERVED.dec(len(self._nominator.by_owner[held].places))
        self._nominator.put(held, None)
        for candidate in self._passed_over:
            self._candidates.add(candidate)
        self._passed_over.clear()
