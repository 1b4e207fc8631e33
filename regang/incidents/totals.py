"""Adds up incidents by rule, namespace, node and time. Pure.

A failure counts in full in the period in which it happened, however long its recovery took.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter

import msgspec

from regang.api.incident import Failure, Incident, Recovery
from regang.api.outcome import Outcome
from regang.kube.meta import timestamp

# One fault fails many pods. Failures on a node that lie closer together than this are one fault.
SAME_FAULT_SECONDS = 300


class Loss(msgspec.Struct, gc=False):
    """One failure, with its incident and what it has cost."""

    incident: Incident
    failure: Failure
    at: float
    idle_gpu_hours: float
    """All members' GPUs, from the failure until the work ran again or was given up."""
    redone_gpu_hours: float
    """The failed attempt's GPU time. It is an upper bound, since a checkpoint saves some."""
    seconds_to_recover: float | None


class Total(msgspec.Struct, rename="camel", kw_only=True):
    """What some failures cost together."""

    failures: int
    idle_gpu_hours: float
    redone_gpu_hours: float


class Share(Total, kw_only=True):
    """The total of one rule or namespace."""

    name: str


class Period(Total, kw_only=True):
    """The total of one stretch of time."""

    start: str


class NodeShare(Share, kw_only=True):
    """The total of one machine, with what a ticket to its vendor needs."""

    provider_id: str = msgspec.field(name="providerID")
    gpu_product: str
    faults: int
    """The separate occasions on which the node was at fault."""
    unconfirmed_faults: int
    """Further occasions, of which only one namespace's own output tells."""
    repeat_offender: bool
    rules: dict[str, int]
    """The failures that blame the node, by rule. A drain or a preemption is not among them."""
    first_fault: str | None
    last_fault: str | None


class TimeToRecover(msgspec.Struct, rename="camel"):
    """The seconds from a failure until its work ran again."""

    median: float
    p90: float
    longest: float


class Observed(msgspec.Struct, rename="camel"):
    """What Enforce mode would have saved, among the failures that regang only observed."""

    failures: int
    would_retry: int
    """Those that were not retried, and that regang would have had Argo retry."""
    idle_gpu_hours: float
    """What gangs' survivors held after the failure. regang would have stopped them."""


class Totals(Total, kw_only=True):
    """All that `regang report` prints."""

    since: str
    until: str
    unclear: int
    recovery: dict[str, int]
    """The number of failures, by what has become of their work."""
    seconds_to_recover: TimeToRecover | None
    observed: Observed | None
    rules: list[Share]
    namespaces: list[Share]
    nodes: list[NodeShare]


def losses(incidents: Iterable[Incident], since: float, now: float) -> list[Loss]:
    """Returns the failures from `since` on, oldest first. An open wait counts until `now`."""
    found = [
        _loss(incident, failure, at, now)
        for incident in incidents
        for failure in incident.spec.failures
        if (at := failure.failed_at.timestamp()) >= since
    ]
    return sorted(found, key=attrgetter("at"))


def totals(found: Sequence[Loss], since: float, now: float) -> Totals:
    """Adds up what `losses` returned. Each list has its costliest entry first."""
    recovery = Counter(loss.failure.recovery for loss in found)
    return _added(
        Totals,
        found,
        since=timestamp(since),
        until=timestamp(now),
        unclear=sum(loss.incident.spec.cause == "unclear" for loss in found),
        recovery={each.value: recovery[each] for each in Recovery},
        seconds_to_recover=_time_to_recover(found),
        observed=_observed([loss for loss in found if loss.failure.observed], now),
        rules=_shares(found, attrgetter("incident.spec.rule")),
        namespaces=_shares(found, attrgetter("incident.metadata.namespace")),
        nodes=by_node(found),
    )


def by_node(found: Sequence[Loss]) -> list[NodeShare]:
    """Adds up each machine's failures. A node's name may pass to another machine."""
    machine = attrgetter("incident.spec.node.name", "incident.spec.node.provider_id")
    nodes = [_node_share(group) for (name, _), group in grouped(found, machine).items() if name]
    return sorted(nodes, key=_costliest_first)


