"""Remembers the pods and nodes that were just deleted, since a failure often ends that way.

It runs on every replica, so a new leader can record what the last one had no time to.
"""

from collections.abc import Iterator
from typing import NamedTuple

from regang.api import names
from regang.argo import node_names
from regang.incidents.runs import step_key
from regang.kube.meta import Key
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.context import Context
from regang_controller.controllers.failure import scope
from regang_controller.controllers.failure.attribution import NodeAttribution

_KEPT_FOR = 900
_MOST_PODS = 5000


class DeletedPod(NamedTuple):
    """The last that was seen of a pod."""

    pod: Pod
    at: float
    scheduled: bool


class RecentlyDeleted:
    """Keeps deleted pods by their step, and deleted nodes by their name, for a short while."""

    def __init__(self, context: Context, attribution: NodeAttribution) -> None:
        self._context = context
        self._attribution = attribution
        self._steps: dict[Key, dict[str, DeletedPod]] = {}
        self._oldest_first: dict[str, Key] = {}
        self._nodes: dict[str, tuple[Node, float]] = {}

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Takes a change of the pod cache. It must do so before NodeAttribution does."""
        now = self._context.clock()
        if old and not new and _matters(old) and scope.is_watched(self._context, old):
            uid, key = old.metadata.uid, (old.metadata.namespace, step_key(old))
            deleted = DeletedPod(old, now, self._attribution.was_scheduled(old))
            self._steps.setdefault(key, {})[uid] = deleted
            self._oldest_first[uid] = key
        while self._oldest_first:
            uid, key = next(iter(self._oldest_first.items()))
            is_recent = self._steps[key][uid].at > now - _KEPT_FOR
            if is_recent and len(self._oldest_first) <= _MOST_PODS:
                break
            del self._oldest_first[uid], self._steps[key][uid]
            if not self._steps[key]:
                del self._steps[key]

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            now = self._context.clock()
            self._nodes = {k: each for k, each in self._nodes.items() if each[1] > now - _KEPT_FOR}
            self._nodes[old.metadata.name] = old, now

    def steps(self) -> Iterator[Key]:
        return iter(self._steps)

    def pods(self, step: Key) -> list[DeletedPod]:
        return list(self._steps.get(step, {}).values())

    def node_of(self, pod: Pod, created: float) -> Node | None:
        """Returns the machine that had the pod, even if another has since taken its name."""
        gone, at = self._nodes.get(pod.spec.node_name, (None, 0))
        present = self._context.nodes.get("", pod.spec.node_name)
        return gone if gone and (present is None or at > created + 1) else present


def _matters(pod: Pod) -> bool:
    """Returns False for most pods, which are lone steps that succeeded at once."""
    meta = pod.metadata
    step = meta.annotations.get(names.ARGO_NODE_NAME, "")
    return pod.status.phase != "Succeeded" or names.GANG in meta.labels or node_names.is_retry(step)
