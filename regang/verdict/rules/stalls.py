"""Pods that regang stopped because their step or gang had stalled."""

from regang.api import stall
from regang.verdict.rules.rule import Blame, Rule

STALLS = (
    Rule(
        "stalled-on-faulty-node",
        Blame.NODE_NO_STRIKE,
        "The step or gang fell silent while this node had a fatal signal or an unhealthy device",
        lambda case: bool(case.stall and case.stall.reason == stall.Reason.NODE_FAULT),
        "{stall}",
    ),
    Rule(
        "stalled",
        Blame.UNCLEAR,
        "The step or gang showed no progress for its stall timeout",
        lambda case: case.stall is not None,
        "{stall}",
    ),
)
