"""Words the Events that tell an operator of a change to a node's record. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from regang.api.health import Probe, Record, Trigger
from regang_controller.controllers.nodehealth import quarantine_budget

_PURPOSES: dict[Trigger, str] = {
    "Quarantine": "at the end of its quarantine",
    "Report": "after a report that nothing had confirmed",
    "UnclearFailures": "after unrelated gangs had failed on it",
}


class Announcement(NamedTuple):
    """The reason and message of one Event."""

    reason: str
    message: str
    warning: bool = True


def new_probe(before: Record, after: Record) -> Probe | None:
    """Returns the probe that has ended between the two records, if one has."""
    return after.probes[-1] if after.probes and after.probes[-1:] != before.probes[-1:] else None


def between(before: Record, after: Record) -> Iterator[Announcement]:
    probe = new_probe(before, after)
    if probe:
        message = f"Probed {_PURPOSES[probe.trigger]}: {probe.message}".removesuffix(": ")
        yield Announcement(f"Probe{probe.result}", message, probe.result != "Passed")
    if after.state == "Quarantined":
        if probe or before.state != after.state or before.untainted != after.untainted:
            yield _quarantined(after)
    elif before.state == "Quarantined":
        yield Announcement("Released", f"Back in use, as {after.state}", warning=False)
    elif after.state == "Suspect" and before.state == "Healthy" and after.unclear:
        gangs = ", ".join(each.pod for each in after.unclear)
        yield Announcement("Suspect", f"Unrelated gangs failed on it for no clear cause: {gangs}")


def _quarantined(record: Record) -> Announcement:
    cause = record.signal or (record.strikes[-1].rule if record.strikes else "")
    message = "Held by an operator" if record.hold else f"Quarantined for {cause}"
    message += f" until {record.until}" if record.until and not record.hold else ""
    message += f". Not tainted: {record.untainted}" if record.untainted else ""
    capped = (record.untainted or "").startswith(quarantine_budget.CAP_REACHED)
    return Announcement("QuarantineCapReached" if capped else "Quarantined", message)
