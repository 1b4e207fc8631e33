"""One gang arriving in an idle cluster, and the planning of a large one."""

import asyncio
import statistics
import time

import msgspec

from benchmarks.scheduler import workloads
from benchmarks.scheduler.arena import REGANG, Arena, arena
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.pausable import finish
from regang_controller.scheduler.placement.place import place
from regang_controller.scheduler.placement.pod_sets import Members, demand_of
from regang_controller.scheduler.placement.search import Budget, Outcome
from regang_controller.scheduler.placement.simulation import Simulation

_GANGS = 9


def arrival(scheduler: str, nodes: int = 5000, size: int = 64) -> float:
    """The median milliseconds from the last member's creation to the last binding."""
    with arena(nodes) as fresh:
        fresh.launch(scheduler)
        # The first gang waits for the scheduler to start.
        times = asyncio.run(_arrivals(fresh, scheduler, size))[1:]
    return 1000 * statistics.median(times)


async def _arrivals(fresh: Arena, scheduler: str, size: int) -> list[float]:
    times = []
    async with fresh.session() as session, fresh.watching(session) as bindings:
        for number in range(1 + _GANGS):
            await fresh.create(session, workloads.gang(number, size, scheduler))
            created = time.perf_counter()
            times.append(await bindings.reach((number + 1) * size) - created)
            await asyncio.sleep(0.5)
    return times


def planning(twist: workloads.Twist | None, nodes: int = 5000, size: int = 1024) -> float:
    """The median milliseconds from a gang's pods to its plan, each time on a new cache."""
    machines = [msgspec.convert(each, Node) for each in workloads.nodes(nodes)]
    times = []
    for number in range(5):
        cache = SchedulerCache()
        for node in machines:
            cache.on_node(node.metadata.name, NodeInfo.of(node, 0))
        pods = [msgspec.convert(each, Pod) for each in workloads.gang(number, size, REGANG, twist)]
        began = time.perf_counter()
        members = Members(gang=number, pending=pods, needed=size)
        demand = finish(demand_of(cache.usage, cache.filters, members))
        outcome = finish(place(Simulation(cache.usage, demand), Budget()))
        times.append(time.perf_counter() - began)
        assert outcome is Outcome.FITS
    return 1000 * statistics.median(times)
