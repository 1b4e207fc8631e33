"""Decides which incidents to delete, so that their age and their number stay bounded. Pure."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from regang.api.incident import Incident
from regang.api.model import seconds
from regang.api.policy import Incidents


def expired(incidents: Iterable[Incident], policy: Incidents, now: float) -> list[Incident]:
    """Returns those that are too old, and those that are too many.

    The namespace with the most failures loses its oldest, so no tenant's flood erases another's.
    """
    oldest_kept = now - seconds(policy.max_age)
    doomed: list[Incident] = []
    kept: dict[str, list[Incident]] = defaultdict(list)
    for incident in incidents:
        is_old = _last_failure(incident) < oldest_kept
        (doomed if is_old else kept[incident.metadata.namespace]).append(incident)
    fullest = [(-sum(len(each.spec.failures) for each in own), ns) for ns, own in kept.items()]
    excess = -sum(count for count, _ in fullest) - policy.max_failures
    if excess > 0:
        heapq.heapify(fullest)
        for own in kept.values():
            own.sort(key=_last_failure, reverse=True)
    while excess > 0:
        count, namespace = fullest[0]
        doomed.append(kept[namespace].pop())
        freed = len(doomed[-1].spec.failures)
        heapq.heapreplace(fullest, (count + freed, namespace))
        excess -= freed
    return doomed


def _last_failure(incident: Incident) -> float:
    return max(failure.failed_at for failure in incident.spec.failures).timestamp()
