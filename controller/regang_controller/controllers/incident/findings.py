"""Describes a setback as an Incident, unless it was the workload's own."""

from enum import Enum, auto
from typing import Literal, NamedTuple

import msgspec

from regang.api import names
from regang.api.gang import Cause, Phase
from regang.api.incident import MAX_COUNT, MAX_NAME, MAX_TEXT, Failure, Host, IncidentSpec, Recovery
from regang.api.outcome import Outcome
from regang.argo import error_status, held, node_names, unclear_retries
from regang.groups import causes, rendezvous
from regang.groups.step_members import is_withdrawn
from regang.incidents.recovery import moment
from regang.incidents.runs import Run, epoch_or_zero
from regang.incidents.setbacks import Setback
from regang.kube import gpus
from regang.kube.meta import Owner
from regang.kube.pods import Pod
from regang.verdict import Evidence, Verdict, classify, never_started
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.failure.controller import as_argo_saw_it
from regang_controller.controllers.incident.deleted import RecentlyDeleted
from regang_controller.controllers.members.first_cause import FirstCause
from regang_controller.runtime.events import warnings_about

# The logs of older failures are not read, or a first installation would fetch thousands.
_RECENT = 900


class Undecided(Enum):
    """Says that a failure's cause is not known yet, or may still change."""

    YET = auto()


class _StoredVerdict(msgspec.Struct):
    """The annotation `regang.io/verdict`."""

    cause: str
    rule: str
    summary: str = ""
    unclear: bool = False


class Work(NamedTuple):
    """The step or gang that a setback befell."""

    step_key: str
    workflow: Owner | None
    runs: list[Run]


class Findings:
    """Takes each cause from where it was decided, and works out only those that nobody did."""

    def __init__(
        self, leader: LeaderContext, attribution: NodeAttribution, deleted: RecentlyDeleted
    ) -> None:
        self._context = leader.context
        self._client = leader.client
        self._attribution = attribution
        self._deleted = deleted
        self._first_cause = FirstCause(leader.context)

    async def of(self, setback: Setback, work: Work) -> IncidentSpec | Undecided | None:
        """Returns the Incident of a setback, or None if it needs none."""
        first = setback.failed[0]
        cause = await (self._of_gang(setback) if first.gang else self._of_pod(first))
        if isinstance(cause, Undecided):
            return cause
        if cause is None or not (cause.infrastructure or cause.unclear):
            return None
        run = _named(cause, setback, work.runs)
        node = self._deleted.node_of(run.pod, run.created) if run else None
        silence = causes.of_silence(run.pod, node) if run else None
        if run and run.ended and silence and silence.cause.at > run.ended:
            silence = None
        # A node is found to be gone minutes after it went. A tenant can write any time in a cause.
        at = min(cause.at, silence.cause.at if silence else cause.at, self._context.clock())
        at = max(at, min(each.created for each in setback.stopped))
        name = run.pod.spec.node_name if run else ""
        return IncidentSpec(
            cause="infrastructure" if cause.infrastructure else "unclear",
            rule=cause.rule[:MAX_NAME],
            summary=cause.message[:MAX_TEXT],
            node=Host(name, node.spec.provider_id[:MAX_TEXT], node.gpu_product)
            if node
            else Host(name),
            evidence=self._evidence(run, work, cause, is_silent=bool(silence)) if run else "none",
            failures=(self._failure(setback, work, cause, run, at),),
        )

    def _failure(
        self, setback: Setback, work: Work, cause: Cause, run: Run | None, at: float
    ) -> Failure:
        stopped, known = setback.stopped, run or setback.failed[0]
        starts = [each.started for each in stopped if each.started is not None]
        needed = min(known.size or len(stopped), setback.members)
        has_run = len(starts) >= needed - setback.unseen > 0 and min(starts) <= at
        is_spare = not setback.whole and not _is_replaced(known)
        return Failure(
            id=run.uid if run else rendezvous.digest(work.step_key, cause.pod, str(cause.at)),
            step_key=work.step_key,
            workflow=work.workflow.name if work.workflow else "",
            workflow_uid=work.workflow.uid if work.workflow else "",
            step=known.step[:MAX_TEXT],
            attempt=min(sum(known.attempts), MAX_COUNT),
            gang=known.gang.name[:MAX_NAME] if known.gang else "",
            pod=cause.pod[:MAX_NAME],
            members=min(setback.members, MAX_COUNT),
            gpus=min(setback.gpus(lambda pod: gpus.of_pod(pod, self._context.dra)), MAX_COUNT),
            started_at=moment(min(at, sorted(starts)[:needed][-1])) if has_run else None,
            failed_at=moment(at),
            idle_until=moment(at) if is_spare else None,
            recovery=Recovery.NOT_RETRIED if is_spare else Recovery.WAITING,
            outcome=outcome_of(known),
            observed=self._context.policies.current.mode == "Observe",
        )

    async def _of_pod(self, run: Run) -> Cause | Undecided | None:
        """Returns why a pod failed, by the verdict that it got."""
        pod, classifier = run.pod, self._context.classifier
        verdict: Verdict | _StoredVerdict | None
        if _never_ran(run):
            verdict = await self._wedged(run)
        else:
            stored = _stored_verdict(pod)
            is_recent = (run.ended or 0) > self._context.clock() - _RECENT
            if is_recent and not stored:
                await classifier.classify_with_logs(pod)
            verdict = as_argo_saw_it(pod, classifier.classify_cached(pod))
            if stored and classifier.unread(pod) and not error_status.error_marker(pod):
                verdict = stored
        if verdict is None:
            return None if run.ended else Undecided.YET
        at = epoch_or_zero(pod.status.start_time) if _never_ran(run) else run.failed
        return Cause(
            pod=pod.metadata.name,
            at=int(at or 0),
            infrastructure=verdict.cause == "infrastructure",
            rule=verdict.rule[:MAX_NAME],
            message=verdict.summary,
            unclear=verdict.unclear,
        )

    async def _wedged(self, run: Run) -> Verdict | None:
        """Returns the verdict on a pod that was deleted before it ran, if its node wedged it."""
        pod, grace = run.pod, self._context.settings.wedged_after
        if not pod.status.start_time or run.failed is None:
            return None
        if run.failed < epoch_or_zero(pod.status.start_time) + grace:
            return None
        waiting = msgspec.structs.replace(pod.metadata, deletion_timestamp=None)
        return classify(
            msgspec.structs.replace(pod, metadata=waiting),
            now=run.failed,
            rules=self._context.policies.current.rules,
            events=await warnings_about(self._client, pod.metadata),
            grace=grace,
        )

    async def _of_gang(self, setback: Setback) -> Cause | Undecided | None:
        """Returns the failure that came first."""
        status, runs = setback.failed[0].status, setback.failed + setback.others
        if all(map(_never_ran, setback.failed)) and not (status and status.cause):
            return await self._of_pod(setback.failed[0])
        if status and setback.whole:
            if status.outcome == Phase.SUCCEEDED:
                return None
            # No later report can outrank a silent node, and its member may never end.
            is_silent = status.cause and status.cause.rule == causes.UNREACHABLE
            if not (status.phase.final or is_silent):
                return Undecided.YET
            if status.cause:
                return status.cause
        if decided := next(filter(None, (causes.decided(run.pod) for run in runs)), None):
            return decided
        present = [run.pod for run in runs if not run.deleted]
        if any(map(_awaits_decision, present)):
            return Undecided.YET
        return await self._work_out(setback, present)

    async def _work_out(self, setback: Setback, present: list[Pod]) -> Cause | Undecided | None:
        """Finds the first cause of a gang that regang did not end."""
        gone = [run.pod for run in setback.failed if run.deleted and not _never_ran(run)]
        provisional = causes.provisional(run.pod for run in setback.stopped)
        lost = self._first_cause.of_vanished(gone)
        if (setback.failed[-1].ended or 0) > self._context.clock() - _RECENT:
            cause, final = await self._first_cause.decide(present, provisional, lost)
        else:
            cause, final = self._first_cause.guess(present, lost), True
        if cause is None or cause.infrastructure:
            return cause
        if not final:
            return Undecided.YET
        # A member that is no longer known may have had a bug, of which the others only died.
        return None if setback.unseen else cause

    def _evidence(
        self, run: Run, work: Work, cause: Cause, *, is_silent: bool
    ) -> Literal["platform", "tenant", "none"]:
        """Says how far the node is to blame. It trusts nothing that a tenant can write."""
        if is_silent:
            return "platform"
        pod, namespace = causes.before_our_stop(run.pod), run.pod.metadata.namespace
        deleted = {
            each.pod.metadata.uid: each for each in self._deleted.pods((namespace, work.step_key))
        }
        known = deleted.get(run.uid)
        scheduled = known.scheduled if known else self._attribution.was_scheduled(pod)
        verdict = self._context.classifier.classify_cached(pod)
        if not (scheduled and verdict and verdict.rule == cause.rule):
            return "none"
        if self._attribution.node_failure(pod, verdict, cause.at) is None:
            return "none"
        return "platform" if verdict.evidence == Evidence.PLATFORM else "tenant"


