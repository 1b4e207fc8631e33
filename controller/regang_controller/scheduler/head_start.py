"""Gives other schedulers' waiting pods the first chance at room that has just come free."""

from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.decisions import Wait
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.view import View

# The longest that a gang defers on one node. On a busy node, head starts would never end.
_YIELDS_FOR = 2.0


def defer_to_foreign_pods(
    view: View, gang: PodGroupInfo, simulation: Simulation, now: float
) -> Pausable[Wait | None]:
    """Returns a wait if another scheduler's pod, of equal or higher priority, may take the room.

    A gang never defers on room that it has cleared by preemption. Where it has a placeholder, it
    defers only to higher priorities, since kube-scheduler gives that room to no other pod.
    """
    foreign_pods, cache = view.foreign_pods, view.cache
    since = {each.row: (gang.yielding or {}).get(each.row, now) for each in simulation.placed}
    ends = {
        row: min(foreign_pods.head_start_on(cache.table.names[row]), began + _YIELDS_FOR)
        for row, began in since.items()
    }
    rows = [row for row, end in ends.items() if end > now]
    if not rows or view.nominator.is_preempting(gang) or view.nominator.is_about_to_bind(gang):
        return None
    moves = yield from simulation.undo()
    guarded, priority = view.reservations.guarded_for(gang), simulation.demand.priority
    open_rows = [row for row in rows if cache.table.names[row] not in guarded]
    if (yield from foreign_pods.fit_on(cache.usage, open_rows, priority)) or (
        yield from foreign_pods.fit_on(cache.usage, rows, priority + 1)
    ):
        return Wait(
            nomination=view.nominator.by_owner.get(gang),
            retry_at=[min(ends[row] for row in rows)],
            yielding=since,
        )
    yield from simulation.redo(moves)
    return None
