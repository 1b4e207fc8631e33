"""Other schedulers' pods that wait for room.

When room comes free, each scheduler would give it out within milliseconds, before it could see the
other's binding, and the kubelet would reject one of the two pods. So we let the others go first.
"""

from collections import Counter, OrderedDict
from collections.abc import Collection
from typing import NamedTuple

from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.cache.signatures import signature_of
from regang_controller.scheduler.declarations import UNSCHEDULABLE
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.queue.unschedulable import EVERY_PRIORITY, Slot

_HEAD_START = 1.0


class _Likeness(NamedTuple):
    slot: Slot
    priority: int


class ForeignPendingPods:
    def __init__(self) -> None:
        self._by_uid: dict[str, _Likeness] = {}
        self._counts: Counter[_Likeness] = Counter()
        self._closed_until: OrderedDict[str, float] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._by_uid)

    def on_pod(self, uid: str, pod: Pod | None) -> bool:
        """For another scheduler's pod. True if it waits, and no pod like it did before."""
        was, likeness = self._by_uid.pop(uid, None), _likeness(pod) if pod else None
        if likeness:
            self._by_uid[uid] = likeness
            self._counts[likeness] += 1
        if was:
            self._counts[was] -= 1
            if not self._counts[was]:
                del self._counts[was]
        return likeness is not None and likeness != was and self._counts[likeness] == 1

    def want(self, resources: Collection[str]) -> bool:
        return any(name in resources for each in self._counts for name, _ in each.slot.requests)

    def note_room(self, node: str, now: float) -> None:
        closed = self._closed_until
        closed.pop(node, None)
        closed[node] = now + _HEAD_START
        while next(iter(closed.values())) <= now:
            closed.popitem(last=False)

    def head_start_on(self, node: str) -> float:
        """Until when the node's new room is theirs to take."""
        return self._closed_until.get(node, 0.0)

    def fit_on(self, usage: NodeUsage, rows: list[int], priority: int) -> Pausable[bool]:
        """Whether one of at least that priority has room there, as its own scheduler counts it."""
        for each in self._counts:
            if each.priority >= priority and (yield from each.slot.by_node(usage))[rows].any():
                return True
            yield
        return False


def _likeness(pod: Pod) -> _Likeness | None:
    if not pod.awaits_node:
        return None
    condition = pod.condition("PodScheduled")
    if condition is None or condition.reason != UNSCHEDULABLE:
        return None
    signature = signature_of(pod)
    return _Likeness(
        Slot(signature.rules, signature.footprint.requests, EVERY_PRIORITY), pod.spec.priority
    )
