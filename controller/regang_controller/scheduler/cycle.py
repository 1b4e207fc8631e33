"""The scheduling cycle: decides whether one gang is bound, preempts, provisions or waits.

A cycle changes no queue, timer or writer. Whatever it tries out in the cache is rolled back,
except for the pods of a `Bind`.
"""

import functools
from collections.abc import Hashable

import numpy as np

from regang.kube.meta import timestamp
from regang_controller.scheduler.cache.node_table import Scores
from regang_controller.scheduler.cache.nominator import Nomination, Purpose
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.deadlines import add_deadlines
from regang_controller.scheduler.decisions import Bind, Decision, Done, Wait
from regang_controller.scheduler.head_start import defer_to_foreign_pods
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.place import place
from regang_controller.scheduler.placement.pod_sets import Demand, demand_of
from regang_controller.scheduler.placement.search import Budget, Outcome
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.post_filter import post_filter
from regang_controller.scheduler.pre_bind import await_pre_bind, plan_pre_bind
from regang_controller.scheduler.pre_filter import pre_filter
from regang_controller.scheduler.reports import blocked, report_of
from regang_controller.scheduler.sources.declaration import Declaration
from regang_controller.scheduler.status import UNSUPPORTED, WAITING_FOR_GANG, Status
from regang_controller.scheduler.view import View


def schedule_one(view: View, gang: PodGroupInfo, now: float) -> Pausable[Decision]:
    """Decides what to do with the gang's pending pods."""
    if not gang.active:
        gang.partially_bound, gang.partial_since = False, None
        return Done()
    declared = view.gangs.declaration_of(gang)
    if isinstance(declared, Status):
        return blocked(view, gang, declared)
    counts = gang.member_counts(declared, view.cache.pod_infos)
    gang.track_partial_binding(counts, now)
    if not counts.pending and gang.partial_since is None:
        return Done()
    decision = await_pre_bind(view, gang) or view.hooks.before_placing(gang, counts, now)
    if decision is None:
        decision = yield from _simulate(view, gang, declared, counts, now)
    if isinstance(decision, Wait) and decision.report and decision.report.reason == UNSUPPORTED:
        decision = view.hooks.on_unsupported(gang) or decision
    if isinstance(decision, Wait):
        add_deadlines(decision, gang, declared, counts, view.settings, now)
    return decision


def _simulate(
    view: View, gang: PodGroupInfo, declared: Declaration, counts: MemberCounts, now: float
) -> Pausable[Decision]:
    members = yield from pre_filter(view, gang, declared, counts, now)
    if isinstance(members, Status):
        return blocked(view, gang, members)
    demand = yield from demand_of(view.cache.usage, view.cache.filters, members)
    simulation = Simulation(view.cache.usage, demand)
    work = simulation.rolled_back(_place(view, gang, declared, counts, simulation, now))
    gives_way = functools.partial(_gives_way, view, gang, demand, now)
    return (yield from view.nominator.without(gives_way, work))


def _place(
    view: View,
    gang: PodGroupInfo,
    declared: Declaration,
    counts: MemberCounts,
    simulation: Simulation,
    now: float,
) -> Pausable[Decision]:
    if view.reservations.for_retry(gang) and simulation.demand.topology is None:
        simulation.bias = _prefer(view, view.reservations.nodes_of(gang))
    outcome = yield from place(simulation, Budget())
    simulation.bias = None
    if outcome is not Outcome.FITS:
        # What an earlier plan took ties pods to its nodes, so it is given back before all else.
        if any(each.has_taken(pod) for each in view.cache.filters for pod in counts.pending):
            return Wait()
        return view.hooks.on_no_room(gang, simulation.demand.members) or (
            yield from post_filter(view, gang, counts, simulation, outcome, now)
        )
    # Waiting by choice must not run into either of a gang's deadlines.
    if not (declared.timeout or counts.bound) and (wait := _hold_out(view, gang, simulation, now)):
        return wait
    if view.foreign_pods and (
        wait := (yield from defer_to_foreign_pods(view, gang, simulation, now))
    ):
        return wait
    if provision := plan_pre_bind(view, gang, simulation, now):
        return provision
    placed = simulation.commit()
    return Bind(placed, left_over=len(placed) < len(counts.pending))


def _hold_out(view: View, gang: PodGroupInfo, simulation: Simulation, now: float) -> Wait | None:
    """Returns a short wait for another node, if the retry fits only on the one that failed it."""
    node, until = view.reservations.holds_out(gang)
    row = view.cache.table.rows.get(node)
    if now >= until or all(each.row != row for each in simulation.placed):
        return None
    text = f"waiting until {timestamp(until)} for a node other than {node}, which failed it"
    report = report_of(view, gang, Status(WAITING_FOR_GANG, text))
    return Wait(report=report, retry_at=[until], reserve=simulation.demand)


def _prefer(view: View, nodes: list[str]) -> Scores:
    """Favours the last attempt's nodes, which have its images. This outweighs only a tight fit."""
    table = view.cache.table
    bias = np.zeros(table.size)
    bias[[table.rows[node] for node in nodes if node in table.rows]] = -0.75
    return bias


def _gives_way(
    view: View, gang: PodGroupInfo, demand: Demand, now: float, owner: Hashable, kept: Nomination
) -> bool:
    """Whether the gang may use the room that is kept for that owner."""
    if owner is gang or kept.priority < demand.priority:
        return True
    return kept.purpose is Purpose.RESERVATION and view.reservations.gives_way(
        owner, kept, gang, demand.members.pending, now
    )
