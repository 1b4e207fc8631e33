"""Whether a quarantined node may be tainted. Pure."""

from collections.abc import Collection, Mapping

from regang.api.health import Record
from regang.kube.nodes import Node
from regang_controller.health import strikes

HOUR = 3600
CAP_REACHED = "the cap is reached"


def objection(
    node: Node,
    record: Record,
    fleet: Collection[Node],
    *,
    tainted: Collection[str],
    tainted_at: Mapping[str, float],
    max_percent: int,
    now: float,
) -> str | None:
    """Why the node must have no taint, if so. `tainted` and `tainted_at` go by node name."""
    name = node.metadata.name
    if strikes.lacks_its_device(node, record):
        device = record.resource or strikes.main_device(node)
        return f"it advertises no {device}, and its driver's pods must be able to return"
    if name in tainted:
        return None
    others = (each for each in fleet if each.metadata.name != name)
    if not any(_schedulable(each) and each.metadata.name not in tainted for each in others):
        return "it is the last schedulable node"
    device = record.resource
    pool = {n.metadata.name for n in fleet if device is None or device in n.status.capacity}
    recent = {other for other, at in tainted_at.items() if now - at < HOUR}
    allowed = max(1, len(pool) * max_percent // 100)
    if len(pool & {*tainted, *recent} - {name}) >= allowed:
        kind = f"nodes with {device}" if device else "nodes"
        return (
            f"{CAP_REACHED}: {max_percent}% of the {kind} have been tainted within an hour, "
            "so a common cause is likely"
        )
    return None


def _schedulable(node: Node) -> bool:
    ready = node.condition("Ready")
    return (
        not node.spec.unschedulable
        and (ready is None or ready.status == "True")
        and not any(taint.key.startswith("node-role.kubernetes.io/") for taint in node.spec.taints)
    )
