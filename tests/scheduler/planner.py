"""The pure planner, fed by hand."""

import msgspec

from regang.api.health_tier import health_tier
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.pausable import finish
from regang_controller.scheduler.placement.place import place
from regang_controller.scheduler.placement.pod_sets import Members, demand_of
from regang_controller.scheduler.placement.search import Budget, Outcome
from regang_controller.scheduler.placement.simulation import Simulation


def parsed(raw):
    """A pod from `kit`, with its name for a uid."""
    pod = msgspec.convert(raw, Pod)
    pod.metadata.namespace = pod.metadata.namespace or "team"
    pod.metadata.uid = pod.metadata.uid or pod.metadata.name
    return pod


def cache_of(nodes, pods=()):
    cache = SchedulerCache()
    for node in nodes:
        cache.on_node(node.metadata.name, NodeInfo.of(node, health_tier(node)))
    for pod in map(parsed, pods):
        cache.on_pod(pod.metadata.uid, pod)
    return cache


def simulation_of(cache, pods, *, needed=None, **members):
    pending = [parsed(each) for each in pods]
    asked = Members(gang="gang", pending=pending, needed=needed or len(pending), **members)
    return Simulation(cache.usage, finish(demand_of(cache.usage, cache.filters, asked)))


def plan(cache, pods, **members):
    """Each pod's node by its name, or the outcome if there is no plan."""
    simulation = simulation_of(cache, pods, **members)
    outcome = finish(place(simulation, Budget()))
    nodes = {each.pod.metadata.name: cache.table.names[each.row] for each in simulation.placed}
    finish(simulation.undo())
    return nodes if outcome is Outcome.FITS else outcome
