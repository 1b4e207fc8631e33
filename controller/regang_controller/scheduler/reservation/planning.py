"""Chooses where to keep room for a gang: what is free now, then the nodes closest to being free."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from regang.api import names
from regang.kube.pods import is_device
from regang.kube.selectors import LabelSelector, Requirement
from regang_controller.scheduler.cache.node_table import Mask, NodeTable, Scores
from regang_controller.scheduler.cache.node_usage import Among, Marked, NodeUsage, PodInfo, Selected
from regang_controller.scheduler.cache.selection import Selection
from regang_controller.scheduler.cache.signatures import Footprint
from regang_controller.scheduler.filters import pod_filters
from regang_controller.scheduler.filters.devices.needs import FILTER_NAME as DEVICE_FILTER
from regang_controller.scheduler.filters.node_filters import node_fit
from regang_controller.scheduler.pausable import Pausable, with_cleanup
from regang_controller.scheduler.placement.fit import slots
from regang_controller.scheduler.placement.place import place
from regang_controller.scheduler.placement.pod_sets import Demand, PodSet
from regang_controller.scheduler.placement.search import Budget, Outcome
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.placement.topology import survey
from regang_controller.scheduler.queue.unschedulable import EVERY_PRIORITY
from regang_controller.scheduler.reservation.backfill import SERVICE, is_permanent

# Each of these costs outweighs the one before it, and the first outweighs all of `Fit.cost`.
_NOT_KEPT_YET = 1e11
_PER_THOUSANDTH_IN_USE = 2e11
_KEPT_FOR_A_RETRY = 5e14

_IN_A_GANG = LabelSelector(match_expressions=(Requirement(names.GANG, "Exists"),))
_GANG_MEMBERS = Selected((Selection.of(_IN_A_GANG, (), LabelSelector()),), Among.STAYING)

_MOST_ON_STANDBY = 32
_NOT_READY = "node.kubernetes.io/not-ready"


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What a plan must allow for, besides the pods on the nodes. Nodes are given by row."""

    staying: Iterable[PodInfo] = ()
    """Pods and reserved places that will not make way."""
    kept: Collection[int] = ()
    """The nodes that the gang has now, which it leaves only for better ones."""
    blamed: Collection[int] = ()
    """The node that failed its last attempt, which it leaves for any other that is free."""
    contested: Collection[int] = ()
    """Nodes whose free room another scheduler is about to give out."""
    of_retries: Collection[int] = ()
    """Nodes kept for younger gangs' retries, which are taken only if no others could ever do."""


@dataclass(frozen=True)
class Plan:
    """The places to keep for a gang."""

    free: list[PodInfo] = field(default_factory=list)
    occupied: list[PodInfo] = field(default_factory=list)
    """Places that other pods must leave first."""
    complete: bool = False
    """False if the gang would not fit even on empty nodes. Only `free` is set then."""

    @property
    def places(self) -> list[PodInfo]:
        return self.free + self.occupied


def plan(
    usage: NodeUsage, daemon_only: NodeUsage, demand: Demand, situation: Situation
) -> Pausable[Plan]:
    """Plans the gang's places. `daemon_only` holds the permanent pods alone."""
    staying = dict.fromkeys(each for each in situation.staying if not is_permanent(each.pod))
    for pod_set in demand.pod_sets:
        if pod_set.signature.pod_affinity:
            found = yield from usage.find(pod_filters.affinity_query(pod_set.signature))
            staying |= dict.fromkeys(each for each in found if not is_permanent(each.pod))
    today, ever = Simulation(usage, demand), Simulation(daemon_only, demand)
    added: list[PodInfo] = []

    def work() -> Pausable[Plan]:
        for pod_info in staying:
            daemon_only.add(pod_info)
            added.append(pod_info)
            yield
        return (yield from ever.rolled_back(today.rolled_back(_choose(today, ever, situation))))

    def remove_staying() -> Pausable[None]:
        for pod_info in added:
            daemon_only.remove(pod_info)
            yield

    return (yield from with_cleanup(work(), remove_staying))


def _choose(today: Simulation, ever: Simulation, situation: Situation) -> Pausable[Plan]:
    table, topology = today.usage.table, today.demand.topology
    yield from today.prepare()
    yield from ever.prepare()
    yield from today.usage.prepare_tally(_GANG_MEMBERS)
    if topology and topology.required:
        ever.within = (yield from survey(today, topology.key)).roomiest()
    contested = _mask(table, situation.contested)
    today.within = ~contested if ever.within is None else ever.within & ~contested
    today.bias = (
        ~_mask(table, situation.kept) + 2 * _mask(table, situation.blamed)
    ) * _NOT_KEPT_YET
    yield from today.fill()
    moves = yield from today.trim()
    yield from today.redo(moves)
    yield from ever.redo([(ever.fits[today.fits.index(fit)], row) for fit, row in moves])
    free = list(ever.placed)
    ever.bias = _costs(today, situation)
    yield from ever.fill()
    if not ever.enough:
        # Starting from the free room may be what keeps the rest from fitting.
        yield from ever.undo()
        yield from today.undo()
        ever.bias = _costs(today, situation)
        if (yield from place(ever, Budget(2000))) is not Outcome.FITS:
            return Plan(free)
        free = []
    yield from ever.redo((yield from ever.trim()))
    return Plan(ever.placed[: len(free)], ever.placed[len(free) :], complete=True)


