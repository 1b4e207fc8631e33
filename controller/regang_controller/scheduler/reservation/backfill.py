"""Works out when a reservation's room will be free, and who may use it meanwhile."""

from collections.abc import Iterable, Sequence

import numpy as np

from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import Mask
from regang_controller.scheduler.cache.node_usage import NodeUsage, PodInfo
from regang_controller.scheduler.filters.node_filters import node_fit
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.fit import slots
from regang_controller.scheduler.placement.pod_sets import Demand

# The mark of the pods for which `is_service` holds.
SERVICE = "service"


def is_permanent(pod: Pod) -> bool:
    """DaemonSet pods and static pods, which no amount of waiting removes."""
    return any(ref.kind in ("DaemonSet", "Node") for ref in pod.metadata.owner_references)


def is_service(pod: Pod) -> bool:
    """Whether the pod has a device and is meant to run for ever, as an inference server is."""
    return pod.spec.restart_policy == "Always" and bool(pod.devices()) and not is_permanent(pod)


def usable(daemon_only: NodeUsage, demand: Demand) -> Pausable[Mask]:
    """The nodes that could ever take one of the gang's pods."""
    nodes = np.zeros(daemon_only.table.size, np.bool_)
    for signature in dict.fromkeys(pod_set.signature for pod_set in demand.pod_sets):
        allowed = node_fit(daemon_only.table, signature.rules).allowed
        nodes |= allowed & (slots(daemon_only, signature.footprint.requests) > 0)
        yield
    return nodes


def expected_start(usage: NodeUsage, places: Sequence[PodInfo], now: float, guess: float) -> float:
    """When the pods in the way will have ended. One with no deadline is given until `guess`."""
    asked: dict[tuple[int, str], int] = {}
    for each in places:
        for name, amount in each.footprint.requests:
            asked[each.row, name] = asked.get((each.row, name), 0) + amount
    free = {name: usage.free(name) for name in {name for _, name in asked}}
    start = now
    for (row, name), amount in asked.items():
        lacking = amount - int(free[name][row])
        ends = [
            (_deadline(each.pod, now) or guess, dict(each.footprint.requests).get(name, 0))
            for each in (usage.on[row] if lacking > 0 else ())
            if not is_permanent(each.pod)
        ]
        for end, freed in sorted(ends):
            if lacking > 0 and freed:
                start, lacking = max(start, end), lacking - freed
    return start


def end_in_time(pods: Iterable[Pod], now: float, by: float) -> bool:
    """Whether every one of the pods has a deadline that ends it by that time."""
    return all((_deadline(pod, now) or float("inf")) <= by for pod in pods)


def _deadline(pod: Pod, now: float) -> float | None:
    if pod.metadata.deletion_timestamp:
        return epoch(pod.metadata.deletion_timestamp)
    if pod.spec.active_deadline_seconds is None:
        return None
    started = epoch(pod.status.start_time) if pod.status.start_time else now
    return started + pod.spec.active_deadline_seconds
