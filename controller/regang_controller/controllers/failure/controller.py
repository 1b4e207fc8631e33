"""Records each failure's verdict, reports its node, and clears what would block Argo's retry."""

import json
import logging
from dataclasses import dataclass

from prometheus_client import Counter

from regang.api import names, resources
from regang.api.outcome import Outcome
from regang.argo import error_status, held, node_names
from regang.kube.client import ignore_status
from regang.kube.meta import Meta, Object
from regang.kube.pods import Pod
from regang.verdict import Verdict, failed_at
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure import scope
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.nodehealth.controller import NodeHealthReconciler
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services.retry_predictor import RetryPredictor

log = logging.getLogger(__name__)

_VERDICTS = Counter("regang_verdicts", "Failed pods, by verdict.", ["cause", "rule", "outcome"])

# A new leader looks again at failures this recent, in case the last one died before it could.
_REVISIT = 600


@dataclass
class _Case:
    """Outlives its pod, which a drain or podGC may delete at once."""

    pod: Pod
    at: float
    scheduled: bool
    reported: bool
    gone: bool


class FailureReconciler:
    def __init__(
        self,
        leader: LeaderContext,
        predictor: RetryPredictor,
        attribution: NodeAttribution,
        health: NodeHealthReconciler,
    ) -> None:
        self._leader = leader
        self._context = leader.context
        self._predictor = predictor
        self._attribution = attribution
        self._health = health
        self._cases: dict[str, _Case] = {}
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
        elif (new.status.phase == "Failed" and not (old and old.finished)) or (
            held.reason(new) and not was_held
        ):
            # A failure that we saw happen is timed by our clock, not by its kubelet's.
            at = now if old else min(failed_at(new) or now, now)
            if now - at < _REVISIT or scope.argo_is_waiting(new):
                self._open(new, at, reported=was_held)

    def _open(self, pod: Pod, at: float, *, reported: bool, gone: bool = False) -> None:
        if not scope.is_watched(self._context, pod):
            return
        uid = pod.metadata.uid
        reported = self._cases[uid].reported if uid in self._cases else reported
        case = self._cases[uid] = _Case(
            pod, at, self._attribution.was_scheduled(pod), reported, gone
        )
        # A strike must not queue behind other pods' logs.
        self._report(case, self._context.classifier.classify_cached(pod))
        self._queue.add(pod.metadata.uid)

    def _report(self, case: _Case, verdict: Verdict | None) -> None:
        if case.reported or verdict is None or verdict.cause != "infrastructure":
            return
        case.reported = True
        self._context.failed_nodes.note(case.pod)
        failure = case.scheduled and self._attribution.node_failure(case.pod, verdict, case.at)
        if failure:
            self._health.report(case.pod.spec.node_name, failure)

    async def _reconcile(self, uid: str) -> None:
        case = self._cases.get(uid)
        if case is None:
            return
        if not (case.gone and held.reason(case.pod) == held.Reason.RERUN):
            await self._close_task_result(case.pod)
        verdict = await self._context.classifier.classify_with_logs(case.pod)
        self._report(case, verdict)
        # What becomes of a held pod is known only once it is released or deleted.
        is_settled = case.gone or not held.reason(case.pod)
        if is_settled and (verdict := _as_argo_saw_it(case.pod, verdict)):
            await self._record(case.pod, verdict)
        if self._cases[uid] is case:
            del self._cases[uid]

    async def _close_task_result(self, pod: Pod) -> None:
        """Argo starts no retry while the result that a dead `wait` opened is still open."""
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
            self._tell(pod, verdict, outcome)

    async def _outcome(self, pod: Pod, verdict: Verdict) -> Outcome:
        if error_status.error_marker(pod):
            return Outcome.RESHAPED
        if held.reason(pod) == held.Reason.RERUN:
            return Outcome.RERUN
        if verdict.cause == "user":
            return Outcome.USER
        if (refused := held.released_as(pod)) in set(Outcome):
            return Outcome(refused)
        outcome = await self._predictor.of(pod, None, self._context.clock(), verdict)
        if outcome not in (Outcome.RESHAPED, Outcome.RERUN):
            return outcome
        return Outcome.MISSED if self._context.policies.enforcing else Outcome.OBSERVED

    def _tell(self, pod: Pod, verdict: Verdict, outcome: Outcome | None) -> None:
        step = pod.metadata.annotations.get(names.ARGO_NODE_NAME, pod.metadata.name)
        message = f"{step}: {verdict.summary.rstrip('.')}"
        message += f"; {outcome.explanation}" if outcome else ""
        kind, about = resources.PODS, pod.metadata
        # An Event on the Workflow outlasts the pod.
        if owner := pod.owner("Workflow"):
            kind, about = resources.WORKFLOWS, Meta(owner.name, pod.metadata.namespace, owner.uid)
        self._leader.events.emit(kind, about, "InfrastructureFailure", message)


def _as_argo_saw_it(pod: Pod, verdict: Verdict | None) -> Verdict | None:
    """The webhook may have known more: a log that is gone by now, or a gang's first cause."""
    mark = error_status.error_marker(pod)
    if mark is None or (verdict and verdict.rule == mark.reason):
        return verdict
    return Verdict(
        cause="infrastructure", rule=mark.reason, node_at_fault=False, summary=mark.message
    )
