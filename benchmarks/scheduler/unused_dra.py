"""What the device filter costs in a cluster that has no DRA objects."""

import gc
import time
import tracemalloc
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from benchmarks.scheduler import workloads
from benchmarks.scheduler.arena import REGANG
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.filters.devices.filter import DeviceFilter
from regang_controller.scheduler.filters.interface import Filter
from regang_controller.scheduler.filters.registry import FILTERS
from regang_controller.scheduler.pausable import finish
from regang_controller.scheduler.placement.place import place
from regang_controller.scheduler.placement.pod_sets import Members, demand_of
from regang_controller.scheduler.placement.search import Budget, Outcome
from regang_controller.scheduler.placement.simulation import Simulation

_ROUNDS = 9
_GANG = 8


class Cost(NamedTuple):
    microseconds: float
    """Of CPU for each pod that is planned and then seen bound, in the fastest round."""
    kibibytes: float
    """What the scheduler's cache holds afterwards."""


def costs(nodes: int = 1000, pods: int = 4096) -> tuple[Cost, Cost]:
    """Schedules the same gangs in this process, with the filter and then without it."""
    machines = [NodeInfo.of(msgspec.convert(each, Node), 0) for each in workloads.nodes(nodes)]
    gangs = [
        msgspec.convert(workloads.gang(number, _GANG, REGANG), list[Pod])
        for number in range(pods // _GANG)
    ]
    choices = FILTERS, [each for each in FILTERS if each is not DeviceFilter]

    def seconds(filters: Sequence[type[Filter]]) -> float:
        gc.collect()
        began = time.process_time()
        _schedule(filters, machines, gangs)
        return time.process_time() - began

    def size(filters: Sequence[type[Filter]]) -> int:
        tracemalloc.start()
        cache = _schedule(filters, machines, gangs)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(cache.pod_infos) == pods
        return held

    # In turn, so that a change in the machine's load falls on both.
    rounds = [[seconds(each) for each in choices] for _ in range(_ROUNDS)]
    with_it, without = (
        Cost(1e6 * min(times) / pods, size(filters) / 1024)
        for filters, times in zip(choices, zip(*rounds, strict=True), strict=True)
    )
    return with_it, without


def _schedule(
    filters: Sequence[type[Filter]], machines: list[NodeInfo], gangs: list[list[Pod]]
) -> SchedulerCache:
    cache = SchedulerCache(filters)
    for number, node in enumerate(machines):
        cache.on_node(f"node-{number:05}", node)
    for number, pods in enumerate(gangs):
        for rank, pod in enumerate(pods):
            pod.metadata.uid, pod.spec.node_name = f"{number}-{rank}", ""
            cache.on_pod(pod.metadata.uid, pod)
            assert not any(each.precheck(pod) for each in cache.filters)
        members = Members(gang=number, pending=pods, needed=len(pods))
        simulation = Simulation(cache.usage, finish(demand_of(cache.usage, cache.filters, members)))
        outcome = finish(place(simulation, Budget()))
        assert outcome is Outcome.FITS
        cache.assume(placed := simulation.commit())
        for each in placed:
            each.pod.spec.node_name = cache.table.names[each.row]
            cache.on_pod(each.pod.metadata.uid, each.pod)
    return cache
