"""Gangs that still cannot fit are planned again now and then, to keep their messages true."""

from collections import OrderedDict

from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.queue.unschedulable import UnschedulableGangs

# However much the cluster churns, a namespace's pods are rewritten at some 30 a second at most.
_DELAY_PER_POD = 0.03
_DELAY = 0.5


class Flusher:
    """Lists unschedulable gangs for another cycle, a while after the cluster has changed."""

    def __init__(self, event_queue: EventQueue, unschedulable: UnschedulableGangs) -> None:
        self._event_queue = event_queue
        self._unschedulable = unschedulable
        self._timed: set[str] = set()
        self._due: OrderedDict[PodGroupInfo, None] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._due)

    def note_change(self) -> None:
        for namespace in self._unschedulable.by_namespace.keys() - self._timed:
            self._timed.add(namespace)
            pods = sum(gang.unbound for gang in self._unschedulable.by_namespace[namespace])
            self._event_queue.post_later(_DELAY + _DELAY_PER_POD * pods, self._on_timer, namespace)

    def pop(self) -> PodGroupInfo | None:
        gang, _ = self._due.popitem(last=False)
        return gang if gang in self._unschedulable.gangs else None

    def _on_timer(self, namespace: str) -> None:
        self._timed.discard(namespace)
        self._due.update(self._unschedulable.by_namespace.get(namespace, {}))
