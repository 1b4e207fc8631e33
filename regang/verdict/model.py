"""Defines the verdict that a failed pod is given."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Evidence(StrEnum):
    """Says how far a verdict may count against the node."""

    PLATFORM = "platform"
    """The kubelet's or the runtime's own word: one is a strike."""
    TENANT = "tenant"
    """Text or an exit code that a workload can produce: two namespaces must agree."""
    NONE = "none"
    """No strike. The retry still moves."""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Says whose fault a pod's failure is, and which rule found so."""

    cause: Literal["infrastructure", "user"]
    rule: str
    node_at_fault: bool
    summary: str
    """One line that names the node. It never holds text from a log."""
    evidence: Evidence = Evidence.NONE
    resource: str | None = None
    """The device at fault, such as nvidia.com/gpu."""
    unclear: bool = False
    """Either party can cause such a failure, so only a retry can tell. The cause stays "user"."""

    def public(self) -> dict[str, str | bool]:
        """Returns the verdict as it is stored in the annotation `regang.io/verdict`."""
        return {
            "cause": self.cause,
            "rule": self.rule,
            "nodeAtFault": self.node_at_fault,
            "summary": self.summary,
            **({"unclear": True} if self.unclear else {}),
        }
