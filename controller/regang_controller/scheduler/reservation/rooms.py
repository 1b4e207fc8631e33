"""The room that a reservation keeps, summed by node. Each node's room becomes one placeholder."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from regang.api.reservations import Holder
from regang.kube.dra import DeviceId
from regang.kube.requests import Requests
from regang_controller.scheduler.cache.node_table import NodeTable
from regang_controller.scheduler.cache.node_usage import PodInfo

# Karpenter puts this label on every node that it manages.
KARPENTER_NODE = "karpenter.sh/nodepool"


class Room(NamedTuple):
    """What is kept on one node."""

    requests: Requests
    pods: int
    standby: bool = False
    on_karpenter: bool = False
    devices: tuple[DeviceId, ...] = ()
    """Those that are allocated through claims, which a placeholder cannot ask for."""


class Wanted(NamedTuple):
    """The placeholders that one reservation should have."""

    holder: Holder
    priority_class: str
    rooms: Mapping[str, Room]
    """By node."""


def rooms_of(
    table: NodeTable, places: Iterable[PodInfo], standby: Iterable[PodInfo] = ()
) -> dict[str, Room]:
    """Sums the places by node."""
    rooms = {}
    for group, is_standby in ((standby, True), (places, False)):
        totals: defaultdict[int, Counter[str]] = defaultdict(Counter)
        devices: defaultdict[int, set[DeviceId]] = defaultdict(set)
        for each in group:
            devices[each.row].update(each.devices)
            totals[each.row].update(dict(each.footprint.requests))
        for row, total in totals.items():
            pods, on_karpenter = total.pop("pods", 0), KARPENTER_NODE in table.node_info[row].labels
            requests = tuple(sorted(total.items()))
            rooms[table.names[row]] = Room(
                requests, pods, is_standby, on_karpenter, tuple(sorted(devices[row]))
            )
    return rooms
