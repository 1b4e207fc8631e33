"""Publishes the totals that `regang report` prints, as gauges over fixed windows.

They come from the stored Incidents, so a change of leader loses nothing.
"""

from collections.abc import Container, Iterator, Mapping, Sequence

from prometheus_client import Counter, Gauge

from regang.api.incident import Incident
from regang.api.policy import PolicySpec
from regang.incidents import totals
from regang.verdict.rules import RULES

type Samples = Mapping[tuple[Gauge, tuple[str, ...]], float]

_WINDOWS = {"1h": 3600, "1d": 86400, "7d": 7 * 86400}
_MOST_NAMES = 20
# No rule, namespace or node can have this name.
_OTHERS = "(others)"
# A gang's cause may be one of these, which are the verdict on no single pod.
_GANGS_RULES = ("deleted", "log-unreadable")

DROPPED = Counter("regang_incident_writes_dropped", "Failures whose record the API server refused.")
_BY = ["window", "by", "name"]
_FAILURES = Gauge(
    "regang_incident_failures",
    "Infrastructure and unclear failures in the window, by rule, namespace or node.",
    _BY,
)
_IDLE = Gauge("regang_incident_idle_gpu_hours", "Their GPU-hours idle in recovery.", _BY)
_REDONE = Gauge("regang_incident_redone_gpu_hours", "Their GPU-hours that may be redone.", _BY)
_RECOVERY = Gauge(
    "regang_incident_recovery_seconds",
    "The time from a failure until its work ran again: the median, p90 and longest.",
    ["window", "statistic"],
)
_OFFENDERS = Gauge(
    "regang_incident_repeat_offenders", "Nodes that were at fault more than once.", ["window"]
)


def samples(incidents: Sequence[Incident], policy: PolicySpec, now: float) -> Samples:
    """Works out every gauge's values. It touches no gauge, so it may run in a thread."""
    rules = {*_GANGS_RULES, *(each.name for each in RULES), *(each.name for each in policy.rules)}
    found: dict[tuple[Gauge, tuple[str, ...]], float] = {}
    for window, seconds in _WINDOWS.items():
        total = totals.totals(totals.losses(incidents, now - seconds, now), now - seconds, now)
        for by, shares, named in (
            ("rule", total.rules, rules),
            ("namespace", total.namespaces, {each.name for each in total.namespaces[:_MOST_NAMES]}),
            ("node", total.nodes, {each.name for each in total.nodes[:_MOST_NAMES]}),
        ):
            for gauge, name, value in _values(shares, named):
                key = gauge, (window, by, name)
                found[key] = found.get(key, 0) + value
        found[_OFFENDERS, (window,)] = sum(node.repeat_offender for node in total.nodes)
        for statistic in ("median", "p90", "longest") if total.seconds_to_recover else ():
            found[_RECOVERY, (window, statistic)] = getattr(total.seconds_to_recover, statistic)
    return found


def publish(found: Samples) -> None:
    """Replaces every gauge's values."""
    for gauge in (_FAILURES, _IDLE, _REDONE, _RECOVERY, _OFFENDERS):
        gauge.clear()
    for (gauge, labels), value in found.items():
        gauge.labels(*labels).set(value)


def _values(
    shares: Sequence[totals.Share], named: Container[str]
) -> Iterator[tuple[Gauge, str, float]]:
    # The others are there even at zero, so that a quiet window reads 0 and not "no data".
    nothing = totals.Share(name=_OTHERS, failures=0, idle_gpu_hours=0, redone_gpu_hours=0)
    for share in (*shares, nothing):
        name = share.name if share.name in named else _OTHERS
        yield _FAILURES, name, share.failures
        yield _IDLE, name, share.idle_gpu_hours
        yield _REDONE, name, share.redone_gpu_hours