def over_time(found: Sequence[Loss], since: float, now: float, step: int) -> list[Period]:
    """Adds up each `step` seconds, empty ones too. The periods begin at multiples of `step`."""
    first, last = int(since // step), int(now // step)
    groups = grouped(found, lambda loss: min(int(loss.at // step), last))
    return [
        _added(Period, groups.get(index, ()), start=timestamp(index * step))
        for index in range(first, last + 1)
    ]


def _loss(incident: Incident, failure: Failure, at: float, now: float) -> Loss:
    start, restart, until = failure.started_at, failure.restarted_at, failure.idle_until
    idle = max(0.0, (until.timestamp() if until else now) - at)
    ran = max(0.0, at - start.timestamp()) if start else 0.0
    recovered = max(0.0, restart.timestamp() - at) if restart else None
    gpus = failure.gpus
    return Loss(incident, failure, at, gpus * idle / 3600, gpus * ran / 3600, recovered)


def _added[T: Total](kind: Callable[..., T], found: Sequence[Loss], **rest: object) -> T:
    return kind(
        failures=len(found),
        idle_gpu_hours=_rounded(map(attrgetter("idle_gpu_hours"), found)),
        redone_gpu_hours=_rounded(map(attrgetter("redone_gpu_hours"), found)),
        **rest,
    )


def _rounded(hours: Iterable[float]) -> float:
    """Sums to four places, which still shows one second of one GPU."""
    return round(math.fsum(hours), 4)


def grouped[T, K: Hashable](found: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Sorts losses into lists by their key, and keeps their order."""
    groups = defaultdict(list)
    for loss in found:
        groups[key(loss)].append(loss)
    return groups


def _shares(found: Sequence[Loss], key: Callable[[Loss], str]) -> list[Share]:
    shares = (_added(Share, group, name=name) for name, group in grouped(found, key).items())
    return sorted(shares, key=_costliest_first)


def _costliest_first(share: Share) -> tuple[float, int, str]:
    return -share.idle_gpu_hours - share.redone_gpu_hours, -share.failures, share.name


def _node_share(group: Sequence[Loss]) -> NodeShare:
    host = group[-1].incident.spec.node
    blamed = [loss for loss in group if loss.incident.spec.evidence != "none"]
    faults = _occasions(_confirmed(blamed))
    return _added(
        NodeShare,
        group,
        name=host.name,
        provider_id=host.provider_id,
        gpu_product=max(loss.incident.spec.node.gpu_product for loss in group),
        faults=faults,
        unconfirmed_faults=max(0, _occasions(blamed) - faults),
        repeat_offender=faults > 1,
        rules=dict(Counter(loss.incident.spec.rule for loss in blamed).most_common()),
        first_fault=timestamp(blamed[0].at) if blamed else None,
        last_fault=timestamp(blamed[-1].at) if blamed else None,
    )


def _confirmed(blamed: Sequence[Loss]) -> Sequence[Loss]:
    """Leaves out what a tenant can fake, unless two namespaces agree, as strikes do."""
    if len({loss.incident.metadata.namespace for loss in blamed}) > 1:
        return blamed
    return [loss for loss in blamed if loss.incident.spec.evidence == "platform"]


def _occasions(found: Sequence[Loss]) -> int:
    times = itertools.pairwise([-math.inf, *(loss.at for loss in found)])
    return sum(later - earlier > SAME_FAULT_SECONDS for earlier, later in times)


def _time_to_recover(found: Sequence[Loss]) -> TimeToRecover | None:
    times = sorted(t for loss in found if (t := loss.seconds_to_recover) is not None)
    if not times:
        return None
    return TimeToRecover(*(times[math.ceil(len(times) * p / 100) - 1] for p in (50, 90, 100)))


def _observed(found: Sequence[Loss], now: float) -> Observed | None:
    if not found:
        return None
    dropped = (loss.failure for loss in found if loss.failure.recovery == Recovery.NOT_RETRIED)
    return Observed(
        failures=len(found),
        would_retry=sum(failure.outcome == Outcome.OBSERVED for failure in dropped),
        idle_gpu_hours=_rounded(_held_by_survivors(loss, now) for loss in found),
    )


def _held_by_survivors(loss: Loss, now: float) -> float:
    failure = loss.failure
    if failure.members < 2:
        return 0
    until = failure.stopped_at or failure.idle_until
    seconds = max(0.0, (until.timestamp() if until else now) - loss.at)
    return failure.gpus * (failure.members - 1) / failure.members * seconds / 3600
