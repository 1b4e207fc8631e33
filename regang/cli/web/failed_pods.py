"""Lists the failures that pods tell of, grouped as the controller groups them for an Incident."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from regang.api import names
from regang.api.gang import Cause
from regang.api.stored_gang import StoredGang
from regang.cli.views import gpus, verdicts
from regang.cli.views.failures import FailureView
from regang.cli.views.verdicts import Shown
from regang.groups import causes, membership
from regang.incidents import runs, setbacks
from regang.incidents.runs import Run
from regang.kube.meta import Key, timestamp
from regang.kube.pods import Pod
from regang.verdict import failed_at
from regang.verdict.rules.endings import STOPPED_WITH_GANG

# A failure stays on show after its pods are deleted, up to this many pods.
_MAX_DELETED = 10_000


class _Failed(NamedTuple):
    """A failed pod, with its verdict and the time of its failure."""

    pod: Pod
    verdict: Shown
    at: float


class Seen(NamedTuple):
    """A failure that was put together from pods."""

    view: FailureView
    first: Pod
    """The pod that failed first."""


class FailedPods:
    """Remembers the pods that it has seen fail, by the step or gang."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._failed: dict[Key, dict[str, _Failed]] = defaultdict(dict)
        self._at_work: dict[Key, dict[str, Pod]] = defaultdict(dict)
        self._seen: dict[Key, list[Seen]] = {}
        self._deleted: deque[tuple[Key, str]] = deque()
        self._gangs: dict[str, StoredGang] = {}
        self._with_failures: dict[str, Key] = {}

    def on_pod(self, old: Pod | None, new: Pod | None) -> bool:
        """Returns whether a failure has come or changed."""
        pod = new or old or Pod()
        has_failed = pod.status.phase == "Failed"
        # Argo's agent is no step. It ends as Failed whenever its workflow ends.
        is_agent = pod.metadata.labels.get(names.ARGO_COMPONENT) == "agent"
        if is_agent or not (has_failed or membership.gang_key(pod)):
            return False
        step, uid = (pod.metadata.namespace, runs.step_key(pod)), pod.metadata.uid
        if new and not has_failed:
            self._at_work[step][uid] = new
            return False
        _discard(self._at_work, step, uid)
        if new:
            return self._on_failed(step, new)
        if uid in self._failed.get(step, ()):
            self._deleted.append((step, uid))
        return len(self._deleted) > _MAX_DELETED and self._forget(*self._deleted.popleft())

    def on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        uid = (new or old or StoredGang()).metadata.uid
        step = self._with_failures.get(uid)
        if new:
            self._gangs[uid] = new
        elif step is None:
            self._gangs.pop(uid, None)
        if step:
            self._seen.pop(step, None)

    def seen(self) -> Iterator[Seen]:
        for step in self._failed:
            if step not in self._seen:
                found = setbacks.find(self._runs(step))
                described = (_describe(each, self._failed[step]) for each in found)
                self._seen[step] = [each for each in described if each]
            yield from self._seen[step]

    def _on_failed(self, step: Key, pod: Pod) -> bool:
        known, now = self._failed.get(step, {}).get(pod.metadata.uid), self._clock()
        # A pod that had already failed keeps its verdict when it is deleted.
        kept = known.verdict if known and pod.metadata.deletion_timestamp else None
        verdict = verdicts.recorded(pod) or kept or verdicts.judged(pod, now)
        if verdict is None:
            return False
        at = known.at if known else min(failed_at(pod) or now, now)
        self._failed[step][pod.metadata.uid] = _Failed(pod, verdict, at)
        if owner := pod.owner("Gang"):
            self._with_failures[owner.uid] = step
        self._seen.pop(step, None)
        return True

    def _runs(self, step: Key) -> Iterator[Run]:
        yield from map(self._run, self._at_work.get(step, {}).values())
        # An Incident needs a node, but a pod that never got one has failed too.
        for each in self._failed[step].values():
            yield dataclasses.replace(self._run(each.pod), failed=each.at)

    def _run(self, pod: Pod) -> Run:
        gang = self._gangs.get(owner.uid) if (owner := pod.owner("Gang")) else None
        return runs.read(pod, gone_at=None, gang=gang, status=gang.read_status() if gang else None)

    def _forget(self, step: Key, uid: str) -> bool:
        owner = self._failed[step][uid].pod.owner("Gang")
        _discard(self._failed, step, uid)
        self._seen.pop(step, None)
        left = (each.pod.owner("Gang") for each in self._failed.get(step, {}).values())
        if owner and owner not in left:
            self._gangs.pop(owner.uid, None)
            self._with_failures.pop(owner.uid, None)
        return True


def _discard[T](by_step: dict[Key, dict[str, T]], step: Key, uid: str) -> None:
    if by_step.get(step, {}).pop(uid, None) and not by_step[step]:
        del by_step[step]


def _describe(setback: setbacks.Setback, failed: dict[str, _Failed]) -> Seen | None:
    """Returns None for members that were only stopped, as they are when their gang succeeds."""
    own = [failed[run.uid] for run in setback.failed]
    cause = _first_cause(setback, own) if setback.failed[0].gang else _as_cause(own[0])
    if cause is None:
        return None
    named = next((run for run in setback.stopped if run.pod.metadata.name == cause.pod), None)
    run = named or setback.failed[0]
    blamed = "infrastructure" if cause.infrastructure else "user"
    view = FailureView(
        id=run.uid,
        at=timestamp(cause.at),
        namespace=run.pod.metadata.namespace,
        workflow=run.pod.metadata.labels.get(names.ARGO_WORKFLOW, ""),
        step=run.step,
        attempt=sum(run.attempts),
        gang=run.gang.name if run.gang else "",
        pod=cause.pod,
        members=setback.members,
        gpus=setback.gpus(gpus.of_pod),
        node=named.pod.spec.node_name if named else "",
        cause=verdicts.blame(blamed, cause.unclear),
        rule=cause.rule,
        summary=cause.message,
    )
    return Seen(view, run.pod)


def _first_cause(setback: setbacks.Setback, failed: list[_Failed]) -> Cause | None:
    """Returns the controller's decision. Until there is one, it picks by the same rules."""
    pods, status = [each.pod for each in failed], setback.failed[0].status
    of_gang = status.cause if status and setback.whole else None
    stored = of_gang or next(filter(None, map(causes.decided, pods)), None)
    own = (causes.MemberFailure(_as_cause(each)) for each in failed if not _was_stopped(each))
    return stored or causes.first(own, causes.provisional(pods))


def _was_stopped(failed: _Failed) -> bool:
    return failed.verdict.rule == STOPPED_WITH_GANG or causes.is_stopped(failed.pod)


def _as_cause(failed: _Failed) -> Cause:
    verdict = failed.verdict
    return Cause.model_construct(
        pod=failed.pod.metadata.name,
        at=int(failed.at),
        infrastructure=verdict.cause == "infrastructure",
        rule=verdict.rule,
        message=verdict.summary,
        unclear=verdict.unclear,
    )
