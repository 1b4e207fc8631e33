"""Records each failure's verdict, reports its node, and clears what would block Argo's retry."""

import json
import logging
from dataclasses import dataclass

from prometheus_client import Counter

from regang.api import names, resources
from regang.api.outcome import Outcome
from regang.argo import error_status, held, node_names, unclear_retries
from regang.kube.client import ignore_status
from regang.kube.meta import Meta, Object
from regang.kube.pods import Pod
from regang.verdict import Verdict
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure import scope
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.failure.timing import failure_time, has_just_failed
from regang_controller.controllers.failure.unclear_failures import UnclearFailures
from regang_controller.controllers.nodehealth.controller import NodeHealthReconciler
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services.retry_predictor import RetryPredictor

log = logging.getLogger(__name__)

_VERDICTS = Counter("regang_verdicts", "Failed pods, by verdict.", ["cause", "rule", "outcome"])


@dataclass
class _Failure:
    """A failure that has yet to be recorded. It keeps the pod, which may be deleted at once."""

    pod: Pod
    at: float
    scheduled: bool
    reported: bool
    gone: bool


class FailureReconciler:
    """Acts once on each failed pod that regang looks after."""

    def __init__(
        self,
        leader: LeaderContext,
        predictor: RetryPredictor,
        attribution: NodeAttribution,
        health: NodeHealthReconciler,
        unclear: UnclearFailures,
    ) -> None:
        self._leader = leader
        self._context = leader.context
        self._predictor = predictor
        self._attribution = attribution
        self._health = health
        self._unclear = unclear
        self._failures: dict[str, _Failure] = {}
        self._queue = WorkQueue("failures", self._reconcile)

    async def run(self) -> None:
        with self._context.pods.subscribe(self._on_pod):
            await self._queue.run(workers=8)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        now = self._context.clock()
        # A held pod's failure was reported when the hold began.
        was_held = old is not None and held.reason(old) is not None
        if new is None:
            if old and (was_held or old.status.phase == "Running") and scope.argo_is_waiting(old):
                self._open(old, now, reported=was_held, gone=True)
        elif has_just_failed(old, new) or (held.reason(new) and not was_held):
            at, is_recent = failure_time(old, new, now)
            if is_recent or scope.argo_is_waiting(new):
                self._open(new, at, reported=was_held)

    def _open(self, pod: Pod, at: float, *, reported: bool, gone: bool = False) -> None:
        if not scope.is_watched(self._context, pod):
            return
        uid = pod.metadata.uid
        reported = self._failures[uid].reported if uid in self._failures else reported
        failure = self._failures[uid] = _Failure(
            pod, at, self._attribution.was_scheduled(pod), reported, gone
        )
        # A strike must not queue behind other pods' logs.
        self._report(failure, self._context.classifier.classify_cached(pod))
        self._queue.add(pod.metadata.uid)

    def _report(self, failure: _Failure, verdict: Verdict | None) -> None:
        self._unclear.note(failure.pod, verdict)
        if failure.reported or verdict is None or verdict.cause != "infrastructure":
            return
        failure.reported = True
        self._context.failed_nodes.note(failure.pod)
        evidence = failure.scheduled and self._attribution.node_failure(
            failure.pod, verdict, failure.at
        )
        if evidence:
            self._health.report(failure.pod.spec.node_name, evidence)

    async def _reconcile(self, uid: str) -> None:
        failure = self._failures.get(uid)
        if failure is None:
            return
        if not (failure.gone and held.reason(failure.pod) == held.Reason.RERUN):
            await self._close_task_result(failure.pod)
        verdict = await self._context.classifier.classify_with_logs(failure.pod)
        self._report(failure, verdict)
        # What becomes of a held pod is known only once it is released or deleted.
        is_settled = failure.gone or not held.reason(failure.pod)
        if is_settled and (verdict := as_argo_saw_it(failure.pod, verdict)):
            await self._record(failure.pod, verdict)
        if self._failures[uid] is failure:
            del self._failures[uid]

    async def _close_task_result(self, pod: Pod) -> None:
        """Marks the step's WorkflowTaskResult as complete, if its executor could not.

        Argo starts no retry while the result that a dead `wait` opened is still open.
        """
        if not (scope.argo_is_waiting(pod) and self._context.policies.enforces(pod.key[0])):
            return
        statuses = error_status.original(pod).status.container_statuses
        wait = next((s.state for s in statuses if s.name in ("wait", "supervisor")), None)
        finished_well = wait and wait.terminated and wait.terminated.exit_code == 0
        successor = self._context.pods.get(*pod.key)
        if finished_well or (successor and successor.metadata.uid != pod.metadata.uid):
            return
        if node_id := pod.metadata.annotations.get(names.ARGO_NODE_ID):
            path = resources.TASK_RESULTS.path(pod.metadata.namespace, node_id)
            result = await self._leader.client.find(path, Object)
            if result and result.metadata.labels.get(names.ARGO_OUTPUTS_COMPLETED) == "false":
                closed = {"metadata": {"labels": {names.ARGO_OUTPUTS_COMPLETED: "true"}}}
                with ignore_status(404):
                    await self._leader.client.patch(path, closed)

    async def _record(self, pod: Pod, verdict: Verdict) -> None:
        stored = pod.metadata.annotations
        settled = pod.metadata.labels.get(names.ARGO_COMPLETED) == "true"
        if settled and names.VERDICT in stored:
            return
        outcome = await self._outcome(pod, verdict) if node_names.is_step(pod) else None
        annotations = {names.VERDICT: json.dumps(verdict.public()), names.OUTCOME: outcome}
        if all(stored.get(key) == value for key, value in annotations.items()):
            return
        # 422 is the uid of a pod that has since taken the name.
        with ignore_status(404, 409, 422):
            patch = {"metadata": {"uid": pod.metadata.uid, "annotations": annotations}}
            await self._leader.client.patch(resources.PODS.path(*pod.key), patch)
        _VERDICTS.labels(verdict.cause, verdict.rule, outcome or "").inc()
        log.info("%s: %s (%s): %s", "/".join(pod.key), verdict.cause, verdict.rule, verdict.summary)
        if verdict.cause == "infrastructure":
            self._emit_event(pod, verdict, outcome)

    async def _outcome(self, pod: Pod, verdict: Verdict) -> Outcome:
        if mark := error_status.error_marker(pod):
            return unclear_retries.outcome_in(mark.message) or Outcome.RESHAPED
        if held.reason(pod) == held.Reason.RERUN:
            return Outcome.RERUN
        if verdict.cause == "user":
            return unclear_retries.outcome_in(pod.status.message) or Outcome.USER
        if (refused := held.released_as(pod)) in set(Outcome):
            return Outcome(refused)
        outcome = await self._predictor.of(pod, None, self._context.clock(), verdict)
        if outcome not in (Outcome.RESHAPED, Outcome.RERUN):
            return outcome
        return Outcome.MISSED if self._context.policies.enforcing else Outcome.OBSERVED

    def _emit_event(self, pod: Pod, verdict: Verdict, outcome: Outcome | None) -> None:
        step = pod.metadata.annotations.get(names.ARGO_NODE_NAME, pod.metadata.name)
        message = f"{step}: {verdict.summary.rstrip('.')}"
        message += f"; {outcome.explanation}" if outcome else ""
        kind, about = resources.PODS, pod.metadata
        # An Event on the Workflow outlasts the pod.
        if owner := pod.owner("Workflow"):
            kind, about = resources.WORKFLOWS, Meta(owner.name, pod.metadata.namespace, owner.uid)
        self._leader.events.emit(kind, about, "InfrastructureFailure", message)


def as_argo_saw_it(pod: Pod, verdict: Verdict | None) -> Verdict | None:
    """Returns the verdict that the webhook gave Argo, where it differs from this one.

    The webhook may have known more: a log that is gone by now, or a gang's first cause.
    """
    mark = error_status.error_marker(pod)
    if mark and unclear_retries.outcome_in(mark.message):
        return Verdict(
            cause="user", rule=mark.reason, node_at_fault=False, summary=mark.message, unclear=True
        )
    if mark is None or (verdict and verdict.rule == mark.reason):
        return verdict
    return Verdict(
        cause="infrastructure", rule=mark.reason, node_at_fault=False, summary=mark.message
    )
