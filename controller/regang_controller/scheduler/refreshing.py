"""Gangs that still cannot fit are planned again now and then, to keep their messages true."""

from collections import OrderedDict

from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.inbox import Inbox
from regang_controller.scheduler.waiting import Waiting

# However much the cluster churns, a namespace's pods are rewritten at some 30 a second at most.
_DELAY_PER_POD = 0.03
_DELAY = 0.5


class Refreshing:
    def __init__(self, inbox: Inbox, waiting: Waiting) -> None:
        self._inbox = inbox
        self._waiting = waiting
        self._timed: set[str] = set()
        self._due: OrderedDict[Gang, None] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._due)

    def note_change(self) -> None:
        for namespace in self._waiting.by_namespace.keys() - self._timed:
            self._timed.add(namespace)
            pods = sum(gang.unbound for gang in self._waiting.by_namespace[namespace])
            self._inbox.post_later(_DELAY + _DELAY_PER_POD * pods, self._ring, namespace)

    def pop(self) -> Gang | None:
        gang, _ = self._due.popitem(last=False)
        return gang if gang in self._waiting.gangs else None

    def _ring(self, namespace: str) -> None:
        self._timed.discard(namespace)
        self._due.update(self._waiting.by_namespace.get(namespace, {}))
