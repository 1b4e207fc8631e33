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
    QUARANTINED = 3
    """Never used, whatever the pod tolerates."""


def health_tier(node: Node) -> HealthTier:
    """Returns the node's tier. It needs no clock, since every expiry is written to the node."""
    if health.is_tainted(node):
        return HealthTier.QUARANTINED
    record = health.read(node)
    signal = signals.worst(node, record.ignored)
    if record.probing and not record.probing.scheduled:
        # kube-scheduler is about to give the node's free devices to a probe.
        return HealthTier.QUARANTINED
    if record.state == "Quarantined":
        return HealthTier.LAST_RESORT
    if signal and signal.fatal:
        # The node health controller is about to decide on a taint.
        return HealthTier.QUARANTINED
    return HealthTier.SUSPECT if signal or record.state == "Suspect" else HealthTier.HEALTHY
