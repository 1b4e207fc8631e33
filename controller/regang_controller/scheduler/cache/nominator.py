"""Room that is kept for pods which are not on their nodes yet."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from regang.kube.pods import Pod
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.pausable import Pausable


class Purpose(Enum):
    NOMINATION = auto()
    """Victims are draining, for a gang of ours or for another scheduler's pod."""
    VOLUMES = auto()
    RESERVATION = auto()
    """Room is kept as it comes free, for a gang that has waited long or is half bound."""


@dataclass(eq=False, frozen=True)
class Nomination:
    purpose: Purpose
    priority: int
    places: list[PodInfo]
    backfill_by: float
    """Pods whose deadlines end them by then may use a reservation's room."""

    @classmethod
    def of(
        cls, purpose: Purpose, priority: int, places: list[PodInfo], backfill_by: float = 0.0
    ) -> "Nomination":
        nominees = [msgspec.structs.replace(each, nominee=True) for each in places]
        return cls(purpose, priority, nominees, backfill_by)

    def outline(self) -> set[tuple[str, int]]:
        return {(each.pod.metadata.uid, each.row) for each in self.places}


class Nominator:
    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        self.by_owner: dict[Hashable, Nomination] = {}
        self._lifted: list[PodInfo] = []
        self._put_off: list[tuple[Hashable, Nomination | None]] = []

    def put(self, owner: Hashable, nomination: Nomination | None) -> None:
        """While some are lifted, this takes effect at `restore`."""
        if self._lifted:
            self._put_off.append((owner, nomination))
            return
        if self.by_owner.get(owner) is nomination:
            return
        old = self.by_owner.pop(owner, None)
        if nomination:
            self.by_owner[owner] = nomination
            for pod_info in nomination.places:
                self._cache.usage.add(pod_info)
        if old:
            for pod_info in old.places:
                self._cache.usage.remove(pod_info)
                self._cache.tidy(pod_info.row)
            if not nomination or old.outline() - nomination.outline():
                self._cache.changes.freed = True

    def on_foreign_pod(self, uid: str, pod: Pod | None) -> None:
        """To take the room that another scheduler has cleared would make it evict again."""
        nomination = None
        if pod and pod.awaits_node and (node := pod.status.nominated_node_name):
            place = self._cache.pod_info_for(pod, node)
            nomination = Nomination.of(Purpose.NOMINATION, pod.spec.priority, [place])
        self.put(uid, nomination)

    def lift(self, gives_way: Callable[[Hashable, Nomination], bool]) -> Pausable[None]:
        """Takes those holds out of the occupancy, until `restore`."""
        for owner, nomination in self.by_owner.items():
            for pod_info in nomination.places if gives_way(owner, nomination) else ():
                self._cache.usage.remove(pod_info)
                self._lifted.append(pod_info)
                yield

    def restore(self) -> Pausable[None]:
        while self._lifted:
            self._cache.usage.add(self._lifted.pop())
            yield
        while self._put_off:
            self.put(*self._put_off.pop(0))
