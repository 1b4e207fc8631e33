"""Decides whether a gang whose first cause is unclear is retried. Both forms of gang call this."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence

from regang.api import resources
from regang.api.gang import Cause
from regang.api.outcome import Outcome
from regang.argo import held, node_names, retry_strategy, unclear_retries
from regang.argo.workflow import Workflow
from regang.groups import causes
from regang.kube.meta import Owner
from regang.kube.pods import Pod
from regang.verdict.output import ends_in_own_error
from regang_controller.context import Context
from regang_controller.services import stopping, unclear_budget

_LOGS_DEADLINE = 20.0
# With these, the members only waited, and none of them has shown what for.
_WAITED = (causes.SYMPTOM, "stalled")


async def settle(
    context: Context,
    cause: Cause,
    members: Sequence[Pod],
    *,
    owner: Owner | None,
    steps: Collection[str],
    declared: int | None,
) -> Cause:
    """Returns the final cause of a gang's end, with the ruling on it if it is unclear.

    Args:
        owner: The gang's Workflow.
        steps: The names of the gang's nodes in that Workflow.
        declared: The gang's own budget for unclear failures.
    """
    if not (cause.unclear and members):
        return cause
    if cause.rule in _WAITED and (culprit := await _hung_after_own_error(context, members)):
        return causes.of_hang_after_error(culprit, cause)
    namespace, ruling = members[0].metadata.namespace, unclear_retries.NO_RETRY
    if owner and steps and context.policies.enforces(namespace):
        path = resources.WORKFLOWS.path(namespace, owner.name)
        workflow = await context.client.find(path, Workflow)
        if workflow and workflow.metadata.uid == owner.uid:
            budget = unclear_budget.resolve(declared, context.policies.current, gang=True)
            ruling = _rule_on(cause, workflow, steps, budget, context.clock())
    update = {"retried": ruling.retry, "message": ruling.added_to(cause.message)}
    cause = cause.model_copy(update=update)
    avoid_nodes(context, cause, members)
    return cause


def avoid_nodes(context: Context, cause: Cause | None, members: Collection[Pod]) -> None:
    """Has the retry of an unclear failure use the gang's nodes last, and the likeliest last of all.

    A member that reports a lost peer was still at work, so its own node is the least likely.
    """
    if cause and cause.retried:
        is_witness = cause.rule == causes.SYMPTOM
        for pod in sorted(members, key=lambda pod: (pod.metadata.name == cause.pod) != is_witness):
            context.failed_nodes.note(pod)


def _rule_on(
    cause: Cause, workflow: Workflow, steps: Collection[str], budget: int, now: float
) -> unclear_retries.Ruling:
    """Returns the budget's ruling, unless it grants a retry that Argo would not make."""
    ruling = unclear_retries.rule_on(workflow, steps, budget)
    if not ruling.retry:
        return ruling
    failure = retry_strategy.FailedAttempt(
        started=True,
        exit_code=-1 if cause.exit_code is None else cause.exit_code,
        message=ruling.added_to(cause.message),
    )
    # Members that have strategies of their own are retried only as far as the most spent one is.
    path = node_names.levels(workflow.metadata.name, max(steps, key=node_names.attempts))
    with contextlib.suppress(retry_strategy.Unresolved):
        outcome = retry_strategy.predict(path, None, workflow, now, failure)
        if outcome == Outcome.RESHAPED and not workflow.is_ending(now):
            return ruling
    return unclear_retries.NO_RETRY


async def _hung_after_own_error(context: Context, members: Sequence[Pod]) -> Pod | None:
    """Returns a member that we had to stop although its program had already failed.

    A rank that raises an exception often hangs as it exits, and its peers then time out.
    """
    found: list[Pod] = []

    async def read(pod: Pod) -> None:
        containers = [each.name for each in pod.spec.containers]
        main = "main" if "main" in containers else containers[0]
        if not found and ends_in_own_error(await context.classifier.read_log(pod, main)):
            found.append(pod)

    stopped = (
        p for p in members if p.spec.node_name and causes.is_stopped(p) and held.has_ended(p)
    )
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LOGS_DEADLINE):
            await stopping.for_each(stopped, read)
    return min(found, key=lambda pod: pod.key, default=None)