def outcome_of(run: Run) -> str:
    """Returns what regang did about a failed pod, or "" while that is not known."""
    if run.status:
        cause = run.status.cause
        unclear = unclear_retries.outcome_in(cause.message) if cause else None
        return Outcome.RERUN if run.status.rerun else unclear or ""
    if run.deleted and held.reason(run.pod) == held.Reason.RERUN:
        return Outcome.RERUN
    if mark := error_status.error_marker(run.pod):
        return unclear_retries.outcome_in(mark.message) or Outcome.RESHAPED
    stored = run.pod.metadata.annotations.get(names.OUTCOME, "")
    return stored if stored in Outcome else ""


def _named(cause: Cause, setback: Setback, runs: list[Run]) -> Run | None:
    """Returns the pod that a cause names. It may have been replaced before its peers failed."""
    earlier = (run for run in runs if run.created <= cause.at)
    candidates = (*setback.failed, *sorted(earlier, key=lambda run: -run.created), *setback.others)
    named = [run for run in candidates if run.pod.metadata.name == cause.pod]
    return next((run for run in named if run.created <= cause.at), named[0] if named else None)


def _never_ran(run: Run) -> bool:
    """Returns whether the pod was deleted while it waited to start, which is no failure itself."""
    return not held.has_ended(run.pod) and run.deleted and never_started(run.pod)


def _is_replaced(run: Run) -> bool:
    """Returns whether a member that its gang outlives may be run again by itself."""
    if is_withdrawn(run.pod) or _never_ran(run):
        return True
    if run.pod.owner("Gang"):
        return False
    return not run.step or node_names.split_attempt(run.step)[1] is not None


def _awaits_decision(pod: Pod) -> bool:
    return held.reason(pod) == held.Reason.GANG or (causes.is_stopped(pod) and not pod.finished)


def _stored_verdict(pod: Pod) -> _StoredVerdict | None:
    try:
        stored = pod.metadata.annotations.get(names.VERDICT, "")
        return msgspec.json.decode(stored, type=_StoredVerdict) if stored else None
    except msgspec.DecodeError:
        return None
