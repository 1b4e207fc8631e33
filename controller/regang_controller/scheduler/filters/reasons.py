"""The reasons for which a node cannot take a pod."""

from enum import Enum
from typing import NamedTuple

from regang_controller.scheduler.cache.node_table import Mask


class Reason(Enum):
    """The base of every set of reasons. A value holds the words for one node, and for several."""

    @property
    def unsupported(self) -> bool:
        """Whether another scheduler, which models more, might use the node."""
        return False


class Kind(Reason):
    """The reasons of the built-in checks."""

    QUARANTINED = "is quarantined", "are quarantined"
    CORDONED = "is cordoned", "are cordoned"
    TAINTED = "has a taint that {pods} not tolerate", "have a taint that {pods} not tolerate"
    UNSELECTED = (
        "does not match the node selector or affinity",
        "do not match the node selector or affinity",
    )
    NO_TOPOLOGY = "lacks the topology label", "lack the topology label"
    OTHER_DOMAIN = "is outside the gang's domain", "are outside the gang's domain"
    RESOURCE = "has too {little} free {resource}", "have too {little} free {resource}"
    PORT = "has a host port in use", "have a host port in use"
    AFFINITY = "does not meet the pod affinity", "do not meet the pod affinity"
    ANTI_AFFINITY = "is ruled out by the anti-affinity", "are ruled out by the anti-affinity"
    REPELLED = (
        "is ruled out by another pod's anti-affinity",
        "are ruled out by another pod's anti-affinity",
    )
    SPREAD = "would break a topology spread constraint", "would break a topology spread constraint"


class Blocker(NamedTuple):
    """One reason for which a node is ruled out."""

    kind: Reason
    detail: str = ""
    """Always from the pod's own spec, so that it reveals nothing of anyone else's."""


Check = tuple[Blocker, Mask]
"""The mask holds the nodes that pass."""
