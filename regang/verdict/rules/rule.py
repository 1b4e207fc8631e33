"""Defines what a built-in rule is made of."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from regang.verdict import matching
from regang.verdict.model import Evidence


class Blame(Enum):
    """Says whose fault a failure is, and what that means for the node."""

    USER = "user"
    UNCLEAR = "user, though the infrastructure can cause the same"
    CLUSTER = "infrastructure"
    NODE_NO_STRIKE = "node, no strike"
    NODE_IF_CONFIRMED = "node, if two namespaces agree"
    NODE = "node"

    @property
    def cause(self) -> Literal["infrastructure", "user"]:
        return "user" if self in (Blame.USER, Blame.UNCLEAR) else "infrastructure"

    @property
    def node_at_fault(self) -> bool:
        return self not in (Blame.USER, Blame.UNCLEAR, Blame.CLUSTER)

    @property
    def evidence(self) -> Evidence:
        strikes = {Blame.NODE: Evidence.PLATFORM, Blame.NODE_IF_CONFIRMED: Evidence.TENANT}
        return strikes.get(self, Evidence.NONE)


@dataclass(frozen=True)
class Rule:
    """Describes one kind of failure: how to recognise it, and whom to blame."""

    name: str
    blame: Blame
    when: str
    """For operators, in Markdown."""
    test: matching.Test
    summary: str
    """May use {node}, {container} and {code}, and the messages {kubelet}, {disruption}, {stall}."""
    about_device: bool = False
    reads_output: bool = False


STOPPED = "the kubelet of node {node} stopped the pod: {kubelet}"
