"""Decides a group's phase from the counts of its members, for Gangs and PodGroups alike."""

from dataclasses import dataclass

from regang.api.gang import Phase


@dataclass(frozen=True, kw_only=True)
class Counts:
    """How many members a group needs, and how many it has in each state."""

    minimum: int
    pending: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    due: int = 0
    """Members that do not exist but are still to come, replacements among them."""


def decide(counts: Counts, previous: Phase = Phase.PENDING) -> Phase:
    """Returns the group's phase, which is never an earlier one than `previous`."""
    live = counts.pending + counts.running
    if previous.final:
        return previous
    if counts.succeeded >= counts.minimum and not live:
        return Phase.SUCCEEDED
    if counts.failed and live + counts.succeeded + counts.due < counts.minimum:
        return Phase.FAILED
    if counts.running + counts.succeeded >= counts.minimum or previous == Phase.RUNNING:
        return Phase.RUNNING
    if live + counts.succeeded >= counts.minimum or previous == Phase.SCHEDULING:
        return Phase.SCHEDULING
    return Phase.PENDING
