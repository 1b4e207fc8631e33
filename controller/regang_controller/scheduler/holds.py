"""Room that is kept for pods which are not on their nodes yet."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from regang.kube.pods import Pod
from regang_controller.scheduler.planning.occupancy import Resident
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.snapshot import Snapshot


class Purpose(Enum):
    NOMINATION = auto()
    """Victims are draining, for a gang of ours or for another scheduler's pod."""
    VOLUMES = auto()
    RESERVATION = auto()
    """Room is kept as it comes free, for a gang that has waited long or is half bound."""


@dataclass(eq=False, frozen=True)
class Hold:
    purpose: Purpose
    priority: int
    places: list[Resident]
    backfill_by: float
    """Pods whose deadlines end them by then may use a reservation's room."""

    @classmethod
    def of(
        cls, purpose: Purpose, priority: int, places: list[Resident], backfill_by: float = 0.0
    ) -> "Hold":
        nominees = [msgspec.structs.replace(each, nominee=True) for each in places]
        return cls(purpose, priority, nominees, backfill_by)

    def outline(self) -> set[tuple[str, int]]:
        return {(each.pod.metadata.uid, each.row) for each in self.places}


class Holds:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.by_owner: dict[Hashable, Hold] = {}
        self._lifted: list[Resident] = []
        self._put_off: list[tuple[Hashable, Hold | None]] = []

    def put(self, owner: Hashable, hold: Hold | None) -> None:
        """While some are lifted, this takes effect at `restore`."""
        if self._lifted:
            self._put_off.append((owner, hold))
            return
        if self.by_owner.get(owner) is hold:
            return
        old = self.by_owner.pop(owner, None)
        if hold:
            self.by_owner[owner] = hold
            for resident in hold.places:
                self._snapshot.occupancy.add(resident)
        if old:
            for resident in old.places:
                self._snapshot.occupancy.remove(resident)
                self._snapshot.tidy(resident.row)
            if not hold or old.outline() - hold.outline():
                self._snapshot.changes.freed = True

    def on_foreign_pod(self, uid: str, pod: Pod | None) -> None:
        """To take the room that another scheduler has cleared would make it evict again."""
        hold = None
        if pod and pod.awaits_node and (node := pod.status.nominated_node_name):
            place = self._snapshot.resident_for(pod, node)
            hold = Hold.of(Purpose.NOMINATION, pod.spec.priority, [place])
        self.put(uid, hold)

    def lift(self, gives_way: Callable[[Hashable, Hold], bool]) -> Steps[None]:
        """Takes those holds out of the occupancy, until `restore`."""
        for owner, hold in self.by_owner.items():
            for resident in hold.places if gives_way(owner, hold) else ():
                self._snapshot.occupancy.remove(resident)
                self._lifted.append(resident)
                yield

    def restore(self) -> Steps[None]:
        while self._lifted:
            self._snapshot.occupancy.add(self._lifted.pop())
            yield
        while self._put_off:
            self.put(*self._put_off.pop(0))
