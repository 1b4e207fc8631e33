"""Whether Argo would retry a node that reads Error. Mirrors its `processNodeRetries`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from regang.api.attempts import Level
from regang.api.outcome import Outcome
from regang.kube.meta import epoch
from regang_controller.argo.definitions import Backoff, Strategy, Template, Workflow

# Ends the message of a failure that defaultRetry covers. Only a leaf's message can hold it.
MARKER = "[regang defaultRetry]"
DEFAULT_EXPRESSION = f'lastRetry.message endsWith "{MARKER}"'
# A drained or preempted pod is often gone before Argo has read our message.
STARTED_EXPRESSION = f'{DEFAULT_EXPRESSION} || lastRetry.message == "pod deleted"'

_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "": 1}


class Unresolved(Exception):
    """The answer needs a Workflow, or a later version of it."""


@dataclass(frozen=True)
class Prospect:
    outcome: Outcome
    """RESHAPED if Error gains a retry; otherwise why it does not."""
    by_default: bool = False
    """The retry would be defaultRetry's, not the author's."""


def prospect(
    path: Sequence[Level],
    own: Template | None,
    workflow: Workflow | None,
    now: float,
    *,
    started: bool = False,
) -> Prospect:
    """`own` is the pod's copy of its template, which often makes the Workflow unnecessary."""
    found = Prospect(Outcome.NO_STRATEGY)
    error_arrives = True
    for depth in range(len(path), 0, -1):
        level = path[depth - 1]
        is_leaf = depth == len(path)
        strategy = None
        if level.attempt is not None:
            strategy = _strategy(path[:depth], own if is_leaf else None, workflow)
        if strategy and strategy.expression in (DEFAULT_EXPRESSION, STARTED_EXPRESSION):
            # It yields to an author's strategy further out.
            if is_leaf and started and strategy.expression == DEFAULT_EXPRESSION:
                found = Prospect(Outcome.STARTED)
            elif is_leaf:
                found = Prospect(_outcome(strategy, level, workflow, now), by_default=True)
        elif strategy and str(strategy.limit) != "0":
            if not error_arrives:
                return Prospect(Outcome.POLICY)
            return Prospect(_outcome(strategy, level, workflow, now))
        if level.task == "onExit" or (depth > 1 and path[depth - 2].task == "hooks"):
            break
        # Steps turns a child's Error into Failed.
        error_arrives = error_arrives and not level.in_steps
    return found


def _strategy(
    path: Sequence[Level], own: Template | None, workflow: Workflow | None
) -> Strategy | None:
    if own and own.retry_strategy:
        return own.retry_strategy
    # Until its first update, a Workflow lacks Argo's defaults and its template's spec.
    if workflow is None or not workflow.status.phase:
        raise Unresolved
    template = own or workflow.template_at(path)
    if template is None:
        raise Unresolved
    return workflow.strategy_of(template)


def _outcome(strategy: Strategy, level: Level, workflow: Workflow | None, now: float) -> Outcome:
    if not _wants_errors(strategy):
        return Outcome.POLICY
    attempt = level.attempt or 0
    if str(strategy.limit).isdecimal() and attempt >= int(str(strategy.limit)):
        return Outcome.SPENT
    if strategy.backoff and strategy.backoff.max_duration:
        if workflow is None:
            raise Unresolved
        if _out_of_time(strategy.backoff, level, workflow, now):
            return Outcome.SPENT
    return Outcome.RESHAPED


def _wants_errors(strategy: Strategy) -> bool:
    expression = strategy.expression
    policy = strategy.retry_policy or ("Always" if expression else "OnFailure")
    if policy != "Always":
        return policy == "OnError"
    # These expressions were written for what stock Argo reports, and might not match ours.
    tests_failed = re.search(r"""["']Failed["']|!=\s*["']Error["']""", expression)
    reads_message = "lastRetry.message" in expression and "lastRetry.status" not in expression
    return not tests_failed and not reads_message


def _out_of_time(backoff: Backoff, level: Level, workflow: Workflow, now: float) -> bool:
    first = level.node_name.rpartition("(")[0] + "(0)"
    nodes = workflow.status.nodes.values()
    began = next((epoch(n.started_at) for n in nodes if n.name == first and n.started_at), now)
    factor = int(str(backoff.factor)) if str(backoff.factor).isdecimal() else 0
    wait = _seconds(backoff.duration) * max(factor, 1) ** min(level.attempt or 0, 30)
    if backoff.cap:
        wait = min(wait, _seconds(backoff.cap))
    allowed = _seconds(backoff.max_duration)
    return bool(allowed and now + wait > began + allowed)


def _seconds(duration: str | int) -> float:
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|h|m|s|$)", str(duration))
    return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)
