"""Reads and builds the pod condition that records a stall.

It is written before any pod is stopped, on one pod of the step or gang. A workload may be able to
change its pod's annotations, but not its status.
"""

from enum import StrEnum

from regang.api import names
from regang.kube.meta import Condition, timestamp
from regang.kube.pods import Pod


class Reason(StrEnum):
    """What is known of a stall's cause."""

    NO_PROGRESS = "NoProgress"
    """Nothing is known."""
    NODE_FAULT = "NodeFault"
    """The pod's node has a fatal signal or an unhealthy device."""


def recorded(pod: Pod) -> Condition | None:
    """Returns the pod's condition, if a stall has been recorded on it."""
    found = pod.condition(names.STALLED)
    return found if found and found.status == "True" else None


def condition(reason: Reason, message: str, now: float) -> Condition:
    """Builds the condition."""
    return Condition(names.STALLED, "True", reason.value, message, timestamp(now))
