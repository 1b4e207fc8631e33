"""Other schedulers' pods that wait for room.

When room comes free, each scheduler would give it out within milliseconds, before it could see the
other's binding, and the kubelet would reject one of the two pods. So we let the others go first.
"""

from collections import Counter, OrderedDict
from typing import NamedTuple

import numpy as np

from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import Mask, NodeTable
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.cache.signatures import signature_of
from regang_controller.scheduler.filters.node_filters import node_fit
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.queue.unschedulable import EVERY_PRIORITY, Slot
from regang_controller.scheduler.status import UNSCHEDULABLE

_HEAD_START = 1.0


class _Kind(NamedTuple):
    slot: Slot
    priority: int
    has_claims: bool


class ForeignPendingPods:
    """Tracks other schedulers' unschedulable pods, and their head start on each node."""

    def __init__(self) -> None:
        self._by_uid: dict[str, _Kind] = {}
        self._counts: Counter[_Kind] = Counter()
        self._head_start_until: OrderedDict[str, float] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._by_uid)

    def on_pod(self, uid: str, pod: Pod | None) -> bool:
        """For another scheduler's pod. True if no pod like it waited before.

        Also true for the last of its kind with claims, to which reservations may have given way.
        """
        was, kind = self._by_uid.pop(uid, None), _kind(pod) if pod else None
        if kind:
            self._by_uid[uid] = kind
            self._counts[kind] += 1
        if was:
            self._counts[was] -= 1
            if not self._counts[was]:
                del self._counts[was]
        is_first = kind is not None and kind != was and self._counts[kind] == 1
        return is_first or (was is not None and was.has_claims and was not in self._counts)

    def compete_with(self, pod: Pod) -> bool:
        """Whether any of the waiting pods asks for the same devices, or both have claims."""
        devices, claims = pod.devices(), bool(pod.spec.resource_claims)
        return any(
            (claims and each.has_claims) or any(name in devices for name, _ in each.slot.requests)
            for each in self._counts
        )

    def claim_on(self, table: NodeTable, priority: int) -> Mask:
        """Returns the nodes that a waiting pod with claims could use, if its priority is higher."""
        nodes = np.zeros(table.size, np.bool_)
        for each in self._counts:
            if each.has_claims and each.priority > priority:
                nodes |= node_fit(table, each.slot.rules).allowed
        return nodes

    def note_room(self, node: str, now: float) -> None:
        """Starts a head start on a node where room may have come free."""
        until = self._head_start_until
        until.pop(node, None)
        until[node] = now + _HEAD_START
        while next(iter(until.values())) <= now:
            until.popitem(last=False)

    def head_start_on(self, node: str) -> float:
        """Until when the node's new room is theirs to take."""
        return self._head_start_until.get(node, 0.0)

    def contested(self, now: float) -> list[str]:
        """Returns the nodes on which a head start is running."""
        return [node for node, until in self._head_start_until.items() if until > now]

    def fit_on(self, usage: NodeUsage, rows: list[int], priority: int) -> Pausable[bool]:
        """Whether one of at least that priority has room there, as its own scheduler counts it."""
        for each in self._counts:
            if each.priority >= priority and (yield from each.slot.by_node(usage))[rows].any():
                return True
            yield
        return False


def _kind(pod: Pod) -> _Kind | None:
    if not pod.awaits_node:
        return None
    condition = pod.condition("PodScheduled")
    if condition is None or condition.reason != UNSCHEDULABLE:
        return None
    signature = signature_of(pod)
    slot = Slot(signature.rules, signature.footprint.requests, EVERY_PRIORITY)
    return _Kind(slot, pod.spec.priority, bool(pod.spec.resource_claims))
