"""Other schedulers' pods that may be given devices at any moment."""

from regang.kube.pods import Pod

_YIELDS_FOR = 2.0


class OtherSchedulers:
    """Tracks, by uid, the unbound pods of other schedulers that need devices."""

    def __init__(self) -> None:
        self.active: set[str] = set()
        """Their scheduler has yet to finish its first try."""
        self.unschedulable: set[str] = set()
        self._yield_until: dict[str, float] = {}

    def on_pod(self, uid: str, foreign: Pod | None, *, ended: bool) -> None:
        self.active.discard(uid)
        self.unschedulable.discard(uid)
        if foreign and foreign.awaits_node and not foreign.spec.scheduling_gates:
            tried = foreign.condition("PodScheduled") is not None
            (self.unschedulable if tried else self.active).add(uid)
        if ended:
            self._yield_until.pop(uid, None)

    def go_first(self, uid: str, now: float) -> bool:
        """Whether one of our pods should let the active ones allocate first, for a short while."""
        if not self.active:
            return False
        return now < self._yield_until.setdefault(uid, now + _YIELDS_FOR)

    def stop_yielding(self, uid: str) -> None:
        self._yield_until.pop(uid, None)