def _costs(today: Simulation, situation: Situation) -> Scores:
    """Ranks the nodes by how much of one more pod's room is still in use."""
    usage, table = today.usage, today.usage.table
    next_up = next((fit for fit in today.fits if today.left(fit)), today.fits[0])
    in_use = _mask(table, situation.contested).astype(np.float64)
    for name, amount in next_up.requests:
        in_use = np.maximum(in_use, np.clip(amount - usage.free(name), 0, amount) / amount)
    for constraint in next_up.pod_set.constraints.values():
        in_use = np.maximum(in_use, constraint.capacity(usage, np.ones(table.size, np.int64)) == 0)
    in_use += (in_use > 0) * _slow_to_come_free(usage)
    costs: Scores = (
        np.ceil(1000 * in_use) * _PER_THOUSANDTH_IN_USE
        + ~_mask(table, situation.kept) * _NOT_KEPT_YET
        + _mask(table, situation.of_retries) * _KEPT_FOR_A_RETRY
    )
    return costs


def _slow_to_come_free(usage: NodeUsage) -> Scores:
    """Counts a service as a whole node in use, and a running gang as just enough to break a tie."""
    extra: Scores = (usage.tally(Marked(SERVICE)) > 0) + (usage.tally(_GANG_MEMBERS) > 0) * 0.002
    return extra


def standby_places(
    usage: NodeUsage, daemon_only: NodeUsage, demand: Demand, kept: Plan, before: Collection[int]
) -> list[PodInfo]:
    """Returns claims on nodes that have no device free, since any of them may come free first.

    A claim asks for the device alone, so it leaves nothing idle. `before` has the present claims.
    """
    table = usage.table
    among = ~_mask(table, [each.row for each in kept.places])
    if demand.topology and demand.topology.required and kept.places:
        domains = table.label(demand.topology.key).codes
        among &= domains == domains[kept.places[0].row]
    situation = usage, daemon_only, demand.pod_sets[0], among, _mask(table, before)
    return _standby_for_resources(*situation) or _standby_for_claims(*situation)


def _standby_for_resources(
    usage: NodeUsage, daemon_only: NodeUsage, pod_set: PodSet, among: Mask, had: Mask
) -> list[PodInfo]:
    table, requests = usage.table, pod_set.signature.footprint.requests
    device = requests[0][0]
    if not is_device(device):
        return []
    nodes = node_fit(table, pod_set.signature.rules)
    none_free = usage.free(device, EVERY_PRIORITY) <= 0
    full = nodes.allowed & none_free & (slots(daemon_only, requests) > 0)
    not_ready = table.taint_sets().where(lambda all_: any(t.key == _NOT_READY for t in all_ or ()))
    # A new node offers its devices only a while after it is ready.
    starting = nodes.selected & (not_ready | (had & (daemon_only.free(device) <= 0)))
    rows = np.flatnonzero((full | starting) & among)
    rows = rows[np.lexsort((~had[rows], _slow_to_come_free(usage)[rows]))]
    # Nodes that are not ready may be broken, so they get no more than half of the claims.
    new = rows[starting[rows]][: _MOST_ON_STANDBY // 2]
    rows = np.concatenate([new, rows[~starting[rows]]])[:_MOST_ON_STANDBY]
    footprint = Footprint(requests[:1], (), ())
    return [PodInfo(pod_set.pods[0], row, footprint) for row in rows.tolist()]


def _standby_for_claims(
    usage: NodeUsage, daemon_only: NodeUsage, pod_set: PodSet, among: Mask, had: Mask
) -> list[PodInfo]:
    """Returns places that keep only DRA devices, on nodes where pods are using all of those."""
    if (constraint := pod_set.constraints.get(DEVICE_FILTER)) is None:
        return []
    table, pod = usage.table, pod_set.pods[0]
    full = among & node_fit(table, pod_set.signature.rules).allowed
    full &= slots(daemon_only, pod_set.signature.footprint.requests) > 0
    full &= constraint.capacity(usage, np.ones(table.size, np.int64)) == 0
    for _, passes in constraint.checks(daemon_only):
        full &= passes
    rows = np.flatnonzero(full)
    rows = rows[np.lexsort((~had[rows], _slow_to_come_free(usage)[rows]))]
    places = []
    for row in rows[:_MOST_ON_STANDBY].tolist():
        place = PodInfo(pod, row, Footprint((), (), ()))
        place.devices = constraint.reserve(daemon_only, pod, row).devices
        in_use = {device for each in usage.on[row] if not each.nominee for device in each.devices}
        if place.devices and in_use.issuperset(place.devices):
            places.append(place)
    return places


def _mask(table: NodeTable, rows: Collection[int]) -> Mask:
    mask = np.zeros(table.size, np.bool_)
    mask[list(rows)] = True
    return mask
