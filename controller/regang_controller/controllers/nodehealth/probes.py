"""Decides when a node is probed, and what a probe's result does to its record. Pure."""

from msgspec.structs import replace

from regang.api.health import Probe, Probing, Record, Strike, Trigger
from regang.api.policy import Quarantine
from regang.kube.meta import epoch, timestamp
from regang.kube.nodes import Node
from regang_controller.controllers.nodehealth import strikes
from regang_controller.controllers.nodehealth.probe_result import Result
from regang_controller.controllers.nodehealth.strikes import DAY, HOUR

FAILED_RULE = "probe-failed"
_PROBES_KEPT = 10
_LONGEST_MESSAGE = 500
_PAUSE_AFTER_PASS = 6 * HOUR


def due(record: Record, node: Node, now: float) -> Trigger | None:
    """Returns the reason to begin a probe of the node now, if there is one."""
    if record.probing:
        return None
    if record.state == "Quarantined":
        # No probe can run until the devices are back. After a day, they are gone for good.
        ended = epoch(record.until) if record.until else now
        waits = strikes.lacks_its_device(node, record) and now < ended + DAY
        return "Quarantine" if strikes.has_run_out(record, node, now) and not waits else None
    if _is_paused(record, now):
        return None
    if record.accused and _is_unsettled(record.accused, record, now):
        return "Report"
    if strikes.fails_many_gangs(record, now) and _is_unsettled(record.unclear[-1], record, now):
        return "UnclearFailures"
    return None


def begin(record: Record, trigger: Trigger, now: float) -> Record:
    return replace(record, probing=Probing(timestamp(now), trigger))


def is_moot(record: Record, node: Node, now: float) -> bool:
    """Says whether a hold, a signal or a new quarantine has overtaken the probe under way."""
    if record.probing and record.probing.trigger == "Quarantine":
        return not strikes.has_run_out(record, node, now)
    return record.state == "Quarantined"


def finish(record: Record, node: Node, result: Result, policy: Quarantine, now: float) -> Record:
    """Records the result of the probe under way, and acts on it."""
    assert record.probing
    probing, message = record.probing, " ".join(result.message.split())[:_LONGEST_MESSAGE]
    probe = Probe(probing.at, timestamp(now), probing.trigger, result.outcome, message)
    record = replace(record, probing=None, probes=(*record.probes, probe)[-_PROBES_KEPT:])
    if result.outcome == "Failed":
        strike = Strike(timestamp(now), FAILED_RULE, probing.pod)
        return strikes.confirm(record, strike, device_for(record, node), policy)
    if record.state == "Quarantined":
        return strikes.end_quarantine(record, node, policy, now)
    # A pass is weak evidence, so a second namespace can still confirm the report.
    return record


def device_for(record: Record, node: Node) -> str | None:
    """Returns the device that a probe asks for: the one at fault, or else the node's main one."""
    if record.resource and record.resource in node.status.capacity:
        return record.resource
    return strikes.main_device(node)


def _is_unsettled(report: Strike, record: Record, now: float) -> bool:
    at = epoch(report.at)
    is_answered = any(epoch(probe.at) >= at for probe in record.probes)
    return now - at < HOUR and not is_answered and not strikes.is_accounted_for(record, at)


def _is_paused(record: Record, now: float) -> bool:
    """Limits the probes that a tenant's reports can cause on one node."""
    return any(
        now - epoch(probe.ended_at) < (_PAUSE_AFTER_PASS if probe.result == "Passed" else HOUR)
        for probe in record.probes
        if probe.trigger != "Quarantine" and probe.result != "Failed"
    )
