"""The status webhook: decides what Argo gets to see when a step's pod ends.

It lets the end through, makes it read as Error, or holds it back for the leader to settle. It never
waits for another pod, and it repeats its first answer each time the kubelet sends the status again.
"""

import dataclasses
from typing import Any

import msgspec

from regang.api import names, resources, stall
from regang.api.gang import Cause
from regang.api.outcome import Outcome
from regang.argo import error_status, held, node_names, unclear_retries
from regang.argo.workflow import Workflow
from regang.groups import causes
from regang.groups import step_members as gangs
from regang.groups.members import member_state
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang.verdict import Verdict, never_started
from regang.verdict.containers import succeeded
from regang_controller.context import Context
from regang_controller.services import status_rewrite, unclear_budget
from regang_controller.services.retry_predictor import RetryPredictor

Json = dict[str, Any]

# The leader ends every hold sooner than this. The limit is for a leader that cannot.
_LONGEST_HOLD = 600


async def review(context: Context, predictor: RetryPredictor, new: Json, old: Json) -> None:
    """Changes the status in `new`, the pod as it is being written. `old` is the stored pod."""
    pod = msgspec.convert(new, Pod)
    if pod.owner("Gang"):
        _hold_for_reservation(context, pod, new["status"], old["status"].get("phase", ""))
    if not (pod.finished and node_names.is_step(pod)):
        return
    stored = old["status"]
    if (stalled := stall.recorded(pod)) and stored.get("phase") != "Succeeded":
        # The kubelet would name a deadline, or report success for an exit 0 on SIGTERM.
        new["status"] |= {"phase": "Failed", "message": stalled.message}
        pod = msgspec.convert(new, Pod)
    if mark := status_rewrite.error_marker_of(stored):
        new["status"] = status_rewrite.rewrite_status(new, mark)
    elif stored.get("phase") in ("Failed", "Succeeded"):
        is_ours = unclear_retries.CAME_BACK in stored.get("message", "")
        if stored["phase"] == "Failed" and (is_ours or _reads_as_success(context, pod)):
            new["status"] |= {"phase": "Failed", "message": stored.get("message", "")}
    elif not context.policies.enforces(pod.metadata.namespace):
        return
    elif _stays_held(pod, context.clock()):
        new["status"]["phase"] = stored["phase"]
    elif member_state(pod).has_failed or context.classifier.was_interrupted(pod):
        await _Ending(context, predictor, error_status.original(pod), new, stored["phase"]).decide()


def _hold_for_reservation(context: Context, pod: Pod, status: Json, earlier_phase: str) -> None:
    """Keeps a Gang's failed member in its earlier phase, so that its room does not come free.

    Members that we have stopped need no hold, since we reserve the room first.
    """
    if pod.status.phase != "Failed" or earlier_phase not in ("Pending", "Running"):
        return
    needs_none = pod.condition(names.HELD) or causes.is_stopped(pod) or pod.deleted_at
    if _stays_held(pod, context.clock()):
        status["phase"] = earlier_phase
    elif (
        pod.spec.node_name and not needs_none and context.policies.enforces(pod.metadata.namespace)
    ):
        message = "regang is reserving the gang's nodes for its next attempt"
        hold = held.condition(held.Reason.ROOM, message, context.clock())
        status |= {"phase": earlier_phase, "conditions": [*status.get("conditions", ()), hold]}


def _reads_as_success(context: Context, pod: Pod) -> bool:
    """Returns whether Argo would take this ended pod for a success.

    Argo overlooks the killed sidecars of a Failed pod, unless the pod has a message.
    """
    was_cut_short = not pod.status.message and context.classifier.was_interrupted(pod)
    return pod.status.phase == "Succeeded" or (was_cut_short and succeeded(pod, "main"))


def _stays_held(pod: Pod, now: float) -> bool:
    hold = pod.condition(names.HELD)
    return bool(hold and hold.status == "True" and now < (held.since(pod) or 0) + _LONGEST_HOLD)


