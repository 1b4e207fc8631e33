"""Writes the messages that tell a gang's pods why they wait."""

import math

from regang.groups.membership import Source
from regang.kube.meta import Key
from regang_controller.scheduler.cache.node_usage import NodeUsage
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.decisions import Report, Wait
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.diagnosis import Diagnosis
from regang_controller.scheduler.placement.pod_sets import Demand
from regang_controller.scheduler.placement.search import Outcome
from regang_controller.scheduler.queue.unschedulable import EVERY_PRIORITY, Shortage
from regang_controller.scheduler.status import Status
from regang_controller.scheduler.view import View


def blocked(view: View, gang: PodGroupInfo, status: Status) -> Wait:
    """Returns the decision for a gang that more room would not help. No room is kept for it."""
    report = report_of(view, gang, status)
    return Wait(report=report, filter_name=status.filter_name, release_reservation=True)


def report_of(view: View, gang: PodGroupInfo, status: Status) -> Report:
    """Addresses the status to the gang's waiting pods."""
    blocker = status.reason, "".join(letter for letter in status.text if not letter.isdigit())
    return Report(status.reason, gang.title + status.text, blocker, waiting_pods(view, gang))


def waiting_pods(view: View, gang: PodGroupInfo) -> dict[str, Key]:
    """Returns, by uid, the members that have neither a node nor a scheduling gate."""
    placed = view.cache.pod_infos
    return {
        uid: pod.key
        for uid, pod in gang.active.items()
        if uid not in placed and not pod.spec.scheduling_gates
    }


def why_no_room(
    gang: PodGroupInfo,
    counts: MemberCounts,
    demand: Demand,
    found: Diagnosis,
    outcome: Outcome,
    shortfall: str,
) -> str:
    """Says how much of the gang fits, and what rules out each node for the rest."""
    if gang.key.source is Source.ALONE:
        return f"The pod fits on no node. {found.nodes}"
    fitting = min(found.fitting, demand.needed - 1)
    if counts.short <= 0:
        count = len(counts.pending)
        head = f"it has its minimum, but {count} more pod{'s do' if count > 1 else ' does'} not fit"
    elif counts.bound:
        head = f"{len(counts.bound)} bound, and {fitting} of the other {demand.needed} pods fit"
    else:
        head = f"{fitting} of {demand.needed} pods fit"
    constraints = (each for pod_set in demand.pod_sets for each in pod_set.constraints.values())
    head += next(filter(None, (each.explanation() for each in constraints)), "")
    if demand.topology and demand.topology.required:
        head += f" within one {demand.topology.key} (a rule that autoscalers cannot see)"
    if outcome is Outcome.GAVE_UP:
        head += "; the search for a better arrangement gave up at its limit"
    is_whole = not counts.bound and len(demand.pod_sets) == 1
    sentences = (head, shortfall if is_whole else "", found.nodes)
    return gang.title + ". ".join(filter(None, sentences))


def too_few_nodes(daemon_only: NodeUsage, shortage: Shortage) -> Pausable[str]:
    """Compares what a gang needs with the nodes that could ever take one of its pods."""
    slots = yield from shortage.slot._replace(counting_from=EVERY_PRIORITY).by_node(daemon_only)
    sizes = slots[slots > 0]
    if not len(sizes):
        return ""
    if sizes.min() < sizes.max():
        return f"Even if empty, the {len(sizes)} usable nodes would hold {sizes.sum()} of its pods"
    needed, verb = math.ceil(shortage.wanted / sizes[0]), "is" if len(sizes) == 1 else "are"
    return f"The gang needs {needed} nodes, and {len(sizes)} {verb} usable"
