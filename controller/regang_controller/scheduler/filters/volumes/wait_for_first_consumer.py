"""Claims that wait for their first consumer: the volume or provisioner that each node can offer."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from regang.kube.podspec import NodeSelector, NodeSelectorTerm
from regang.kube.requests import stored
from regang.kube.selectors import Requirement
from regang_controller.scheduler.cache.node_table import Mask, NodeTable
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.filters.node_filters import matching
from regang_controller.scheduler.filters.volumes.types import (
    SELECTED_NODE,
    Capacity,
    Claim,
    Driver,
    Storage,
    StorageClass,
    Volume,
)
from regang_controller.scheduler.pausable import Pausable


class Pick(NamedTuple):
    """Marks the placed pod for whose claim a simulation has set this volume aside."""

    volume: str
    namespace: str
    claim: str


class Taken(NamedTuple):
    """Marks a placed pod that has picked this volume, for whichever claim."""

    volume_name: str


@dataclass(frozen=True)
class Offer:
    """The ways in which each node could supply one unbound claim."""

    claim: Claim
    provisionable: Mask
    volumes: dict[int, list[str]]
    """The existing volumes that would do on each node, smallest first."""


def reach(table: NodeTable, volume: Volume) -> Mask:
    """Returns the nodes that the volume's node affinity allows."""
    required = volume.spec.node_affinity.required
    if required is None:
        return table.present
    return table.derived(msgspec.msgpack.encode(required), lambda: matching(table, required))


def offer(table: NodeTable, storage: Storage, claim: Claim, kind: StorageClass) -> Pausable[Offer]:
    """Finds the existing volumes that suit the claim, and where a new one can be made."""
    provisionable = yield from _provisionable(table, storage, claim, kind)
    if node := claim.metadata.annotations.get(SELECTED_NODE):
        pinned = table.name_column().meeting(Requirement("", "In", (node,)))
        return Offer(claim, provisionable & pinned, {})
    suitable = []
    for volume in storage.all(Volume):
        if volume.storage_class == claim.storage_class and _suits(volume, claim):
            suitable.append(volume)
        yield
    suitable = [volume for volume in suitable if volume.spec.claim_ref] or suitable
    volumes = defaultdict(list)
    for volume in sorted(suitable, key=lambda each: (_size(each), each.metadata.name)):
        for row in np.flatnonzero(reach(table, volume)).tolist():
            volumes[row].append(volume.metadata.name)
        yield
    if any(volume.spec.claim_ref for volume in suitable):
        provisionable = np.zeros_like(provisionable)
    return Offer(claim, provisionable, volumes)


def picks(usage: NodeUsage, offers: tuple[Offer, ...], row: int) -> list[Pick] | None:
    """The volumes that the claims would take on that node, or None if one would go without."""
    chosen: list[Pick] = []
    for each in offers:
        free = (pick for pick in _open_to(usage, each, row) if pick.volume not in _of(chosen))
        if pick := next(free, None):
            chosen.append(pick)
        elif not each.provisionable[row]:
            return None
    return chosen


def supplied(usage: NodeUsage, offers: tuple[Offer, ...]) -> Mask:
    """Returns the nodes on which every one of the claims can get a volume."""
    passes: Mask = np.logical_and.reduce([each.provisionable for each in offers])
    for row in {row for each in offers for row in each.volumes}:
        passes[row] = passes[row] or picks(usage, offers, row) is not None
    return passes


def claim_size(claim: Claim) -> int:
    """Returns the bytes that the claim asks for."""
    return stored("storage", claim.spec.resources.requests.get("storage", 0))


def _of(chosen: list[Pick]) -> list[str]:
    return [pick.volume for pick in chosen]


def _open_to(usage: NodeUsage, offered: Offer, row: int) -> Iterator[Pick]:
    for name in offered.volumes.get(row, ()):
        pick = Pick(name, *offered.claim.key)
        if usage.marked(pick) or not usage.marked(Taken(name)):
            yield pick


def _size(volume: Volume) -> int:
    return stored("storage", volume.spec.capacity.get("storage", 0))


def _suits(volume: Volume, claim: Claim) -> bool:
    has, wants = volume.spec, claim.spec
    if (
        volume.metadata.deletion_timestamp
        or _size(volume) < claim_size(claim)
        or has.volume_mode != wants.volume_mode
        or has.volume_attributes_class_name != wants.volume_attributes_class_name
    ):
        return False
    if ref := has.claim_ref:
        return (ref.namespace, ref.name) == claim.key and ref.uid in ("", claim.metadata.uid)
    return (
        volume.status.phase == "Available"
        and set(wants.access_modes) <= set(has.access_modes)
        and (wants.selector is None or wants.selector.matches(volume.metadata.labels))
    )


def _provisionable(
    table: NodeTable, storage: Storage, claim: Claim, kind: StorageClass
) -> Pausable[Mask]:
    if kind.provisioner in ("", "kubernetes.io/no-provisioner"):
        return np.zeros(table.size, np.bool_)
    passes = table.present
    if kind.allowed_topologies:
        terms = (
            NodeSelectorTerm(
                tuple(
                    Requirement(each.key, "In", each.values)
                    for each in term.match_label_expressions
                )
            )
            for term in kind.allowed_topologies
        )
        passes = matching(table, NodeSelector(tuple(terms)))
    driver = storage.get(Driver, kind.provisioner)
    if driver is None or not driver.spec.storage_capacity:
        return passes
    roomy = np.zeros(table.size, np.bool_)
    for pool in storage.all(Capacity):
        largest, where = pool.maximum_volume_size or pool.capacity, pool.node_topology
        if pool.storage_class_name != kind.metadata.name or not largest or where is None:
            continue
        if stored("storage", largest) >= claim_size(claim):
            labels = (Requirement(key, "In", (value,)) for key, value in where.match_labels.items())
            needs = [
                table.label(each.key).meeting(each) for each in (*labels, *where.match_expressions)
            ]
            roomy |= np.logical_and.reduce([table.present, *needs])
        yield
    return passes & roomy
