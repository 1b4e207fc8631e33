"""Decides whether a quarantined node may be tainted. Pure."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace

from regang.api.health import Record
from regang.kube.meta import epoch
from regang.kube.nodes import Node
from regang_controller.controllers.nodehealth import strikes
from regang_controller.controllers.nodehealth.strikes import HOUR

CAP_REACHED = "the cap is reached"
DISPLACED = f"{CAP_REACHED}: its taint went to a node with a strike"


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Holds the cap and the taints that count against it. Nodes are given by name."""

    fleet: Collection[Node]
    records: Mapping[str, Record]
    tainted: Set[str]
    tainted_at: Mapping[str, float]
    max_percent: int
    now: float


def decide(node: Node, record: Record, usage: Usage) -> tuple[str | None, list[str]]:
    """Returns why the node must have no taint, or else the nodes that must first lose theirs.

    Strikes outrank signals. For a node with a strike, the nodes that have only a signal give up
    their taints, and those that they had within the hour are not counted.
    """
    objection = _objection(node, record, usage)
    if objection is None or not _has_strike(record, usage.now):
        return objection, []
    outranked = {
        name
        for name, other in usage.records.items()
        if not (other.hold or _has_strike(other, usage.now))
    }
    counted = {name: at for name, at in usage.tainted_at.items() if name not in outranked}

    def objection_without(lifted: list[str]) -> str | None:
        rest = replace(usage, tainted=usage.tainted - set(lifted), tainted_at=counted)
        return _objection(node, record, rest)

    candidates = sorted(_pool(usage.fleet, record.resource) & outranked & usage.tainted)
    if objection_without(candidates):
        return objection, []
    displaced: list[str] = []
    while objection_without(displaced):
        displaced.append(candidates.pop())
    return None, displaced


def _objection(node: Node, record: Record, usage: Usage) -> str | None:
    name, tainted = node.metadata.name, usage.tainted
    if strikes.lacks_its_device(node, record):
        device = record.resource or strikes.main_device(node)
        return f"it advertises no {device}, and its driver's pods must be able to return"
    if name in tainted:
        return None
    others = (each for each in usage.fleet if each.metadata.name != name)
    if not any(is_schedulable(each) and each.metadata.name not in tainted for each in others):
        return "it is the last schedulable node"
    device = record.resource
    pool = _pool(usage.fleet, device)
    recent = {other for other, at in usage.tainted_at.items() if usage.now - at < HOUR}
    allowed = max(1, len(pool) * usage.max_percent // 100)
    if len(pool & {*tainted, *recent} - {name}) >= allowed:
        kind = f"nodes with {device}" if device else "nodes"
        return (
            f"{CAP_REACHED}: {usage.max_percent}% of the {kind} have been tainted within an "
            "hour, so a common cause is likely"
        )
    return None


def _has_strike(record: Record, now: float) -> bool:
    """Says whether a strike, and not a signal alone, accounts for the node's latest quarantine."""
    if not record.strikes:
        return False
    if record.state == "Quarantined" and record.until and epoch(record.until) > now:
        return True
    # With no signal, the quarantine is over. It may have lasted a day, and counts an hour more.
    return now - epoch(record.strikes[-1].at) < (HOUR if record.signal else strikes.DAY + HOUR)


def _pool(fleet: Collection[Node], device: str | None) -> set[str]:
    return {n.metadata.name for n in fleet if device is None or device in n.status.capacity}


def is_schedulable(node: Node) -> bool:
    ready = node.condition("Ready")
    return (
        not node.spec.unschedulable
        and (ready is None or ready.status == "True")
        and not any(taint.key.startswith("node-role.kubernetes.io/") for taint in node.spec.taints)
    )
