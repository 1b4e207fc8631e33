"""Moves a node's record between Healthy, Quarantined and Suspect, as failures come in. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from regang.api import signals
from regang.api.health import HEALTHY, Record, Strike, times_of_entries
from regang.api.model import seconds
from regang.api.policy import Quarantine
from regang.kube import gpus
from regang.kube.meta import epoch, timestamp
from regang.kube.nodes import Node
from regang.kube.pods import is_device

ONE_STRIKE = 120
HOUR = 3600
DAY = 86400
_FORGET_AFTER = 7 * DAY
_STRIKES_KEPT = 10
_MANY_GANGS = 2


@dataclass(frozen=True, kw_only=True)
class NodeFailure:
    """A failure of a pod that counts against its node."""

    at: float
    rule: str
    namespace: str
    pod: str
    resource: str | None
    spoofable: bool
    """A workload could have produced the evidence, so a probe or another namespace must agree."""


@dataclass(frozen=True, kw_only=True)
class UnclearFailure:
    """A failure of a gang's member that may be the node's or the job's. It is never a strike."""

    at: float
    rule: str
    gang: str
    """A namespace and a name that all attempts of one job share."""


Failure = NodeFailure | UnclearFailure


def main_device(node: Node) -> str | None:
    """Returns the device that the node is there for, or the DRA driver of its GPUs."""
    capacity = node.status.capacity
    devices = sorted(name for name in capacity if is_device(name) or gpus.is_gpu(name))
    return min(devices, key=lambda d: (str(capacity[d]) == "0", "gpu" not in d), default=None)


def lacks_its_device(node: Node, record: Record) -> bool:
    device = record.resource or main_device(node)
    return device is not None and not node.advertises(device)


def advance(
    record: Record,
    node: Node,
    failures: Sequence[Failure],
    policy: Quarantine,
    now: float,
    *,
    needs_probe: bool = False,
) -> Record:
    """Returns the record after these failures, the node's signals and the passing of time.

    With `needs_probe`, a quarantine that has run out stays until someone calls `end_quarantine`.
    """
    record = _follow_signal(record, node, policy, now)
    if not needs_probe and has_run_out(record, node, now):
        ended = min(epoch(record.until), now) if record.until else now
        record = end_quarantine(record, node, policy, ended)
    record = _expire(record, now)
    for failure in failures:
        if is_accounted_for(record, failure.at):
            continue
        if isinstance(failure, UnclearFailure):
            record = _note_unclear(record, failure, policy, now)
        else:
            record = _count(record, failure, policy, now)
    if record.state == "Quarantined" and lacks_its_device(node, record):
        record = replace(record, saw_zero=True)
    ignored = {signal.source for signal in signals.raised(node)} & set(policy.ignore_signals)
    return replace(record, ignored=tuple(sorted(ignored)))


def next_change(record: Record) -> float | None:
    """Returns when the record's state runs out, or else when the record is forgotten."""
    if replace(record, ignored=()) == HEALTHY or record.hold or record.signal:
        return None
    return epoch(record.until) if record.until else _last_news(record) + _FORGET_AFTER


def has_run_out(record: Record, node: Node, now: float) -> bool:
    """Says whether the node is in a quarantine that only a probe could still prolong."""
    if record.state != "Quarantined" or record.hold or record.signal:
        return False
    return not record.until or epoch(record.until) <= now or _has_rebooted(record, node)


def end_quarantine(record: Record, node: Node, policy: Quarantine, at: float) -> Record:
    """Makes the node Suspect, or Healthy if a reboot has cut its quarantine short."""
    ended = replace(record, last_end=timestamp(at), saw_zero=False, untainted=None, unclear=())
    if record.until and epoch(record.until) > at and _has_rebooted(record, node):
        return replace(ended, state="Healthy", until=None)
    return replace(ended, state="Suspect", until=timestamp(at + seconds(policy.suspect_for)))


def confirm(record: Record, strike: Strike, resource: str | None, policy: Quarantine) -> Record:
    """Begins the node's next quarantine for a strike that needs no further evidence."""
    at = epoch(strike.at)
    is_repeat = record.state == "Quarantined" or _is_repeat(record, at)
    record = replace(_with_strike(record, strike), accused=None, saw_zero=False)
    return _quarantined(record, at, record.repeats + 1 if is_repeat else 1, resource, policy)


def is_accounted_for(record: Record, at: float) -> bool:
    """Says whether a failure at that time came before the last quarantine's end."""
    return record.last_end is not None and at < epoch(record.last_end)


