"""Ranks nodes by health, for the scheduler."""

from enum import IntEnum

from regang.api import health, signals
from regang.kube.nodes import Node


class HealthTier(IntEnum):
    """How willing the scheduler is to use a node. Lower is better."""

    HEALTHY = 0
    SUSPECT = 1
    LAST_RESORT = 2
    """Quarantined, but with no taint: autoscalers count on the node, so it has to stay usable."""
    AWAITS_PROBE = 3
    """Not used until its probe has been placed. Room that is reserved on it stays reserved."""
    QUARANTINED = 4
    """Never used, whatever the pod tolerates."""


def health_tier(node: Node) -> HealthTier:
    """Returns the node's tier. It needs no clock, since every expiry is written to the node."""
    if health.is_tainted(node):
        return HealthTier.QUARANTINED
    record = health.read(node)
    signal = signals.worst(node, record.ignored)
    if signal and signal.fatal and record.state != "Quarantined":
        # The node health controller is about to decide on a taint.
        return HealthTier.QUARANTINED
    if record.probing and not record.probing.scheduled:
        # kube-scheduler is about to give the node's free devices to a probe.
        return HealthTier.AWAITS_PROBE
    if record.state == "Quarantined":
        return HealthTier.LAST_RESORT
    return HealthTier.SUSPECT if signal or record.state == "Suspect" else HealthTier.HEALTHY
