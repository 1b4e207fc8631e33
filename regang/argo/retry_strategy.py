"""Predicts whether Argo would retry a node that reads Error, following `processNodeRetries`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from regang.api.durations import argo_seconds
from regang.api.outcome import Outcome
from regang.api.policy import DefaultRetry
from regang.argo import expressions
from regang.argo.node_names import Level, in_exit_handler, split_attempt, with_attempt
from regang.argo.templates import Backoff, Strategy, Template
from regang.argo.workflow import Workflow
from regang.kube.meta import epoch


class Unresolved(Exception):
    """Raised when the answer needs a Workflow, or a later version of it."""


@dataclass(frozen=True)
class FailedAttempt:
    """What Argo would know of the attempt."""

    started: bool = False
    exit_code: int = -1
    message: str | None = ""
    """None where there is no verdict yet."""
    phase: str = "Error"


# These defaults are also all that Argo knows of a DAG's failed attempt.
_BARE = FailedAttempt()


def predict(
    path: Sequence[Level],
    own: Template | None,
    workflow: Workflow | None,
    now: float,
    failure: FailedAttempt = _BARE,
) -> Outcome:
    """Returns RESHAPED if the nearest strategy would retry the failure, or else why it would not.

    `own` is the pod's copy of its template, which often makes the Workflow unnecessary.
    """
    for depth in range(len(path), 0, -1):
        is_leaf = depth == len(path)
        if path[depth - 1].attempt is None:
            continue
        strategy = _strategy(path[:depth], own if is_leaf else None, workflow)
        if strategy is None or str(strategy.limit) == "0":
            continue
        obstacle = None if is_leaf else _obstacle(path, depth, _stored(workflow))
        if obstacle == Outcome.NO_STRATEGY:
            break
        seen = failure if is_leaf else FailedAttempt(phase=failure.phase)
        obstacle = obstacle or _refusal(strategy, path[depth - 1], seen)
        return obstacle or _budget(strategy, path[:depth], workflow, now)
    return Outcome.NO_STRATEGY


def by_default(
    path: Sequence[Level],
    own: Template | None,
    workflow: Workflow | None,
    policy: DefaultRetry,
    failure: FailedAttempt,
) -> Outcome:
    """Returns RERUN if defaultRetry covers a failure that no strategy governs."""
    if not failure.started:
        return Outcome.RERUN
    if not policy.include_started:
        return Outcome.STARTED
    # Later steps hold a daemon's address, and a new pod would have another.
    is_daemon = (own or _template(path, _stored(workflow))).daemon
    return Outcome.STARTED if is_daemon else Outcome.RERUN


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
    """Returns what keeps the step's Error from reaching the template at this depth, if anything."""
    arrives = True
    for inner in range(depth, len(path)):
        parent = _template(path[:inner], workflow)
        if (task := parent.task(path[inner].task)) is None:
            # A hook or an exit handler, whose phase is not its parent's.
            return Outcome.NO_STRATEGY
        arrives = arrives and parent.passes_on_error(task)
    return None if arrives else Outcome.POLICY


def _refusal(strategy: Strategy, level: Level, failure: FailedAttempt) -> Outcome | None:
    if strategy.policy not in ("OnError" if failure.phase == "Error" else "OnFailure", "Always"):
        return Outcome.POLICY
    variables = {
        "retries": str(level.attempt),
        "lastRetry.status": failure.phase,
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
    retry_node, _ = split_attempt(level.node_name)
    first = workflow.status.nodes.get(with_attempt(retry_node, 0))
    if first is None and level.attempt:
        raise Unresolved
    wait, allowed = argo_seconds(str(backoff.duration)), argo_seconds(str(backoff.max_duration))
    cap = argo_seconds(str(backoff.cap)) if backoff.cap else math.inf
    if wait is None or allowed is None or cap is None or not str(backoff.factor).isdecimal():
        return Outcome.UNSURE
    wait = min(wait * min(max(int(backoff.factor), 1), 2**31) ** min(level.attempt or 0, 30), cap)
    began = epoch(first.started_at) if first and first.started_at else now
    return Outcome.SPENT if now + wait > began + allowed else Outcome.RESHAPED
