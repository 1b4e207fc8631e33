"""Why a gang does not fit, in plain words."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regang.api import names
from regang.kube.pods import is_device
from regang_controller.scheduler.cache.node_table import Mask
from regang_controller.scheduler.filters.node_filters import untolerated
from regang_controller.scheduler.filters.reasons import Blocker, Check, Kind, Reason
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.fit import Fit
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.placement.topology import survey

# Any other taint's key may be a secret of the cluster's. Whole keys, since anyone may coin one
# under a well-known prefix.
_WELL_KNOWN_TAINTS = {
    *(
        f"node.kubernetes.io/{name}"
        for name in (
            "not-ready",
            "unreachable",
            "unschedulable",
            "memory-pressure",
            "disk-pressure",
            "pid-pressure",
            "network-unavailable",
            "out-of-service",
        )
    ),
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cloudprovider.kubernetes.io/shutdown",
    "CriticalAddonsOnly",
    "nvidia.com/gpu",
    "amd.com/gpu",
    "google.com/tpu",
    "aws.amazon.com/neuron",
    "habana.ai/gaudi",
    "gpu.intel.com/i915",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/unregistered",
    names.TAINT,
}
_LISTED = 6


class _Own(Reason):
    FILLED = "would be filled by this gang", "would be filled by this gang"


@dataclass(frozen=True)
class Diagnosis:
    """How many of a gang's pods fit, and what keeps the next one off each node."""

    fitting: int
    nodes: str
    """A sentence that accounts for every node."""
    blockers: frozenset[Blocker]


def diagnose(simulation: Simulation) -> Pausable[Diagnosis]:
    """Places as many pods as it readily can, and asks each node why it cannot take the next."""
    topology = simulation.demand.topology
    topology_checks: list[Check] = []
    simulation.within = None
    if topology and topology.required:
        domains = yield from survey(simulation, topology.key)
        simulation.within = domains.roomiest()
        topology_checks.append((Blocker(Kind.NO_TOPOLOGY, topology.key), domains.codes > 0))
    yield from simulation.fill()
    stuck = next((fit for fit in simulation.fits if simulation.left(fit)), simulation.fits[0])
    checks = [*topology_checks, *stuck.checks()]
    if topology and simulation.within is not None:
        checks.append((Blocker(Kind.OTHER_DOMAIN, topology.key), simulation.within))
    blocked = _first_failures(simulation.usage.table.present, checks)
    sentence = _sentence(simulation, stuck, _with_own_nodes_apart(simulation, blocked))
    diagnosis = Diagnosis(len(simulation.placed), sentence, frozenset(blocked))
    yield from simulation.undo()
    return diagnosis


def _first_failures(nodes: Mask, checks: list[Check]) -> dict[Blocker, Mask]:
    blocked: dict[Blocker, Mask] = {}
    for blocker, passes in checks:
        failing = nodes & ~passes
        if failing.any():
            blocked[blocker] = failing | blocked.get(blocker, False)
            nodes = nodes & passes
    return blocked


def _with_own_nodes_apart(
    simulation: Simulation, blocked: dict[Blocker, Mask]
) -> dict[Blocker, Mask]:
    """Keeps a node that is idle from reading as full only because the gang's pods would fill it."""
    used = np.zeros(simulation.usage.table.size, np.bool_)
    used[[each.row for each in simulation.placed]] = True
    filled, rest = np.zeros_like(used), {}
    for blocker, nodes in blocked.items():
        own = nodes & used & (blocker.kind is Kind.RESOURCE)
        filled |= own
        if (others := nodes & ~own).any():
            rest[blocker] = others
    return {Blocker(_Own.FILLED): filled, **rest} if filled.any() else rest


def _sentence(simulation: Simulation, stuck: Fit, blocked: dict[Blocker, Mask]) -> str:
    total = np.count_nonzero(simulation.usage.table.present)
    if not total:
        return "The cluster has no nodes"
    alone = sum(len(pod_set.pods) for pod_set in simulation.demand.pod_sets) == 1
    clauses = [_clause(stuck, blocker, nodes, alone) for blocker, nodes in blocked.items()]
    if len(clauses) > _LISTED:
        others = sum(np.count_nonzero(nodes) for nodes in list(blocked.values())[_LISTED:])
        clauses[_LISTED:] = [f"and other rules exclude {others}"]
    return f"Of {total} node{'s' * int(total != 1)}, " + ", ".join(clauses)


def _clause(stuck: Fit, blocker: Blocker, nodes: Mask, alone: bool) -> str:
    count = int(np.count_nonzero(nodes))
    resource = detail = blocker.detail
    if blocker.kind is Kind.TAINTED:
        detail = ", ".join(_taint_names(stuck, nodes))
    elif blocker.kind is Kind.RESOURCE:
        needed = _quantity(resource, dict(stuck.requests)[resource])
        most = _quantity(resource, max(int(stuck.usage.free(resource)[nodes].max()), 0))
        detail = f"{needed} needed, at most {most} free{_reserved_note(stuck, resource, nodes)}"
    phrase = blocker.kind.value[count != 1].format(
        pods="the pod does" if alone else "the pods do",
        little="few" if is_device(resource) or resource == "pods" else "little",
        resource="pod slots" if resource == "pods" else resource,
    )
    return f"{count} {phrase}" + (f" ({detail})" if detail else "")


def _reserved_note(stuck: Fit, resource: str, nodes: Mask) -> str:
    kept = any(
        nodes[nominee.row] and resource in dict(nominee.footprint.requests)
        for nominee in stuck.usage.nominees
    )
    return "; some is reserved for pods that go first" if kept else ""


def _taint_names(stuck: Fit, nodes: Mask) -> Iterator[str]:
    column, tolerations = stuck.usage.table.taint_sets(), stuck.pod_set.signature.rules.tolerations
    sets = list(column.code_of)
    keys = Counter(
        taint.key
        for code in np.flatnonzero(column.totals(nodes)).tolist()
        for taint in untolerated(sets[code], tolerations)
    )
    known = sorted(keys.keys() & _WELL_KNOWN_TAINTS)
    yield from known
    if known and len(known) < len(keys):
        yield "and others"


def _quantity(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount // 1000}" if amount % 1000 == 0 else f"{amount}m"
    if not is_device(resource) and resource != "pods":
        for power, unit in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if amount >= 2**power:
                return f"{amount / 2**power:.5g}{unit}"
    return str(amount)
