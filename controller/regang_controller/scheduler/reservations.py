"""One gang at a time, having waited long, has room kept for it as that room comes free."""

from collections.abc import Sequence
from dataclasses import dataclass

from regang.api import names
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.scheduler import metrics
from regang_controller.scheduler.fair_queue import FairQueue
from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.holds import Hold, Holds, Purpose
from regang_controller.scheduler.inbox import Inbox
from regang_controller.scheduler.planning.demand import Demand
from regang_controller.scheduler.planning.reservation import (
    end_in_time,
    expected_start,
    room_to_reserve,
)
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.snapshot import Snapshot
from regang_controller.settings import Settings

# After an expiry, the pods that it held back get the room before anyone reserves it again.
_PAUSE = 1.0


@dataclass(frozen=True)
class Reservation:
    gang: Gang
    version: int
    nodes: frozenset[str]
    expires: float
    backfill_by: float


class Reservations:
    def __init__(self, snapshot: Snapshot, holds: Holds, inbox: Inbox, settings: Settings) -> None:
        self._inbox = inbox
        self._snapshot = snapshot
        self._holds = holds
        self._settings = settings
        self._candidates = FairQueue()
        self._demands: dict[Gang, Demand] = {}
        self.current: Reservation | None = None
        self._paused_until = 0.0

    def held_by(self, gang: Gang) -> Reservation | None:
        return self.current if self.current and self.current.gang is gang else None

    def apply(self, gang: Gang, demand: Demand, now: float) -> float | None:
        """For a gang that does not fit, but could. Returns when to apply again."""
        if reservation := self.held_by(gang):
            return reservation.expires
        if now < (eligible := gang.since + self._settings.reserve_after):
            return eligible
        self._demands[gang] = demand
        self._candidates.add(gang)
        return None

    def review(self, gang: Gang, now: float) -> None:
        """Before each of the gang's turns."""
        if self._demands.pop(gang, None):
            self._candidates.discard(gang)
        expired = (
            gang.reserved_at is not None and now >= gang.reserved_at + self._settings.reserve_for
        )
        if (reservation := self.held_by(gang)) and (expired or reservation.version != gang.version):
            self._release()
        if expired:
            gang.since, gang.reserved_at = now, None
            self._paused_until = now + _PAUSE
            self._inbox.post_later(_PAUSE, self._inbox.ring)

    def withdraw(self, gang: Gang) -> None:
        if self._demands.pop(gang, None):
            self._candidates.discard(gang)
        if self.held_by(gang):
            self._release()

    def on_node(self, name: str) -> Gang | None:
        """The gang whose reservation must be made again, since it includes that node."""
        if (reservation := self.current) and name in reservation.nodes:
            self._release()
            return reservation.gang
        return None

    def gives_way(self, gang: Gang, pods: Sequence[Pod], now: float) -> bool:
        """A retry that we steered here never waits for what kube-scheduler would ignore."""
        reservation = self.current
        return reservation is not None and (
            reservation.gang is gang
            or gang.partial_since is not None
            or all(names.STEERED in pod.metadata.labels for pod in pods)
            or end_in_time(pods, now, reservation.backfill_by)
        )

    def note(self, gang: Gang) -> str:
        if reservation := self.held_by(gang):
            count = len(reservation.nodes)
            until = timestamp(reservation.expires)
            return f". Room on {count} node{'s' * (count > 1)} is reserved for it until {until}"
        return ""

    def wanted(self, now: float) -> bool:
        return self.current is None and bool(self._candidates) and now >= self._paused_until

    def grant(self, now: float) -> Steps[Gang | None]:
        """Considers the next candidate, and returns it if it got the reservation."""
        gang = self._candidates.pop()
        demand, snapshot = self._demands.pop(gang), self._snapshot
        places = yield from room_to_reserve(snapshot.occupancy, snapshot.floor, demand)
        if not places:
            return None
        began = gang.reserved_at = gang.reserved_at or now
        expires = began + self._settings.reserve_for
        start = expected_start(
            snapshot.occupancy, places, now, began + self._settings.reserve_after
        )
        nodes = frozenset(snapshot.table.names[each.row] for each in places)
        self.current = Reservation(gang, gang.version, nodes, expires, start)
        self._holds.put(Purpose.RESERVATION, Hold.of(Purpose.RESERVATION, demand.priority, places))
        metrics.RESERVED.set(len(places))
        return gang

    def _release(self) -> None:
        self.current = None
        self._holds.put(Purpose.RESERVATION, None)
        metrics.RESERVED.set(0)
