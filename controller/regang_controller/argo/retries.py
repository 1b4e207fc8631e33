"""Whether Argo would retry a node that reads Error. Mirrors its `processNodeRetries`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from regang.api.attempts import Level, in_exit_handler
from regang.api.durations import argo_seconds
from regang.api.outcome import Outcome
from regang.kube.meta import epoch
from regang_controller.argo import expressions
from regang_controller.argo.definitions import Backoff, Strategy, Template, Workflow

# Ends the message of a failure that defaultRetry covers. Only a leaf's message can hold it.
MARKER = "[regang defaultRetry]"
DEFAULT_EXPRESSION = f'lastRetry.message endsWith "{MARKER}"'
# A drained or preempted pod is often gone before Argo has read our message.
STARTED_EXPRESSION = f'{DEFAULT_EXPRESSION} || lastRetry.message == "pod deleted"'


class Unresolved(Exception):
    """The answer needs a Workflow, or a later version of it."""


@dataclass(frozen=True)
class Prospect:
    outcome: Outcome
    """RESHAPED if Error gains a retry; otherwise why it does not."""
    by_default: bool = False
    """The retry would be defaultRetry's, not the author's."""


@dataclass(frozen=True)
class Failure:
    """What Argo would know of the attempt."""

    started: bool = False
    exit_code: int = -1
    message: str | None = ""
    """None where there is no verdict yet."""


# Also all that Argo knows of a DAG's attempt.
_BARE = Failure()


def prospect(
    path: Sequence[Level],
    own: Template | None,
    workflow: Workflow | None,
    now: float,
    failure: Failure = _BARE,
) -> Prospect:
    """`own` is the pod's copy of its template, which often makes the Workflow unnecessary."""
    found = Prospect(Outcome.NO_STRATEGY)
    for depth in range(len(path), 0, -1):
        is_leaf = depth == len(path)
        if path[depth - 1].attempt is None:
            continue
        strategy = _strategy(path[:depth], own if is_leaf else None, workflow)
        if strategy is None or str(strategy.limit) == "0":
            continue
        if strategy.expression in (DEFAULT_EXPRESSION, STARTED_EXPRESSION):
            # It yields to an author's strategy further out.
            if is_leaf and failure.started and strategy.expression == DEFAULT_EXPRESSION:
                found = Prospect(Outcome.STARTED)
            elif is_leaf:
                found = Prospect(_budget(strategy, path, workflow, now), by_default=True)
            continue
        obstacle = None if is_leaf else _obstacle(path, depth, _stored(workflow))
        if obstacle == Outcome.NO_STRATEGY:
            break
        obstacle = obstacle or _refusal(strategy, path[depth - 1], failure if is_leaf else _BARE)
        return Prospect(obstacle or _budget(strategy, path[:depth], workflow, now))
    return found


def _stored(workflow: Workflow | None) -> Workflow:
    # Until its first update, a Workflow lacks Argo's defaults and its template's spec.
    if workflow is None or not workflow.status.phase:
        raise Unresolved
    return workflow


def _template(path: Sequence[Level], workflow: Workflow) -> Template:
    if (template := workflow.template_at(path)) is None:
        raise Unresolved
    return template


def _strategy(
    path: Sequence[Level], own: Template | None, workflow: Workflow | None
) -> Strategy | None:
    if own and own.retry_strategy:
        return own.retry_strategy
    workflow = _stored(workflow)
    strategy = workflow.strategy_of(own or _template(path, workflow), path[-1].node_name)
    # A node's inputs are stored with the node.
    if "{{" in repr(strategy) and path[-1].node_name not in workflow.status.nodes:
        raise Unresolved
    return strategy


def _obstacle(path: Sequence[Level], depth: int, workflow: Workflow) -> Outcome | None:
    """What keeps the leaf's Error from the template at this depth."""
    arrives = True
    for inner in range(depth, len(path)):
        parent = _template(path[:inner], workflow)
        if (task := parent.task(path[inner].task)) is None:
            # A hook or an exit handler, whose phase is not its parent's.
            return Outcome.NO_STRATEGY
        arrives = arrives and parent.passes_on_error(task)
    return None if arrives else Outcome.POLICY


def _refusal(strategy: Strategy, level: Level, failure: Failure) -> Outcome | None:
    if strategy.policy not in ("OnError", "Always"):
        return Outcome.POLICY
    variables = {
        "retries": str(level.attempt),
        "lastRetry.status": "Error",
        "lastRetry.exitCode": str(failure.exit_code),
    }
    if failure.message is not None:
        variables["lastRetry.message"] = failure.message
    holds = expressions.holds(strategy.expression or "true", variables)
    return {True: None, False: Outcome.POLICY, None: Outcome.UNSURE}[holds]


def _budget(
    strategy: Strategy, path: Sequence[Level], workflow: Workflow | None, now: float
) -> Outcome:
    level = path[-1]
    if strategy.limit is not None:
        if not str(strategy.limit).isdecimal():
            return Outcome.UNSURE
        if (level.attempt or 0) >= int(strategy.limit):
            return Outcome.SPENT
    if in_exit_handler(path) and _stored(workflow).is_ending(now):
        return Outcome.SPENT
    if strategy.backoff and strategy.backoff.max_duration:
        return _time_left(strategy.backoff, level, _stored(workflow), now)
    return Outcome.RESHAPED


def _time_left(backoff: Backoff, level: Level, workflow: Workflow, now: float) -> Outcome:
    first = workflow.status.nodes.get(level.node_name.rpartition("(")[0] + "(0)")
    if first is None and level.attempt:
        raise Unresolved
    wait, allowed = argo_seconds(str(backoff.duration)), argo_seconds(str(backoff.max_duration))
    cap = argo_seconds(str(backoff.cap)) if backoff.cap else math.inf
    if wait is None or allowed is None or cap is None or not str(backoff.factor).isdecimal():
        return Outcome.UNSURE
    wait = min(wait * min(max(int(backoff.factor), 1), 2**31) ** min(level.attempt or 0, 30), cap)
    began = epoch(first.started_at) if first and first.started_at else now
    return Outcome.SPENT if now + wait > began + allowed else Outcome.RESHAPED
