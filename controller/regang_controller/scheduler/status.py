"""The reasons for which a pod waits, as its PodScheduled condition shows them."""

from typing import NamedTuple

from regang.kube.pods import Pod

# Autoscalers add nodes for this reason alone.
UNSCHEDULABLE = "Unschedulable"
WAITING_FOR_GANG = "WaitingForGang"
WAITING_FOR_CLAIM = "WaitingForResourceClaim"
UNSUPPORTED = "Unsupported"
BIND_REFUSED = "BindRefused"


class Status(NamedTuple):
    """Says why a gang cannot be placed yet, where more nodes would not help."""

    reason: str
    text: str
    filter_name: str = ""
    """If set, the gang is tried again when an object that this filter watches changes."""


def unsupported(pod: Pod, requirement: str) -> Status:
    """Refuses a pod for a requirement that this scheduler must not ignore, and cannot meet."""
    text = f"pod {pod.metadata.name} needs {requirement}, which regang does not model"
    return Status(UNSUPPORTED, f"{text}; use another scheduler")
