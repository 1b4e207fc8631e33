"""The pure planner, fed by hand."""

import msgspec

from regang.kube.pods import Pod
from regang_controller.health.standing import standing
from regang_controller.scheduler.planning.demand import Members, demand_of
from regang_controller.scheduler.planning.placement import place
from regang_controller.scheduler.planning.search import Budget, Outcome
from regang_controller.scheduler.planning.steps import finish
from regang_controller.scheduler.planning.table import Facts
from regang_controller.scheduler.planning.trial import Trial
from regang_controller.scheduler.snapshot import Snapshot


def parsed(raw):
    """A pod from `kit`, with its name for a uid."""
    pod = msgspec.convert(raw, Pod)
    pod.metadata.namespace = pod.metadata.namespace or "team"
    pod.metadata.uid = pod.metadata.uid or pod.metadata.name
    return pod


def snapshot_of(nodes, pods=()):
    snapshot = Snapshot()
    for node in nodes:
        snapshot.on_node(node.metadata.name, Facts.of(node, standing(node)))
    for pod in map(parsed, pods):
        snapshot.on_pod(pod.metadata.uid, pod)
    return snapshot


def trial_of(snapshot, pods, *, needed=None, **members):
    pending = [parsed(each) for each in pods]
    asked = Members(gang="gang", pending=pending, needed=needed or len(pending), **members)
    return Trial(snapshot.occupancy, finish(demand_of(snapshot.occupancy, snapshot.storage, asked)))


def plan(snapshot, pods, **members):
    """Each pod's node by its name, or the outcome if there is no plan."""
    trial = trial_of(snapshot, pods, **members)
    outcome = finish(place(trial, Budget()))
    nodes = {each.pod.metadata.name: snapshot.table.names[each.row] for each in trial.placed}
    finish(trial.undo())
    return nodes if outcome is Outcome.FITS else outcome
