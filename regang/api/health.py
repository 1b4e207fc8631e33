"""Reads and writes a node's health record, which is JSON in one annotation, and its taint."""

from typing import Any, Literal

import msgspec

from regang.api import names, signals
from regang.kube.meta import epoch
from regang.kube.nodes import Node, Taint

FORMAT = 1

State = Literal["Healthy", "Quarantined", "Suspect"]


class Strike(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """One failure that was blamed on the node."""

    at: str
    rule: str
    pod: str = ""


class Hold(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """An operator's quarantine, which never expires."""

    at: str
    reason: str = ""


class Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """All that regang remembers about one node's health."""

    version: int
    state: State = "Healthy"
    # When the state ends. Unset while a hold or a signal keeps it up.
    until: str | None = None
    strikes: tuple[Strike, ...] = ()
    # A failure that a workload could have faked. It counts once another namespace fails here too.
    accused: Strike | None = None
    # How many quarantines have followed one another.
    repeats: int = 0
    # When the last quarantine ended. A new leader does not count failures from before then.
    last_end: str | None = None
    resource: str | None = None
    saw_zero: bool = False
    signal: str | None = None
    hold: Hold | None = None
    tainted_at: str | None = None
    # Why a quarantined node has no taint.
    untainted: str | None = None
    # The annotations that the hold added to keep autoscalers from deleting the node.
    pinned: tuple[str, ...] = ()
    # The latest pods that were deleted for being stuck here. `pod` is a step's digest.
    recreated: tuple[Strike, ...] = ()
    # The node's raised signals that the policy ignores, so that no reader needs the policy.
    ignored: tuple[str, ...] = ()


HEALTHY = Record(FORMAT)
_decoder = msgspec.json.Decoder(Record)


def read(node: Node) -> Record:
    """Returns the node's record. A missing or unreadable one counts as healthy."""
    stored = node.metadata.annotations.get(names.HEALTH)
    if stored is None:
        return HEALTHY
    try:
        record = _decoder.decode(stored)
        marks = (*record.strikes, *record.recreated, record.accused, record.hold)
        stamps = (record.until, record.last_end, record.tainted_at, *(m.at for m in marks if m))
        plausible = all(epoch(stamp) >= 0 for stamp in stamps if stamp is not None)
    except (msgspec.DecodeError, ValueError):
        return HEALTHY
    return record if plausible else HEALTHY


def signal(node: Node) -> signals.Signal | None:
    """Returns the node's most serious signal, apart from those that its record says to ignore."""
    return signals.worst(node, read(node).ignored)


def is_tainted(node: Node) -> bool:
    """Returns whether the node has regang's quarantine taint."""
    return any(taint.key == names.TAINT for taint in node.spec.taints)


_KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}


def patch(node: Node, record: Record, *, tainted: bool) -> dict[str, Any]:
    """Builds the merge patch that stores the record.

    It is refused if the node has changed since.
    """
    annotations: dict[str, str | None] = {}
    pinned = read(node).pinned
    if record.hold:
        missing = {k: v for k, v in _KEEP_NODE.items() if k not in node.metadata.annotations}
        annotations |= missing
        pinned = tuple(sorted({*pinned, *missing}))
    else:
        annotations |= dict.fromkeys(_KEEP_NODE.keys() & pinned)
        pinned = ()
    record = msgspec.structs.replace(record, pinned=pinned)
    annotations[names.HEALTH] = None if record == HEALTHY else msgspec.json.encode(record).decode()
    changes: dict[str, Any] = {
        "metadata": {"resourceVersion": node.metadata.resource_version, "annotations": annotations}
    }
    if tainted != is_tainted(node):
        others = [taint for taint in node.spec.taints if taint.key != names.TAINT]
        ours = [Taint(key=names.TAINT, effect="NoSchedule")] if tainted else []
        changes["spec"] = {"taints": msgspec.to_builtins(others + ours)}
    return changes


def held(record: Record, *, now: str, reason: str) -> Record:
    """Returns the record after `regang quarantine`."""
    return msgspec.structs.replace(record, state="Quarantined", hold=Hold(now, reason))


def released(record: Record, *, now: str) -> Record:
    """Returns the record after `regang release`. Its strikes stay, but lengthen no quarantine."""
    return Record(
        FORMAT,
        strikes=record.strikes,
        last_end=now,
        tainted_at=record.tainted_at,
        ignored=record.ignored,
    )
