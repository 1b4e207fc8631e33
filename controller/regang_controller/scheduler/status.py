"""The reasons for which a pod waits, as its PodScheduled condition shows them."""

from typing import NamedTuple

# Autoscalers add nodes for this reason alone.
UNSCHEDULABLE = "Unschedulable"
WAITING_FOR_GANG = "WaitingForGang"
UNSUPPORTED = "Unsupported"
BIND_REFUSED = "BindRefused"


class Status(NamedTuple):
    """Says why a gang cannot be placed yet, where more nodes would not help."""

    reason: str
    text: str
    filter_name: str = ""
    """If set, the gang is tried again when an object that this filter watches changes."""
