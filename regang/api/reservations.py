"""The stored form of a reservation, which is a set of placeholder pods in regang's namespace.

A placeholder is never scheduled, because of its gate. kube-scheduler still counts its requests
against the node that its `status.nominatedNodeName` names, and so leaves that room alone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from regang.api import names
from regang.kube.dra import DeviceId
from regang.kube.pods import Pod, is_device
from regang.kube.requests import amounts


class Purpose(StrEnum):
    """Says why a gang has a reservation."""

    WAITING = "Waiting"
    """Its pods exist, and do not fit yet."""
    RETRY = "Retry"
    """It has failed and will be retried. Its next pods may not exist yet."""


class FailedAttempt(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Identifies the attempt of a gang that is to be retried."""

    workflow_uid: str
    node_name: str
    """The name of its Argo node, or of one member's."""
    gang: str
    """A digest that its members share."""
    created: str
    """The creationTimestamp of its newest member."""


class Holder(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Says whose a reservation is, and until when. Times are seconds since the epoch."""

    namespace: str
    gang: str
    """The gang's name, or a lone pod's."""
    workflow: str = ""
    step: str = ""
    """What all attempts of one workflow step have in common. Empty outside a workflow."""
    failed: FailedAttempt | None = None
    """Set if the reservation was made for a retry."""
    blamed: str = ""
    """The node that failed the last attempt, which the retry would rather wait than return to."""
    purpose: Purpose
    since: float
    """When the gang began to wait, which sets its place in the queue."""
    began: float
    expires: float


class Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The JSON in a placeholder's `regang.io/reserved-for` annotation."""

    holder: Holder
    node: str
    pods: int = 1
    """How many members the placeholder stands for."""
    standby: bool = False
    """The node has nothing free. The gang only has first claim on what comes free there."""
    devices: tuple[DeviceId, ...] = ()
    """The node's DRA devices that are kept, each by a ResourceClaim that the same Job owns."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


@dataclass(frozen=True)
class Placeholder:
    """One placeholder pod, with its record."""

    pod: Pod
    record: Record

    @property
    def reservation(self) -> str:
        """The name of its reservation, which the Job that owns it has too."""
        return self.pod.metadata.labels[names.RESERVATION]

    @property
    def nominated(self) -> bool:
        """Whether kube-scheduler counts it."""
        return self.pod.status.nominated_node_name == self.record.node


@dataclass(frozen=True)
class Reservation:
    """The placeholders of one gang."""

    name: str
    holder: Holder
    placeholders: list[Placeholder]

    @property
    def nodes(self) -> list[str]:
        """The nodes on which room is kept, without those on standby."""
        return sorted({each.record.node for each in self.kept})

    @property
    def devices(self) -> dict[str, int]:
        """How many of each device are kept, including those that other pods still use."""
        total: Counter[str] = Counter()
        for each in self.kept:
            for container in each.pod.spec.containers:
                total.update(amounts(container.resources.requests))
        return {name: count for name, count in total.items() if is_device(name)}

    @property
    def kept(self) -> list[Placeholder]:
        """The placeholders that keep room, without those on standby."""
        return [each for each in self.placeholders if not each.record.standby]


def placeholder_of(pod: Pod, namespace: str) -> Placeholder | None:
    """Reads a placeholder. `namespace` is regang's own, so that no tenant can forge one."""
    meta = pod.metadata
    if meta.namespace != namespace or names.RESERVATION not in meta.labels:
        return None
    if not (pod.awaits_node and pod.spec.scheduling_gates):
        return None
    try:
        record = msgspec.json.decode(meta.annotations.get(names.RESERVED_FOR, ""), type=Record)
    except msgspec.DecodeError:
        return None
    return Placeholder(pod, record)


def read(pods: Iterable[Pod], namespace: str) -> list[Reservation]:
    """Groups the placeholders among the pods into reservations, the longest waiting first."""
    groups: defaultdict[str, list[Placeholder]] = defaultdict(list)
    for pod in pods:
        if placeholder := placeholder_of(pod, namespace):
            groups[placeholder.reservation].append(placeholder)
    found = [
        Reservation(name, max((each.record.holder for each in group), key=_began), group)
        for name, group in groups.items()
    ]
    return sorted(found, key=lambda each: (each.holder.since, each.name))


def _began(holder: Holder) -> float:
    return holder.began
