"""The filters for pods with claims."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from regang.kube.pods import Pod
from regang.kube.selectors import Requirement
from regang_controller.scheduler.cache.node_table import Counts, Mask, NodeTable
from regang_controller.scheduler.cache.node_usage import Attachment, Marked, NodeUsage, Query
from regang_controller.scheduler.filters.reasons import Blocker, Check, Kind
from regang_controller.scheduler.filters.volumes import wait_for_first_consumer
from regang_controller.scheduler.filters.volumes.types import (
    Claim,
    CsiNode,
    Storage,
    StorageClass,
    Volume,
    claims_of,
)
from regang_controller.scheduler.pausable import Pausable

_OLD, _NEW = "failure-domain.beta.kubernetes.io/", "topology.kubernetes.io/"
_ZONE_LABELS = [prefix + name for prefix in (_OLD, _NEW) for name in ("zone", "region")]
_UNLIMITED = 2**31


class Uses(NamedTuple):
    """Marks a resident that uses the claim: any, or with `gang` a member of that gang."""

    namespace: str
    claim: str
    gang: Hashable = None


@dataclass
class Needs:
    marks: tuple[Hashable, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    limits: dict[str, Counts] = field(default_factory=dict)
    reachable: list[Check] = field(default_factory=list)
    offers: tuple[wait_for_first_consumer.Offer, ...] = ()
    exclusive: list[Uses] = field(default_factory=list)
    one_node: list[Uses] = field(default_factory=list)

    @property
    def couples(self) -> bool:
        """Whether one such pod on a node takes more from the next than its requests."""
        return bool(self.offers or self.exclusive or self.one_node)

    def queries(self) -> list[Query]:
        return [Marked(uses) for uses in self.exclusive + self.one_node]


NO_NEEDS = Needs()


def marks_of(namespace: str, claims: tuple[str, ...], gang: Hashable) -> tuple[Uses, ...]:
    return tuple(Uses(namespace, claim, of) for claim in claims for of in (None, gang))


def claim_problem(storage: Storage, pod: Pod) -> str | None:
    """Why no node at all will do yet."""
    named = {
        v.persistent_volume_claim.claim_name for v in pod.spec.volumes if v.persistent_volume_claim
    }
    for name in claims_of(pod):
        claim = storage.get(Claim, name, pod.metadata.namespace)
        if claim is None:
            return f"the claim {name} does not exist"
        owners = [ref.uid for ref in claim.metadata.owner_references if ref.controller]
        if name not in named and pod.metadata.uid not in owners:
            return f"the claim {name} was not created for pod {pod.metadata.name}"
        if problem := _unusable(storage, claim):
            return f"the claim {name} {problem}"
    return None


def _unusable(storage: Storage, claim: Claim) -> str | None:
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if claim.status.phase == "Lost" or (
        claim.bound and not storage.get(Volume, claim.spec.volume_name)
    ):
        return "has lost its volume"
    if claim.bound:
        return None
    kind = storage.get(StorageClass, claim.storage_class)
    if claim.spec.volume_name or not kind or kind.volume_binding_mode != "WaitForFirstConsumer":
        return "is not bound to a volume yet"
    return None


def needs_of(
    table: NodeTable,
    storage: Storage,
    namespace: str,
    claims: tuple[str, ...],
    gang: Hashable,
    shared: set[str],
) -> Pausable[Needs]:
    """For claims with no `claim_problem`. Other members of the gang use the `shared` ones too."""
    needs = Needs(marks_of(namespace, claims, gang), storage.attachments(namespace, claims))
    needs.limits = {each.driver: _limits(table, storage, each.driver) for each in needs.attachments}
    found = filter(None, (storage.get(Claim, name, namespace) for name in dict.fromkeys(claims)))
    for claim in sorted(found, key=wait_for_first_consumer.claim_size):
        name, modes = claim.metadata.name, set(claim.spec.access_modes)
        if claim.bound and (volume := storage.get(Volume, claim.spec.volume_name)):
            passes = wait_for_first_consumer.reach(table, volume) & _in_zone(table, volume)
            needs.reachable.append((Blocker(Kind.VOLUME_PLACE, f"claim {name}"), passes))
            modes |= set(volume.spec.access_modes) - {"ReadWriteOncePod"}
        elif kind := storage.get(StorageClass, claim.storage_class):
            needs.offers += (
                (yield from wait_for_first_consumer.offer(table, storage, claim, kind)),
            )
        if "ReadWriteOncePod" in modes:
            needs.exclusive.append(Uses(namespace, name))
        elif name in shared and modes == {"ReadWriteOnce"}:
            needs.one_node.append(Uses(namespace, name, gang))
    return needs


def checks(usage: NodeUsage, needs: Needs) -> Iterator[Check]:
    yield from needs.reachable
    size = usage.table.size
    for uses in needs.exclusive:
        yield Blocker(Kind.VOLUME_IN_USE, uses.claim), np.full(size, not usage.marked(uses))
    for uses in needs.one_node:
        if usage.marked(uses):
            yield Blocker(Kind.VOLUME_SHARED, uses.claim), usage.tally(Marked(uses)) > 0
    if needs.offers:
        names = ", ".join(each.claim.metadata.name for each in needs.offers)
        yield (
            Blocker(Kind.VOLUME_SUPPLY, names),
            wait_for_first_consumer.supplied(usage, needs.offers),
        )
    for driver, limit in needs.limits.items():
        new = np.zeros(size, np.int64)
        for attachment in needs.attachments:
            if attachment.driver == driver:
                new += usage.tally(Marked(attachment)) == 0
        passes = (new == 0) | (usage.attached_count(driver) + new <= limit)
        yield Blocker(Kind.VOLUME_LIMIT, driver), passes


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
