"""The cycle's step for a gang that does not fit: it preempts if it can, and otherwise waits."""

from collections.abc import Mapping

from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler import reports
from regang_controller.scheduler.cache.nominator import Nomination, Purpose
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.decisions import Preempt, Report, Wait
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.diagnosis import diagnose
from regang_controller.scheduler.placement.pod_sets import Demand
from regang_controller.scheduler.placement.search import Outcome
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.preemption.planner import STUCK_AFTER, PreemptionPlanner
from regang_controller.scheduler.preemption.preemption import Eviction
from regang_controller.scheduler.queue.unschedulable import NoRoom, Shortage, shortage_of
from regang_controller.scheduler.reservation.planning import Situation, plan
from regang_controller.scheduler.status import UNSCHEDULABLE, UNSUPPORTED
from regang_controller.scheduler.view import View

# Autoscalers ignore a pod with a nominatedNodeName. So if the victims take this long to go, the
# field is cleared, though the room is still kept.
_NOMINATED_FOR = 120.0


def post_filter(
    view: View,
    gang: PodGroupInfo,
    counts: MemberCounts,
    simulation: Simulation,
    outcome: Outcome,
    now: float,
) -> Pausable[Wait]:
    """Decides between preemption and waiting, and says why the gang does not fit."""
    demand = simulation.demand
    shortage = yield from shortage_of(view.cache, demand)
    diagnosis = yield from diagnose(simulation)
    shortfall = ""
    if shortage and shortage.unresolvable:
        shortfall = yield from reports.too_few_nodes(view.cache.daemon_only, shortage)
    message = reports.why_no_room(gang, counts, demand, diagnosis, outcome, shortfall)
    planner = PreemptionPlanner(view, gang, simulation, now)
    nominated: Mapping[str, str] = {}
    wait: Wait
    if shortage is None and (eviction := (yield from planner.plan())):
        wait, nominated = yield from _preempt(simulation, planner, eviction, now)
        message += ". Pods of lower priority are being evicted to make room"
    else:
        wait = yield from _wait_for_room(view, gang, demand, shortage)
    note = "" if wait.release_reservation else view.reservations.note(gang)
    blocker = diagnosis.blockers, outcome, bool(note), frozenset(nominated.items())
    pods = reports.waiting_pods(view, gang)
    if wait.reserve:
        nominated = view.reservations.nominated(gang)
    unsupported = wait.nomination is None and any(b.kind.unsupported for b in diagnosis.blockers)
    reason = UNSUPPORTED if unsupported else UNSCHEDULABLE
    wait.report = Report(reason, message + note, (reason, blocker), pods, nominated)
    wait.no_room = NoRoom(shortage, simulation.order_matters, demand.filter_names())
    return wait


def _preempt(
    simulation: Simulation, planner: PreemptionPlanner, eviction: Eviction, now: float
) -> Pausable[tuple[Preempt, dict[str, str]]]:
    """Returns the decision, and each pod's nominatedNodeName by uid."""
    yield from simulation.redo_without(eviction.victims + eviction.leaving, eviction.moves)
    nomination = Nomination.of(Purpose.PREEMPTION, simulation.demand.priority, simulation.placed)
    in_the_way = [each.pod for each in eviction.victims + eviction.leaving]
    decision = Preempt(
        victims=[each.pod for each in eviction.victims],
        nomination=nomination,
        retry_at=[planner.gone_by(pod) or now + STUCK_AFTER for pod in in_the_way],
    )
    expiry = min(_began_leaving(pod, now) for pod in in_the_way) + _NOMINATED_FOR
    if now >= expiry:
        return decision, {}
    decision.retry_at.append(expiry)
    nodes = simulation.usage.table.names
    return decision, {each.pod.metadata.uid: nodes[each.row] for each in nomination.places}


def _wait_for_room(
    view: View, gang: PodGroupInfo, demand: Demand, shortage: Shortage | None
) -> Pausable[Wait]:
    if shortage and shortage.unresolvable:
        # A retry keeps the nodes that it has, since the one that it lacks may come back.
        if view.reservations.for_retry(gang):
            return Wait(reserve=demand, futile=True)
        return Wait(release_reservation=True, futile=True)
    if gang.partial_since is None:
        return Wait(reserve=demand, futile=shortage is None)
    # A half-bound gang wastes the room that it has, so the rest is kept for it at once.
    cache = view.cache
    bound = [cache.pod_infos[uid] for uid in gang.active if uid in cache.pod_infos]
    found = yield from plan(cache.usage, cache.daemon_only, demand, Situation(staying=bound))
    places = found.places if found.complete else []
    nomination = Nomination.of(Purpose.RESERVATION, demand.priority, places)
    return Wait(nomination=nomination, release_reservation=True, futile=shortage is None)


def _began_leaving(pod: Pod, now: float) -> float:
    meta = pod.metadata
    if meta.deletion_timestamp is None:
        return now
    return epoch(meta.deletion_timestamp) - (meta.deletion_grace_period_seconds or 0)
