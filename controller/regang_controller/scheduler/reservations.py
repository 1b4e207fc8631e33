"""A gang that has waited long has room kept for it as that room comes free.

Of the gangs that could use the same nodes, one at a time has a reservation.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from regang.api import names
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.scheduler import metrics
from regang_controller.scheduler.fair_queue import FairQueue
from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.holds import Hold, Holds, Purpose
from regang_controller.scheduler.inbox import Inbox
from regang_controller.scheduler.planning.demand import Demand, demand_of
from regang_controller.scheduler.planning.occupancy import Resident
from regang_controller.scheduler.planning.reservation import (
    end_in_time,
    expected_start,
    room_to_reserve,
    usable,
)
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.snapshot import Snapshot
from regang_controller.settings import Settings

# After an expiry, the pods that it held back get the room before anyone reserves it again.
_PAUSE = 1.0


@dataclass(eq=False, frozen=True)
class Reservation:
    gang: Gang
    version: int
    priority: int
    nodes: frozenset[str]
    expires: float


class Reservations:
    def __init__(self, snapshot: Snapshot, holds: Holds, inbox: Inbox, settings: Settings) -> None:
        self._inbox = inbox
        self._snapshot = snapshot
        self._holds = holds
        self._settings = settings
        self._candidates = FairQueue()
        self._passed_over: dict[Gang, None] = {}
        """Candidates again once a reservation ends."""
        self._demands: dict[Gang, tuple[Demand, int]] = {}
        """With the gang's version when it applied."""
        self._held: dict[Gang, Reservation] = {}
        self._paused_until = 0.0

    def apply(self, gang: Gang, demand: Demand, now: float) -> float | None:
        """For a gang that does not fit, but could. Returns when to apply again."""
        if reservation := self._held.get(gang):
            return reservation.expires
        if now < (eligible := gang.since + self._settings.reserve_after):
            return eligible
        self._demands[gang] = demand, gang.version
        self._candidates.add(gang)
        return None

    def review(self, gang: Gang, now: float) -> None:
        """Before each of the gang's turns."""
        self._forget_application(gang)
        expired = (
            gang.reserved_at is not None and now >= gang.reserved_at + self._settings.reserve_for
        )
        if (held := self._held.get(gang)) and (expired or held.version != gang.version):
            self._release(gang)
        if expired:
            gang.since, gang.reserved_at = now, None
            self._paused_until = now + _PAUSE
            self._inbox.post_later(_PAUSE, self._inbox.ring)

    def withdraw(self, gang: Gang) -> None:
        self._forget_application(gang)
        if gang in self._held:
            self._release(gang)

    def on_node(self, name: str) -> list[Gang]:
        """The gangs whose reservations must be made again, since they include that node.

        Each is released in its gang's own turn, so that no younger gang applies ahead of it.
        """
        gangs = [gang for gang, held in self._held.items() if name in held.nodes]
        for gang in gangs:
            gang.version += 1
        return gangs

    def gives_way(
        self, owner: Hashable, hold: Hold, gang: Gang, pods: Sequence[Pod], now: float
    ) -> bool:
        """A retry that we steered here never waits for what kube-scheduler would ignore."""
        return (
            owner is self._held.get(gang)
            or gang.partial_since is not None
            or all(names.STEERED in pod.metadata.labels for pod in pods)
            or end_in_time(pods, now, hold.backfill_by)
        )

    def note(self, gang: Gang) -> str:
        if reservation := self._held.get(gang):
            count = len(reservation.nodes)
            until = timestamp(reservation.expires)
            return f". Room on {count} node{'s' * (count > 1)} is reserved for it until {until}"
        return ""

    def wanted(self, now: float) -> bool:
        return bool(self._candidates) and now >= self._paused_until

    def grant(self, now: float) -> Steps[Gang | None]:
        """Considers the next candidate, and returns it if it got a reservation."""
        gang, snapshot = self._candidates.pop(), self._snapshot
        (demand, version), rows = self._demands[gang], snapshot.table.rows
        of_use = yield from usable(snapshot.floor, demand)
        rivals = [
            held for held in self._held.values() if any(of_use[rows[name]] for name in held.nodes)
        ]
        if any(held.priority >= demand.priority for held in rivals):
            self._passed_over[gang] = None
            return None
        del self._demands[gang]
        if any(batch.volumes.marks for batch in demand.batches):
            demand = yield from demand_of(snapshot.occupancy, snapshot.storage, demand.members)
        yield from self._holds.lift(lambda owner, _: owner in rivals)
        places = yield from self.room_for(gang, demand)
        began = gang.reserved_at or now
        guess = began + self._settings.reserve_after
        start = expected_start(snapshot.occupancy, places, now, guess)
        yield from self._holds.restore()
        if not places:
            return None
        for held in rivals:
            self._release(held.gang)
            held.gang.reserved_at = None
        gang.reserved_at, expires = began, began + self._settings.reserve_for
        nodes = frozenset(snapshot.table.names[each.row] for each in places)
        held = self._held[gang] = Reservation(gang, version, demand.priority, nodes, expires)
        self._holds.put(held, Hold.of(Purpose.RESERVATION, demand.priority, places, start))
        metrics.RESERVED.inc(len(places))
        return gang

    def room_for(self, gang: Gang, demand: Demand) -> Steps[list[Resident]]:
        snapshot = self._snapshot
        bound = [snapshot.residents[uid] for uid in gang.active if uid in snapshot.residents]
        return room_to_reserve(snapshot.occupancy, snapshot.floor, demand, bound)

    def _forget_application(self, gang: Gang) -> None:
        if self._demands.pop(gang, None):
            self._candidates.discard(gang)
            self._passed_over.pop(gang, None)

    def _release(self, gang: Gang) -> None:
        held = self._held.pop(gang)
        metrics.RESERVED.dec(len(self._holds.by_owner[held].places))
        self._holds.put(held, None)
        for candidate in self._passed_over:
            self._candidates.add(candidate)
        self._passed_over.clear()