def fails_many_gangs(record: Record, now: float) -> bool:
    """Says whether unrelated gangs have failed on the node within a day, for no clear cause."""
    return sum(now - epoch(each.at) < DAY for each in record.unclear) >= _MANY_GANGS


def _follow_signal(record: Record, node: Node, policy: Quarantine, now: float) -> Record:
    signal = signals.worst(node, policy.ignore_signals)
    if not signal or not signal.fatal:
        ignored = (each for each in signals.raised(node) if each.source in policy.ignore_signals)
        dismissed = any(each.name == record.signal for each in ignored)
        if dismissed and not (record.until or record.strikes):
            # The operator calls it a false alarm, so there is nothing to suspect the node of.
            record = replace(record, state="Healthy")
        elif record.signal and not record.hold:
            # The quarantine lasted until now at least.
            record = replace(record, until=max(record.until or "", timestamp(now)))
        return replace(record, signal=None)
    resource = record.resource
    if record.state != "Quarantined":
        resource = main_device(node) if signal.about_devices else None
        record = replace(record, until=None)
    return replace(record, state="Quarantined", signal=signal.name, resource=resource)


def _expire(record: Record, now: float) -> Record:
    if record.hold or record.signal:
        return replace(record, state="Quarantined")
    if record.state == "Suspect" and (not record.until or epoch(record.until) <= now):
        record = replace(record, state="Healthy", until=None)
    if record.state == "Healthy" and now >= _last_news(record) + _FORGET_AFTER:
        return HEALTHY
    return record


def _count(record: Record, failure: NodeFailure, policy: Quarantine, now: float) -> Record:
    strike = Strike(timestamp(failure.at), failure.rule, f"{failure.namespace}/{failure.pod}")
    if failure.spoofable:
        accused = record.accused
        age = failure.at - epoch(accused.at) if accused else DAY
        if not accused or age >= DAY or accused.pod.startswith(f"{failure.namespace}/"):
            # Refreshed hourly at most, so that a tenant cannot make us write to nodes at will.
            is_stale = not accused or age >= HOUR or is_accounted_for(record, epoch(accused.at))
            return replace(record, accused=strike) if is_stale else record
        record = replace(record, accused=None)
    same_strike = bool(record.strikes) and failure.at - epoch(record.strikes[-1].at) < ONE_STRIKE
    if not same_strike:
        record = _with_strike(record, strike)
    if record.state == "Quarantined":
        return record
    repeats = record.repeats + (not same_strike) if _is_repeat(record, failure.at) else 1
    quarantined = _quarantined(record, failure.at, repeats, failure.resource, policy)
    return quarantined if (quarantined.until or "") > timestamp(now) else record


def _note_unclear(
    record: Record, failure: UnclearFailure, policy: Quarantine, now: float
) -> Record:
    recent = [each for each in record.unclear if failure.at - epoch(each.at) < DAY]
    # Once the list is full, it changes hourly at most, so a tenant cannot make us write at will.
    too_soon = len(recent) >= _MANY_GANGS and failure.at - epoch(recent[-1].at) < HOUR
    is_known = any(each.pod == failure.gang for each in recent)
    if record.state == "Quarantined" or too_soon or is_known:
        return record
    noted = (*recent, Strike(timestamp(failure.at), failure.rule, failure.gang))
    record = replace(record, unclear=noted[-_MANY_GANGS:])
    if not fails_many_gangs(record, now):
        return record
    return replace(record, state="Suspect", until=timestamp(now + seconds(policy.suspect_for)))


def _with_strike(record: Record, strike: Strike) -> Record:
    return replace(record, strikes=(*record.strikes, strike)[-_STRIKES_KEPT:])


def _is_repeat(record: Record, at: float) -> bool:
    return record.last_end is not None and at - epoch(record.last_end) < DAY


def _quarantined(
    record: Record, at: float, repeats: int, resource: str | None, policy: Quarantine
) -> Record:
    repeats = max(repeats, 1)
    until = timestamp(at + seconds(policy.durations[min(repeats, len(policy.durations)) - 1]))
    return replace(record, state="Quarantined", until=until, repeats=repeats, resource=resource)


def _has_rebooted(record: Record, node: Node) -> bool:
    """Says whether the node's devices have returned from zero after a first strike."""
    return record.saw_zero and record.repeats == 1 and not lacks_its_device(node, record)


def _last_news(record: Record) -> float:
    return max(map(epoch, times_of_entries(record)), default=0)
