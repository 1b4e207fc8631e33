"""How willing the scheduler is to use a node."""

from enum import IntEnum

from regang.api import health, signals
from regang.kube.nodes import Node


class HealthTier(IntEnum):
    """Lower is better."""

    HEALTHY = 0
    SUSPECT = 1
    LAST_RESORT = 2
    """Quarantined, but with no taint: autoscalers count on the node, so we must be able to too."""
    QUARANTINED = 3
    """Never used, whatever the pod tolerates."""


def health_tier(node: Node) -> HealthTier:
    """Needs no clock: every expiry arrives as a change to the node."""
    if health.is_tainted(node):
        return HealthTier.QUARANTINED
    record = health.read(node)
    signal = signals.worst(node, record.ignored)
    if record.state == "Quarantined":
        return HealthTier.LAST_RESORT
    if signal and signal.fatal:
        # The health loop is about to decide on a taint.
        return HealthTier.QUARANTINED
    return HealthTier.SUSPECT if signal or record.state == "Suspect" else HealthTier.HEALTHY
