"""Reads and writes a node's health record, which is JSON in one annotation, and its taint."""

from typing import Any, Literal

import msgspec

from regang.api import names, signals
from regang.kube.meta import epoch
from regang.kube.nodes import Node, Taint

FORMAT = 1

State = Literal["Healthy", "Quarantined", "Suspect"]
Trigger = Literal["Quarantine", "Report", "UnclearFailures"]
ProbeResult = Literal["Passed", "Failed", "Inconclusive"]


class Strike(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """One failure that was blamed on the node."""

    at: str
    rule: str
    pod: str = ""


class Hold(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """An operator's quarantine, which never expires."""

    at: str
    reason: str = ""


class Probing(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """A probe that is under way. Only the pod with this uid is believed."""

    at: str
    trigger: Trigger
    pod: str = ""
    uid: str = ""
    scheduled: bool = False


class Probe(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """A probe that has ended."""

    at: str
    ended_at: str
    trigger: Trigger
    result: ProbeResult
    message: str = ""


class Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """All that regang remembers about one node's health."""

    version: int
    state: State = "Healthy"
    # When the state ends. Unset while a hold or a signal keeps it up.
    until: str | None = None
    strikes: tuple[Strike, ...] = ()
    # A failure that a workload could have faked. A probe or another namespace may confirm it.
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
    # The latest gangs that failed here for no clear cause. `pod` names the workflow or the gang.
    unclear: tuple[Strike, ...] = ()
    probing: Probing | None = None
    probes: tuple[Probe, ...] = ()


HEALTHY = Record(FORMAT)
_decoder = msgspec.json.Decoder(Record)


def read(node: Node) -> Record:
    """Returns the node's record. A missing or unreadable one counts as healthy."""
    stored = node.metadata.annotations.get(names.HEALTH)
    if stored is None:
        return HEALTHY
    try:
        record = _decoder.decode(stored)
        stamps = (record.until, *times_of_entries(record))
        plausible = all(epoch(stamp) >= 0 for stamp in stamps if stamp is not None)
    except msgspec.DecodeError, ValueError:
        return HEALTHY
    return record if plausible else HEALTHY


def times_of_entries(record: Record) -> list[str]:
    """Returns the time of everything that the record says has happened."""
    failures = (*record.strikes, *record.recreated, *record.unclear, record.accused)
    stamps = [each.at for each in (*failures, record.hold, record.probing, *record.probes) if each]
    stamps += [probe.ended_at for probe in record.probes]
    return stamps + [each for each in (record.last_end, record.tainted_at) if each is not None]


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
        probes=record.probes,
    )
