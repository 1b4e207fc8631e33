"""Every way of declaring a gang, read into one type."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from regang.api import names
from regang.api.durations import argo_seconds
from regang.api.resources import Resource
from regang.groups import membership, pod_metadata
from regang.groups.membership import GangKey, Source
from regang.kube.meta import Object, PartialStruct
from regang.kube.pods import Pod
from regang_controller.scheduler.placement.pod_sets import Topology

LARGEST_GANG = 10_000

POD_GROUPS = {
    Source.COSCHEDULING: Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),
    Source.VOLCANO: Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),
}

# The reasons of a waiting pod. Autoscalers add nodes for the first alone.
UNSCHEDULABLE = "Unschedulable"
WAITING_FOR_GANG = "WaitingForGang"
WAITING_FOR_VOLUMES = "WaitingForVolumes"
UNSUPPORTED = "Unsupported"
BIND_REFUSED = "BindRefused"


class Status(NamedTuple):
    """Something that more nodes would not cure."""

    reason: str
    text: str


class NetworkTopology(PartialStruct):
    mode: str = "hard"


class PodGroupSpec(PartialStruct):
    min_member: int = 0
    min_task_member: dict[str, int] = msgspec.field(default_factory=dict)
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[PartialStruct, ...] = ()


class PodGroupStatus(PartialStruct):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    schedule_start_time: str | None = None


class PodGroup(Object):
    spec: PodGroupSpec = msgspec.field(default_factory=PodGroupSpec)
    status: PodGroupStatus = msgspec.field(default_factory=PodGroupStatus)

    @property
    def minimum(self) -> int:
        return max(self.spec.min_member, 1)

    @property
    def roles(self) -> Mapping[str, int]:
        """Volcano waives them all if they add up to more, as they do in any elastic Job."""
        roles = self.spec.min_task_member
        return roles if sum(roles.values()) <= self.spec.min_member else {}


class _GangStatus(PartialStruct):
    succeeded_ranks: tuple[int, ...] = ()


class GangRecord(Object):
    """The part of a Gang that says which of its members have succeeded."""

    status: _GangStatus = msgspec.field(default_factory=_GangStatus)


@dataclass(frozen=True, slots=True)
class Declaration:
    minimum: int = 1
    roles: Mapping[str, int] = field(default_factory=dict)
    topology: Topology | None = None
    timeout: float | None = None
    succeeded: int = 0
    """Members on record as having succeeded, whether or not their pods remain."""


_ALONE = Declaration()
_NAMELESS = Status(UNSUPPORTED, f"the pod has {names.GANG_SIZE} but lacks the label {names.GANG}")


def declare(
    key: GangKey, pods: Collection[Pod], group: PodGroup | None, succeeded: int = 0
) -> Declaration | Status:
    """From the gang's unfinished members and, if it has one, its PodGroup.

    `succeeded` is the number of successes that its Gang has on record, if it has a Gang.
    """
    # A steered retry never asked for this scheduler, and must start as it would with its own.
    if key.source is Source.ALONE and any(names.STEERED in pod.metadata.labels for pod in pods):
        return _ALONE
    if mistake := pod_metadata.mistake_among([pod for pod in pods if not pod.spec.node_name]):
        return Status(UNSUPPORTED, mistake)
    try:
        topology = _topology(pods)
        if key.source is Source.ALONE:
            if any(names.GANG_SIZE in pod.metadata.labels for pod in pods):
                return _NAMELESS
            declared = Declaration(1, {}, topology, _timeout(pods))
        elif key.source is Source.LABELS:
            # A full count would mean that a new run begins, but a Gang runs only once.
            size = _size(pods)
            declared = Declaration(size, {}, topology, _timeout(pods), min(succeeded, size - 1))
        elif group is None:
            api = POD_GROUPS[key.source].api_version
            return Status(WAITING_FOR_GANG, f"its PodGroup ({api}) does not exist")
        else:
            _refuse_unmodelled(group.spec)
            roles, done = group.roles, group.status.succeeded
            declared = Declaration(group.minimum, roles, topology, _timeout(pods), done)
        if (size := max(declared.minimum, len(pods))) > LARGEST_GANG:
            raise ValueError(f"{size} pods are more than the limit of {LARGEST_GANG}")
    except ValueError as error:
        return Status(UNSUPPORTED, str(error))
    return declared


def role_of(pod: Pod) -> str:
    meta, key = pod.metadata, membership.VOLCANO_ROLE
    return meta.annotations.get(key) or meta.labels.get(key, "")


def required_members(
    roles: Mapping[str, int], pending: Sequence[Pod], present: Collection[str]
) -> set[str] | Status:
    """The uids that must be among those bound, given the roles of the members already placed."""
    required = {pod.metadata.uid for pod in pending if membership.is_required(pod)}
    if roles:
        have = Counter(present)
        for pod in pending:
            if have[role := role_of(pod)] < roles.get(role, 0):
                have[role] += 1
                required.add(pod.metadata.uid)
        for role, count in roles.items():
            if have[role] < count:
                text = f"{have[role]} of {count} pods of the task {role[:63]!r} exist"
                return Status(WAITING_FOR_GANG, text)
    return required


def _agreed(values: set[str | None], what: str) -> str | None:
    if len(given := sorted(filter(None, values))) > 1:
        raise ValueError(f"its pods disagree on {what}: {given[0][:63]!r} and {given[1][:63]!r}")
    return given[0] if given else None


def _annotation(pods: Collection[Pod], key: str) -> str | None:
    return _agreed({pod.metadata.annotations.get(key) for pod in pods}, key)


def _size(pods: Collection[Pod]) -> int:
    size = _agreed({pod.metadata.labels.get(names.GANG_SIZE) for pod in pods}, names.GANG_SIZE)
    if size is None:
        raise ValueError(f"its pods lack the label {names.GANG_SIZE}")
    if not size.isdecimal() or int(size) < 1:
        raise ValueError(f"{names.GANG_SIZE} must be a whole number above 0, not {size!r}")
    return int(size)


def _topology(pods: Collection[Pod]) -> Topology | None:
    if key := _annotation(pods, membership.TOPOLOGY_REQUIRED):
        return Topology(key[:317], required=True)
    if key := _annotation(pods, membership.TOPOLOGY_PREFERRED):
        return Topology(key[:317], required=False)
    return None


def _timeout(pods: Collection[Pod]) -> float | None:
    return argo_seconds(_annotation(pods, membership.SCHEDULE_TIMEOUT) or "")


def _refuse_unmodelled(spec: PodGroupSpec) -> None:
    if spec.network_topology and spec.network_topology.mode != "soft":
        raise ValueError(
            "regang does not model its PodGroup's networkTopology; "
            f"annotate the pods with {membership.TOPOLOGY_REQUIRED} instead"
        )
    if spec.sub_group_policy:
        raise ValueError("regang does not model its PodGroup's subGroupPolicy")
