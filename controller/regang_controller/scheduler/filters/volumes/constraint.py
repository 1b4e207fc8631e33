"""Works out which nodes can mount a pod's claims."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from regang.kube.pods import Pod
from regang.kube.selectors import Requirement
from regang_controller.scheduler.cache.node_table import Counts, Mask, NodeTable
from regang_controller.scheduler.cache.node_usage import Marked, NodeUsage, Query
from regang_controller.scheduler.filters.interface import Constraint, Held
from regang_controller.scheduler.filters.reasons import Blocker, Check, Reason
from regang_controller.scheduler.filters.volumes import wait_for_first_consumer
from regang_controller.scheduler.filters.volumes.types import (
    Claim,
    CsiNode,
    Storage,
    StorageClass,
    Volume,
)
from regang_controller.scheduler.pausable import Pausable

_OLD, _NEW = "failure-domain.beta.kubernetes.io/", "topology.kubernetes.io/"
_ZONE_LABELS = [prefix + name for prefix in (_OLD, _NEW) for name in ("zone", "region")]
_UNLIMITED = 2**31


class Uses(NamedTuple):
    """Marks a placed pod that uses the claim: any pod, or with `gang` a member of that gang."""

    namespace: str
    claim: str
    gang: Hashable = None


class VolumeReason(Reason):
    """The reasons for which a pod's claims rule a node out."""

    VOLUME_PLACE = "cannot reach a volume", "cannot reach a volume"
    VOLUME_SUPPLY = "can get no volume for a claim", "can get no volume for a claim"
    VOLUME_LIMIT = "can attach no more volumes", "can attach no more volumes"
    VOLUME_IN_USE = (
        "cannot mount a ReadWriteOncePod claim that another pod uses",
        "cannot mount a ReadWriteOncePod claim that another pod uses",
    )
    VOLUME_SHARED = (
        "would share a ReadWriteOnce claim across nodes",
        "would share a ReadWriteOnce claim across nodes",
    )


@dataclass
class VolumeConstraint(Constraint):
    """What one list of claims asks of a node."""

    held: Held
    limits: dict[str, Counts]
    """How many volumes each node can attach, by CSI driver."""
    reachable: list[Check] = field(default_factory=list)
    """Where the volume of each bound claim can be mounted."""
    offers: tuple[wait_for_first_consumer.Offer, ...] = ()
    """Where each unbound claim can get a volume."""
    exclusive: list[Uses] = field(default_factory=list)
    """The ReadWriteOncePod claims."""
    one_node: list[Uses] = field(default_factory=list)
    """The ReadWriteOnce claims that several members share."""

    def checks(self, usage: NodeUsage) -> Iterator[Check]:
        yield from self.reachable
        size = usage.table.size
        for uses in self.exclusive:
            yield (
                Blocker(VolumeReason.VOLUME_IN_USE, uses.claim),
                np.full(size, not usage.marked(uses)),
            )
        for uses in self.one_node:
            if usage.marked(uses):
                yield Blocker(VolumeReason.VOLUME_SHARED, uses.claim), usage.tally(Marked(uses)) > 0
        if self.offers:
            names = ", ".join(each.claim.metadata.name for each in self.offers)
            yield (
                Blocker(VolumeReason.VOLUME_SUPPLY, names),
                wait_for_first_consumer.supplied(usage, self.offers),
            )
        for driver, limit in self.limits.items():
            new = np.zeros(size, np.int64)
            for attachment in self.held.allocations:
                if attachment.pool == driver:
                    new += usage.tally(Marked(attachment)) == 0
            passes = (new == 0) | (usage.allocated(driver) + new <= limit)
            yield Blocker(VolumeReason.VOLUME_LIMIT, driver), passes

    def reserve(self, usage: NodeUsage, pod: Pod, row: int) -> Held:
        if not self.offers:
            return self.held
        marks = self.held.marks
        for pick in wait_for_first_consumer.picks(usage, self.offers, row) or ():
            marks += (pick, wait_for_first_consumer.Taken(pick.volume))
        return Held(marks, self.held.allocations)

    @property
    def couples(self) -> bool:
        return bool(self.offers or self.exclusive or self.one_node)

    def queries(self) -> list[Query]:
        return [Marked(uses) for uses in self.exclusive + self.one_node]

    def limit(self, per_node: Counts) -> int:
        most = int(per_node.max() if self.one_node else per_node.sum())
        return min(most, 1) if self.exclusive else most

    def explanation(self) -> str:
        if not self.one_node:
            return ""
        return f" on one node, as they share the ReadWriteOnce claim {self.one_node[0].claim}"


def held_for(storage: Storage, namespace: str, claims: tuple[str, ...], gang: Hashable) -> Held:
    """Returns what a member of the gang holds by mounting those claims."""
    marks = tuple(Uses(namespace, claim, of) for claim in claims for of in (None, gang))
    return Held(marks, storage.attachments(namespace, claims))


def constraint_of(
    table: NodeTable,
    storage: Storage,
    namespace: str,
    claims: tuple[str, ...],
    gang: Hashable,
    shared: set[str],
) -> Pausable[VolumeConstraint]:
    """Builds the constraint for usable claims. Other members use the `shared` ones too."""
    held = held_for(storage, namespace, claims, gang)
    limits = {each.pool: _limits(table, storage, each.pool) for each in held.allocations}
    constraint = VolumeConstraint(held, limits)
    found = filter(None, (storage.get(Claim, name, namespace) for name in dict.fromkeys(claims)))
    for claim in sorted(found, key=wait_for_first_consumer.claim_size):
        name, modes = claim.metadata.name, set(claim.spec.access_modes)
        if claim.bound and (volume := storage.get(Volume, claim.spec.volume_name)):
            passes = wait_for_first_consumer.reach(table, volume) & _in_zone(table, volume)
            constraint.reachable.append(
                (Blocker(VolumeReason.VOLUME_PLACE, f"claim {name}"), passes)
            )
            modes |= set(volume.spec.access_modes) - {"ReadWriteOncePod"}
        elif kind := storage.get(StorageClass, claim.storage_class):
            constraint.offers += (
                (yield from wait_for_first_consumer.offer(table, storage, claim, kind)),
            )
        if "ReadWriteOncePod" in modes:
            constraint.exclusive.append(Uses(namespace, name))
        elif name in shared and modes == {"ReadWriteOnce"}:
            constraint.one_node.append(Uses(namespace, name, gang))
    return constraint


def _limits(table: NodeTable, storage: Storage, driver: str) -> Counts:
    def compute() -> Counts:
        limits = np.full(table.size, _UNLIMITED)
        for node in storage.all(CsiNode):
            for each in node.spec.drivers or ():
                row, count = table.rows.get(node.metadata.name), each.allocatable.count
                if each.name == driver and row is not None and count is not None:
                    limits[row] = count
        return limits

    return table.derived((CsiNode, driver, storage.versions[CsiNode]), compute)


def _in_zone(table: NodeTable, volume: Volume) -> Mask:
    """By the volume's zone and region labels, which bind only nodes that have such labels."""
    passes = table.present
    for key in _ZONE_LABELS:
        zones = tuple(zone.strip() for zone in volume.metadata.labels.get(key, "").split("__"))
        if all(zones):
            wanted, own = Requirement(key, "In", zones), table.label(key)
            successor = table.label(key.replace(_OLD, _NEW))
            passes = passes & np.where(
                own.codes > 0, own.meeting(wanted), successor.meeting(wanted)
            )
    if passes is table.present:
        return passes
    zoned: Mask = np.logical_or.reduce([table.label(key).codes > 0 for key in _ZONE_LABELS])
    return passes | ~zoned