class _Ending:
    """Decides what to answer the first time that a pod's end is written."""

    def __init__(
        self, context: Context, predictor: RetryPredictor, pod: Pod, raw: Json, earlier_phase: str
    ) -> None:
        self._context = context
        self._predictor = predictor
        self._pod = pod
        self._raw = raw
        self._earlier_phase = earlier_phase
        # A restarted kubelet may reject a running pod, with a status that lists no container.
        self._has_run = earlier_phase == "Running" or not never_started(pod)
        self._now = context.clock()

    async def decide(self) -> None:
        pod = self._pod
        if cause := causes.decided(pod):
            if cause.unclear:
                await self._apply_unclear(_of_gang(pod, cause), retry=cause.retried)
            else:
                await self._apply(_of_gang(pod, cause), whole_gang=True)
        elif gangs.step_gang(pod) and pod.spec.node_name and not pod.condition(names.HELD):
            await self._hold_for_gang()
        elif (verdict := await self._verdict()) and verdict.unclear and not gangs.step_gang(pod):
            ruling = await self._rule_on_lone_step()
            verdict = dataclasses.replace(verdict, summary=ruling.added_to(verdict.summary))
            await self._apply_unclear(verdict, retry=ruling.retry)
        else:
            await self._apply(verdict)

    async def _hold_for_gang(self) -> None:
        """Holds a member's end, unless defaultRetry will run this member again alone."""
        pod = self._pod
        if self._may_rerun() and not self._has_run and not causes.is_stopped(pod):
            verdict = self._context.classifier.classify_status(pod)
            if verdict and await self._outcome(verdict) == Outcome.RERUN:
                self._hold(held.Reason.RERUN, verdict.summary)
                return
        self._hold(held.Reason.GANG, "regang is finding out which member of the gang failed first")

    async def _apply(self, verdict: Verdict | None, *, whole_gang: bool = False) -> None:
        if verdict is None:
            return
        outcome = await self._outcome(verdict, whole_gang=whole_gang)
        message = status_rewrite.message(verdict, self._pod)
        if outcome == Outcome.RESHAPED:
            self._report_as_error(verdict)
        elif outcome == Outcome.RERUN and self._may_rerun():
            self._hold(held.Reason.RERUN, message)
        elif (
            outcome == Outcome.POLICY
            and _reads_as_success(self._context, self._pod)
            and await self._outcome(verdict, phase="Failed") == Outcome.RESHAPED
        ):
            # Work that was cut short is retried under OnFailure too, if it reads Failed.
            self._raw["status"] |= {"phase": "Failed", "message": message}

    async def _apply_unclear(self, verdict: Verdict, *, retry: bool) -> None:
        """Ends a pod whose failure is unclear. defaultRetry never runs such a step again."""
        pod, own = self._pod, status_rewrite.own_template(self._raw)
        if retry:
            outcome = await self._predictor.of(pod, own, self._now, verdict, started=True)
            if outcome == Outcome.RESHAPED:
                self._report_as_error(verdict)
        elif unclear_retries.CAME_BACK in verdict.summary:
            self._raw["status"] |= {"phase": "Failed", "message": verdict.summary}

    async def _rule_on_lone_step(self) -> unclear_retries.Ruling:
        pod, context = self._pod, self._context
        step, workflow = pod.metadata.annotations[names.ARGO_NODE_NAME], None
        declared = unclear_budget.declared_on(pod)
        budget = unclear_budget.resolve(declared, context.policies.current, gang=False)
        if budget and node_names.is_retry(step):
            key = pod.metadata.namespace, pod.metadata.labels[names.ARGO_WORKFLOW]
            workflow = await context.client.find(resources.WORKFLOWS.path(*key), Workflow)
        return unclear_retries.rule_on(workflow, [step], budget)

    def _report_as_error(self, verdict: Verdict) -> None:
        message = status_rewrite.message(verdict, self._pod)
        said, at = self._pod.status.message, timestamp(self._now)
        mark = status_rewrite.new_error_marker(verdict.rule, message, original=said, at=at)
        self._raw["status"] = status_rewrite.rewrite_status(self._raw, mark)

    async def _verdict(self) -> Verdict | None:
        classifier, pod = self._context.classifier, self._pod
        if _could_follow(self._context.pods.get(*pod.key), pod):
            return await classifier.classify_with_logs(pod)
        return classifier.classify_status(pod)

    async def _outcome(
        self, verdict: Verdict, *, whole_gang: bool = False, phase: str = "Error"
    ) -> Outcome:
        # Argo calls a deleted pod's step an Error whoever deleted it, so defaultRetry covers it.
        deleted = verdict.rule == "deleted" and self._may_rerun()
        if verdict.cause != "infrastructure" and not deleted:
            return Outcome.USER
        own = status_rewrite.own_template(self._raw)
        outcome = await self._predictor.of(
            self._pod, own, self._now, verdict, started=whole_gang or self._has_run, phase=phase
        )
        return Outcome.USER if deleted and outcome != Outcome.RERUN else outcome

    def _may_rerun(self) -> bool:
        """Returns whether defaultRetry is on, and the leader has not refused this pod a rerun."""
        pod = self._pod
        undecided = not pod.condition(names.HELD) or held.released_as(pod) == causes.RELEASED
        return bool(
            self._context.policies.current.default_retry and pod.spec.node_name and undecided
        )

    def _hold(self, why: held.Reason, message: str) -> None:
        status = self._raw["status"]
        others = [each for each in status.get("conditions", ()) if each["type"] != names.HELD]
        status["conditions"] = [*others, held.condition(why, message, self._now)]
        status["phase"] = self._earlier_phase


def _of_gang(pod: Pod, cause: Cause) -> Verdict:
    """Gives a member its gang's verdict, because a loop takes the phase of its last failure."""
    # Argo may recreate a lost member under its name, and that pod is not the one that failed.
    was_stopped = pod.status.reason in ("DeadlineExceeded", names.GANG_ENDED)
    if cause.pod == pod.metadata.name and (stall.recorded(pod) or not was_stopped):
        rule, summary = cause.rule, cause.message
    else:
        rule = causes.SURVIVOR if cause.infrastructure else "gang-member-failed"
        rule = cause.rule if cause.unclear else rule
        summary = f"its gang ended with {cause.message}"
    return Verdict(
        cause="infrastructure" if cause.infrastructure else "user",
        rule=rule,
        node_at_fault=False,
        summary=summary,
        unclear=cause.unclear,
    )


def _could_follow(seen: Pod | None, pod: Pod) -> bool:
    """Returns whether a status agrees with the cached pod. Only then may its logs be read."""
    if seen is None or seen.finished or seen.metadata.uid != pod.metadata.uid:
        return False
    return (
        (seen.devices(), seen.has_claims) == (pod.devices(), pod.has_claims)
        and gangs.step_gang(seen) == gangs.step_gang(pod)
        and _exit_codes(seen).items() <= _exit_codes(pod).items()
    )


def _exit_codes(pod: Pod) -> dict[str, int]:
    ended = ((each.name, each.state.terminated) for each in pod.status.container_statuses)
    return {name: state.exit_code for name, state in ended if state}
