"""A node's way from Healthy through Quarantined and Suspect, and back. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from regang.api import signals
from regang.api.health import HEALTHY, Record, Strike
from regang.api.model import seconds
from regang.api.policy import Quarantine
from regang.kube.meta import epoch, timestamp
from regang.kube.nodes import Node
from regang.kube.pods import is_device

ONE_STRIKE = 120
DAY = 86400
_FORGET_AFTER = 7 * DAY
_STRIKES_KEPT = 10


@dataclass(frozen=True, kw_only=True)
class NodeFailure:
    """Describes one pod's failure as evidence against its node."""

    at: float
    rule: str
    namespace: str
    pod: str
    resource: str | None
    spoofable: bool
    """A workload could have produced the evidence, so another namespace must bear it out."""


def main_device(node: Node) -> str | None:
    """The device that the node is there for."""
    capacity = node.status.capacity
    devices = sorted(filter(is_device, capacity))
    return min(devices, key=lambda d: (str(capacity[d]) == "0", "gpu" not in d), default=None)


def lacks_its_device(node: Node, record: Record) -> bool:
    device = record.resource or main_device(node)
    return device is not None and not node.advertises(device)


def advance(
    record: Record, node: Node, failures: Sequence[NodeFailure], policy: Quarantine, now: float
) -> Record:
    record = _follow_signal(record, node, policy)
    record = _expire(record, policy, now)
    for failure in failures:
        record = _count(record, failure, policy, now)
    ignored = {signal.source for signal in signals.raised(node)} & set(policy.ignore_signals)
    return replace(_follow_devices(record, node, now), ignored=tuple(sorted(ignored)))


def next_change(record: Record) -> float | None:
    """When `advance` will next change the record by itself."""
    if replace(record, ignored=()) == HEALTHY or record.hold or record.signal:
        return None
    return epoch(record.until) if record.until else _last_news(record) + _FORGET_AFTER


def _follow_signal(record: Record, node: Node, policy: Quarantine) -> Record:
    signal = signals.worst(node, policy.ignore_signals)
    if not signal or not signal.fatal:
        ignored = (each for each in signals.raised(node) if each.source in policy.ignore_signals)
        dismissed = any(each.name == record.signal for each in ignored)
        if dismissed and not (record.until or record.strikes):
            # The operator calls it a false alarm, so there is nothing to suspect the node of.
            record = replace(record, state="Healthy")
        return replace(record, signal=None)
    resource = record.resource
    if record.state != "Quarantined":
        resource = main_device(node) if signal.about_devices else None
        record = replace(record, until=None)
    return replace(record, state="Quarantined", signal=signal.name, resource=resource)


def _expire(record: Record, policy: Quarantine, now: float) -> Record:
    if record.hold or record.signal:
        return replace(record, state="Quarantined")
    if record.state == "Quarantined" and (not record.until or epoch(record.until) <= now):
        ended = epoch(record.until) if record.until else now
        until = timestamp(ended + seconds(policy.suspect_for))
        record = replace(_ended(record, ended), state="Suspect", until=until)
    if record.state == "Suspect" and (not record.until or epoch(record.until) <= now):
        record = replace(record, state="Healthy", until=None)
    if record.state == "Healthy" and now >= _last_news(record) + _FORGET_AFTER:
        return HEALTHY
    return record


def _count(record: Record, failure: NodeFailure, policy: Quarantine, now: float) -> Record:
    if record.last_end and failure.at < epoch(record.last_end):
        return record
    strike = Strike(timestamp(failure.at), failure.rule, f"{failure.namespace}/{failure.pod}")
    if failure.spoofable:
        accused = record.accused
        age = failure.at - epoch(accused.at) if accused else DAY
        if not accused or age >= DAY or accused.pod.startswith(f"{failure.namespace}/"):
            # Refreshed hourly at most, so that a tenant cannot make us write to nodes at will.
            return replace(record, accused=strike) if age >= 3600 else record
        record = replace(record, accused=None)
    same_strike = bool(record.strikes) and failure.at - epoch(record.strikes[-1].at) < ONE_STRIKE
    if not same_strike:
        record = replace(record, strikes=(*record.strikes, strike)[-_STRIKES_KEPT:])
    if record.state == "Quarantined":
        return record
    recent = record.last_end is not None and failure.at - epoch(record.last_end) < DAY
    repeats = max(record.repeats + (not same_strike), 1) if recent else 1
    length = seconds(policy.durations[min(repeats, len(policy.durations)) - 1])
    if failure.at + length <= now:
        return record
    return replace(
        record,
        state="Quarantined",
        until=timestamp(failure.at + length),
        repeats=repeats,
        resource=failure.resource,
    )


def _follow_devices(record: Record, node: Node, now: float) -> Record:
    if record.state != "Quarantined":
        return record
    if lacks_its_device(node, record):
        return replace(record, saw_zero=True)
    if record.saw_zero and record.repeats == 1 and not (record.hold or record.signal):
        # Devices that return from zero after a first strike: the node has rebooted.
        return replace(_ended(record, now), state="Healthy", until=None)
    return record


def _ended(record: Record, at: float) -> Record:
    return replace(record, last_end=timestamp(at), saw_zero=False, untainted=None)


def _last_news(record: Record) -> float:
    marks = (*record.strikes, *record.recreated, record.accused)
    stamps = (record.last_end, record.tainted_at, *(mark.at for mark in marks if mark))
    return max((epoch(stamp) for stamp in stamps if stamp), default=0)
