"""Room that is kept for pods which are not on their nodes yet."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from regang.kube.pods import Pod
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.pausable import Pausable, with_cleanup


class Purpose(Enum):
    """Says why room is kept."""

    PREEMPTION = auto()
    """Victims are draining, for a gang of ours or for another scheduler's pod."""
    PRE_BIND = auto()
    """The gang fits, and waits for a filter's writes to take effect."""
    BRIEF_PRE_BIND = auto()
    """The same, for writes that take too little time to be worth new placeholders."""
    RESERVATION = auto()
    """Room is kept as it comes free, for a gang that has waited long or is half bound."""


@dataclass(eq=False, frozen=True)
class Nomination:
    """The room that is kept for one owner: a gang, a reservation, or a foreign pod."""

    purpose: Purpose
    priority: int
    places: list[PodInfo]
    backfill_by: float
    """Pods whose deadlines end them by then may use a reservation's room."""

    @classmethod
    def of(
        cls, purpose: Purpose, priority: int, places: list[PodInfo], backfill_by: float = 0.0
    ) -> Nomination:
        nominees = [msgspec.structs.replace(each, nominee=True) for each in places]
        return cls(purpose, priority, nominees, backfill_by)

    def uids_and_rows(self) -> set[tuple[str, int]]:
        return {(each.pod.metadata.uid, each.row) for each in self.places}


class Nominator:
    """Counts nominated pods as if they were on their nodes, so that nobody takes their room."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        self.by_owner: dict[Hashable, Nomination] = {}

    def put(self, owner: Hashable, nomination: Nomination | None) -> None:
        """Sets the room that is kept for the owner, or with None gives it back."""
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
                self._cache.usage.release_if_unused(pod_info.row)
            if not nomination or old.uids_and_rows() - nomination.uids_and_rows():
                self._cache.changes.freed = True

    def on_foreign_pod(self, uid: str, pod: Pod | None) -> None:
        """Keeps room for another scheduler's nominated pod, so it need not evict again."""
        nomination = None
        if pod and pod.awaits_node and (node := pod.status.nominated_node_name):
            place = self._cache.pod_info_for(pod, node)
            nomination = Nomination.of(Purpose.PREEMPTION, pod.spec.priority, [place])
        self.put(uid, nomination)

    def is_preempting(self, owner: Hashable) -> bool:
        """Whether the owner's room is being cleared by preemption."""
        nomination = self.by_owner.get(owner)
        return nomination is not None and nomination.purpose is Purpose.PREEMPTION

    def is_about_to_bind(self, owner: Hashable) -> bool:
        """Whether the owner has begun the brief writes that come just before its bind."""
        nomination = self.by_owner.get(owner)
        return nomination is not None and nomination.purpose is Purpose.BRIEF_PRE_BIND

    def without[T](
        self, gives_way: Callable[[Hashable, Nomination], bool], work: Pausable[T]
    ) -> Pausable[T]:
        """Runs the work as if the nominations that give way did not exist, then restores them."""
        if not self.by_owner:
            return work
        usage = self._cache.usage
        lifted: list[PodInfo] = []

        def lift_and_work() -> Pausable[T]:
            for owner, nomination in self.by_owner.items():
                for pod_info in nomination.places if gives_way(owner, nomination) else ():
                    usage.remove(pod_info)
                    lifted.append(pod_info)
                    yield
            return (yield from work)

        def restore() -> Pausable[None]:
            while lifted:
                usage.add(lifted.pop())
                yield

        return with_cleanup(lift_and_work(), restore)
