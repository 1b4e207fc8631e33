"""Where to keep room for a gang that has waited long, and who may use it meanwhile."""

from collections.abc import Iterable, Sequence

import numpy as np

from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler.planning import pod_filters
from regang_controller.scheduler.planning.demand import Demand
from regang_controller.scheduler.planning.fit import slots
from regang_controller.scheduler.planning.node_filters import node_fit
from regang_controller.scheduler.planning.occupancy import Occupancy, Resident
from regang_controller.scheduler.planning.placement import place
from regang_controller.scheduler.planning.search import Budget, Outcome
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.table import Mask
from regang_controller.scheduler.planning.trial import Trial


def is_permanent(pod: Pod) -> bool:
    """DaemonSet pods and static pods, which no amount of waiting removes."""
    return any(ref.kind in ("DaemonSet", "Node") for ref in pod.metadata.owner_references)


def room_to_reserve(
    occupancy: Occupancy, floor: Occupancy, demand: Demand, staying: Iterable[Resident]
) -> Steps[list[Resident]]:
    """The gang's places on the nodes that are closest to being free; none if it could never fit.

    `floor` holds the permanent pods alone. The gang cannot wait for those `staying` to end either.
    """
    companions = dict.fromkeys(each for each in staying if not is_permanent(each.pod))
    for batch in demand.batches:
        if batch.shape.attracts:
            found = yield from occupancy.find(pod_filters.attracting(batch.shape))
            companions |= dict.fromkeys(each for each in found if not is_permanent(each.pod))
    for resident in companions:
        floor.add(resident)
        yield
    trial = Trial(floor, demand)
    trial.bias = np.zeros(floor.table.size)
    for name, amount in trial.fits[0].requests:
        lacking = np.clip(amount - occupancy.free(name), 0, amount) / amount
        trial.bias = np.maximum(trial.bias, np.ceil(1000 * lacking))
    places: list[Resident] = []
    if (yield from place(trial, Budget(2000))) is Outcome.FITS:
        yield from trial.redo((yield from trial.trim()))
        places = list(trial.placed)
        yield from trial.undo()
    for resident in companions:
        floor.remove(resident)
        yield
    return places


def usable(floor: Occupancy, demand: Demand) -> Steps[Mask]:
    """The nodes that could ever take one of the gang's pods."""
    nodes = np.zeros(floor.table.size, np.bool_)
    for shape in dict.fromkeys(batch.shape for batch in demand.batches):
        allowed = node_fit(floor.table, shape.rules).allowed
        nodes |= allowed & (slots(floor, shape.footprint.requests) > 0)
        yield
    return nodes


def expected_start(
    occupancy: Occupancy, places: Sequence[Resident], now: float, guess: float
) -> float:
    """When the pods in the way will have ended. One with no deadline is given until `guess`."""
    asked: dict[tuple[int, str], int] = {}
    for each in places:
        for name, amount in each.footprint.requests:
            asked[each.row, name] = asked.get((each.row, name), 0) + amount
    free = {name: occupancy.free(name) for name in {name for _, name in asked}}
    start = now
    for (row, name), amount in asked.items():
        lacking = amount - int(free[name][row])
        ends = [
            (_deadline(each.pod, now) or guess, dict(each.footprint.requests).get(name, 0))
            for each in (occupancy.on[row] if lacking > 0 else ())
            if not is_permanent(each.pod)
        ]
        for end, freed in sorted(ends):
            if lacking > 0 and freed:
                start, lacking = max(start, end), lacking - freed
    return start


def end_in_time(pods: Iterable[Pod], now: float, by: float) -> bool:
    return all((_deadline(pod, now) or float("inf")) <= by for pod in pods)


def _deadline(pod: Pod, now: float) -> float | None:
    if pod.metadata.deletion_timestamp:
        return epoch(pod.metadata.deletion_timestamp)
    if pod.spec.active_deadline_seconds is None:
        return None
    started = epoch(pod.status.start_time) if pod.status.start_time else now
    return started + pod.spec.active_deadline_seconds
