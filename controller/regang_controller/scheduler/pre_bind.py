"""The cycle's step for a gang that fits, but for which a filter must write something first."""

from regang_controller.scheduler.cache.nominator import Nomination, Purpose
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.decisions import Provision, Wait
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.reports import blocked, report_of
from regang_controller.scheduler.view import View
from regang_controller.scheduler.writers.pre_binder import next_review, still_awaited


def plan_pre_bind(
    view: View, gang: PodGroupInfo, simulation: Simulation, now: float
) -> Provision | None:
    """Collects the filters' writes for the placement. None means that it can be bound at once."""
    demand, pre_binds = simulation.demand, {}
    for each in view.cache.filters:
        own = [s.constraints[each.name] for s in demand.pod_sets if each.name in s.constraints]
        if own and (pre_bind := each.pre_bind(simulation.placed, own, now)):
            pre_binds[each.name] = pre_bind
    if not pre_binds or (status := still_awaited(pre_binds, now)) is None:
        return None
    until = now + max(pre_bind.timeout for pre_bind in pre_binds.values())
    brief = all(pre_bind.brief for pre_bind in pre_binds.values())
    purpose = Purpose.BRIEF_PRE_BIND if brief else Purpose.PRE_BIND
    return Provision(
        pre_binds=pre_binds,
        until=until,
        report=report_of(view, gang, status),
        nomination=Nomination.of(purpose, demand.priority, simulation.placed),
        retry_at=[next_review(pre_binds, until)],
        filter_name=status.filter_name,
        release_reservation=True,
    )


def await_pre_bind(view: View, gang: PodGroupInfo) -> Wait | None:
    """Keeps the gang waiting, with its room, while an earlier cycle's writes are under way."""
    if (awaited := view.awaited_pre_bind(gang)) is None:
        return None
    status, until = awaited
    wait = blocked(view, gang, status)
    wait.nomination = view.nominator.by_owner.get(gang)
    wait.retry_at.append(until)
    return wait
