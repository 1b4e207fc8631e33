"""Puts a gang's members into a Kueue pod group, so that Kueue admits them as one Workload. Pure.

Kueue keeps a group's quota when members fail, and lets their replacements through at once. So all
attempts at a step share one group while they can, and the leader closes it after the last.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from regang.api import names
from regang.groups import rendezvous
from regang.groups.step_members import attempts_key, step_gang, step_of
from regang.kube.meta import Key
from regang.kube.pods import Pod

# Labels
QUEUE = "kueue.x-k8s.io/queue-name"
MANAGED = "kueue.x-k8s.io/managed"
GROUP = "kueue.x-k8s.io/pod-group-name"
# Annotations
COUNT = "kueue.x-k8s.io/pod-group-total-count"
RETRIABLE = "kueue.x-k8s.io/retriable-in-group"
ROLE = "kueue.x-k8s.io/role-hash"

_GATES = ("kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology")
_OUR_GROUP = re.compile(r"gang-[0-9a-f]{20}-[0-9]+")


@dataclass(frozen=True)
class Group:
    """The pods of one pod group, of every attempt."""

    name: str
    pods: list[Pod]

    @property
    def count(self) -> int:
        """The number of pods that Kueue reserves quota for."""
        return rendezvous.number(self.pods[0].metadata.annotations.get(COUNT)) or 0

    @property
    def closed(self) -> bool:
        """Whether Kueue gives the quota back once no pod is left running, or has done so."""
        succeeded = sum(pod.status.phase == "Succeeded" for pod in self.pods)
        return succeeded >= self.count or any(map(is_unretriable, self.pods))

    @property
    def age_order(self) -> tuple[str, str]:
        return min(pod.metadata.creation_timestamp or "" for pod in self.pods), self.name

    def accepts(self, pod: Pod, size: int) -> bool:
        """Returns whether Kueue would let this new member run under the group's Workload."""
        if self.closed or self.count != size:
            return False
        # Kueue counts a pod that runs or has succeeded, and would delete the new one as too many.
        attempt = _attempt_of(pod)
        unfailed = (each for each in self.pods if each.status.phase != "Failed")
        if any(each.spec.node_name and _attempt_of(each) != attempt for each in unfailed):
            return False
        # Once there is a Workload, a pod of another shape would stay gated for ever.
        role = pod.metadata.annotations.get(ROLE)
        is_forming = all(is_queued(each) and not each.finished for each in self.pods)
        roles = (each.metadata.annotations.get(ROLE) for each in self.pods)
        return role is None or is_forming or role in roles


def is_managed(pod: Pod) -> bool:
    """Returns whether Kueue's webhook has taken charge of the pod."""
    return pod.metadata.labels.get(MANAGED) == "true"


def is_queued(pod: Pod) -> bool:
    """Returns whether Kueue still keeps the pod from being scheduled."""
    return any(gate.name in _GATES for gate in pod.spec.scheduling_gates)


def is_unretriable(pod: Pod) -> bool:
    return pod.metadata.annotations.get(RETRIABLE) == "false"


def group_name(pod: Pod) -> str | None:
    """Returns the pod's group, unless it has none or its author chose one."""
    name = pod.metadata.labels.get(GROUP)
    return name if name and _OUR_GROUP.fullmatch(name) else None


def is_grouped(pod: Pod) -> bool:
    """Returns whether Kueue admits the pod as part of one of our groups."""
    return is_managed(pod) and group_name(pod) is not None


def step_key(pod: Pod) -> Key | None:
    """Returns what all attempts at a gang share, for a member that Kueue admits with it."""
    meta = pod.metadata
    if not (QUEUE in meta.labels or MANAGED in meta.labels) or names.SPARE in meta.annotations:
        return None
    return (meta.namespace, key) if (key := attempts_key(pod)) else None


def groups_of(pods: Iterable[Pod]) -> list[Group]:
    """Returns the groups that we have put these pods in, newest first."""
    by_name = defaultdict(list)
    for pod in pods:
        if name := group_name(pod):
            by_name[name].append(pod)
    found = itertools.starmap(Group, by_name.items())
    return sorted(found, key=lambda group: group.age_order, reverse=True)


def join(raw: dict[str, Any], earlier: Collection[Pod]) -> None:
    """Puts a new member into a group. `earlier` are the pods that have its `step_key`."""
    pod = msgspec.convert(raw, Pod)
    size = rendezvous.number(pod.metadata.labels.get(names.GANG_SIZE))
    if not size or not _attempt_of(pod) or GROUP in pod.metadata.labels:
        return
    name, count = _choose(pod, size, earlier)
    raw["metadata"]["labels"][GROUP] = name
    annotations = raw["metadata"].setdefault("annotations", {})
    annotations[COUNT] = str(count)
    annotations.pop(RETRIABLE, None)


def waiting_since(members: Collection[Pod], created: float) -> float | None:
    """Returns when the gang began to wait for nodes, or None while it waits for Kueue."""
    if not any(map(is_grouped, members)):
        return created
    stamps = (pod.metadata.annotations.get(names.ADMITTED_AT, "") for pod in members)
    return min((float(stamp) for stamp in stamps if stamp.isdecimal()), default=None)


def _choose(pod: Pod, size: int, earlier: Collection[Pod]) -> tuple[str, int]:
    """Returns a group's name and count. Members that see the same earlier attempts agree on it."""
    groups = groups_of(earlier)
    if group := next((each for each in groups if each.accepts(pod, size)), None):
        return group.name, size
    stem = _attempt_of(pod)
    peers = (each for each in earlier if _attempt_of(each) == stem and each.spec.node_name)
    if step_gang(pod) and step_of(pod)[1] and any(p.status.phase != "Failed" for p in peers):
        # Argo retries this member alone, so no others would come to fill a new group.
        stem, size = rendezvous.service_name(stem, pod.metadata.name), 1
    taken = {group.name for group in groups}
    return next(name for n in itertools.count() if (name := f"{stem}-{n}") not in taken), size


def _attempt_of(pod: Pod) -> str:
    """Returns the name of the gang's Service, which is new for each attempt."""
    if service := pod.metadata.labels.get(names.SERVICE):
        return service
    return key[1] if (key := step_gang(pod)) else ""
