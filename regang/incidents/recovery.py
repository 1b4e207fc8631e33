"""Follows the work that failed until it has run again and ended, or is given up. Pure."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from regang.api.gang import Phase
from regang.api.incident import Failure, Recovery
from regang.argo import node_names
from regang.argo.workflow import ENDED_BADLY
from regang.groups.membership import GangKey
from regang.incidents.runs import Run, epoch_or_zero
from regang.incidents.steps import Steps

OPEN = (Recovery.WAITING, Recovery.RESTARTED)
# The longest that a Job waits before it replaces a failed pod.
_JOB_BACKOFF = 360
_AFTER_GANG = {
    Phase.SUCCEEDED: Recovery.SUCCEEDED,
    Phase.FAILED: Recovery.FAILED_AGAIN,
    Phase.ERROR: Recovery.FAILED_AGAIN,
}


def moment(seconds: float) -> datetime:
    """Converts a time to the whole seconds that an Incident stores."""
    return datetime.fromtimestamp(int(seconds), UTC)


def merged(stored: Failure, new: Failure) -> Failure:
    """Combines two records of one failure, so that a late or repeated write takes nothing back."""
    ahead = new if _stage(new) > _stage(stored) else stored
    wider = new if new.members > stored.members else stored
    return replace(
        wider,
        recovery=ahead.recovery,
        restarted_at=ahead.restarted_at,
        idle_until=ahead.idle_until,
        stopped_at=wider.stopped_at or new.stopped_at,
        outcome=stored.outcome or new.outcome,
    )


def _stage(failure: Failure) -> tuple[bool, bool, bool]:
    recovery = failure.recovery
    return recovery not in OPEN, recovery != Recovery.WAITING, failure.idle_until is not None


class Aftermath:
    """What the pods and the other failures of a step show of the time after one failure."""

    def __init__(self, failure: Failure, runs: Sequence[Run], others: Collection[Failure]) -> None:
        self._failure = failure
        self._at = failure.failed_at.timestamp()
        self._attempts = node_names.attempts(failure.step)
        size = max((run.size or 0 for run in runs), default=0)
        self._needed = min(size, failure.members) or failure.members
        if failure.members < size:
            # The gang went on, so only the lost member's replacement counts.
            member = node_names.position(failure.step)
            runs = [run for run in runs if node_names.position(run.step) == member]
            others = [each for each in others if node_names.position(each.step) == member]
        self._runs = runs
        self._retries = {run for run in runs if self._is_retry(run)}
        self._first_retry = min((run.created for run in self._retries), default=self._at)
        since = (each for each in others if each.failed_at >= failure.failed_at)
        order = _order(failure)
        later = (each.failed_at for each in since if _order(each) > order)
        self._next_failure = min(later, default=None)

    def from_pods(self) -> Failure:
        """Returns the failure with all that the pods show."""
        failure = self._failure
        changes: dict[str, object] = {"stopped_at": failure.stopped_at or self._stopped_at()}
        if failure.recovery in OPEN:
            ends = [failure.idle_until, self._next_failure]
            if restart := self._restart():
                at, gang = restart
                ends.append(failure.restarted_at or moment(at))
                changes |= {"restarted_at": ends[-1], "recovery": self._result(at, gang)}
            changes["idle_until"] = min(filter(None, ends), default=None)
        return replace(failure, **changes)

    def needs_more_than_pods(self, failure: Failure) -> bool:
        """Returns whether the work could end with no change to any pod that is known."""
        if failure.recovery == Recovery.RESTARTED:
            return not _any_live(self._retries)
        return failure.recovery == Recovery.WAITING

    def from_workflow(self, failure: Failure, steps: Steps | None) -> Failure:
        """Adds what the Workflow shows. None means that it is gone."""
        last = steps.last_attempt(failure.step) if steps else None
        is_later = last is not None and node_names.attempts(last.name) > self._attempts
        if last and last.phase == "Succeeded" and not self._retries:
            # The retry's pods came and went unseen.
            began = moment(max(self._at, epoch_or_zero(last.started_at)))
            restarted_at = failure.restarted_at or (began if is_later else None)
            idle_until = failure.idle_until or began
            done = Recovery.SUCCEEDED
            return replace(failure, recovery=done, restarted_at=restarted_at, idle_until=idle_until)
        if failure.recovery == Recovery.RESTARTED:
            has_failed = last and last.phase in ENDED_BADLY
            return replace(failure, recovery=Recovery.FAILED_AGAIN) if has_failed else failure
        goes_on = steps and not steps.completed
        if steps and goes_on and (_any_live(self._runs) or steps.may_retry(failure.step)):
            return failure
        return self._given_up(failure, was_retried=is_later)

    def without_workflow(self, failure: Failure, now: float) -> Failure:
        """Gives up on work whose owner has let it rest, for pods that belong to no Workflow."""
        has_gang = any(run.status for run in self._runs)
        is_due = has_gang or now > self._at + _JOB_BACKOFF
        waits = _any_live(self._runs if failure.gang else self._retries)
        if failure.recovery == Recovery.WAITING and is_due and not waits:
            return self._given_up(failure, was_retried=False)
        return failure

    def _given_up(self, failure: Failure, *, was_retried: bool) -> Failure:
        ends = [self._at, *(run.ended or 0 for run in self._retries)]
        ends.append(failure.stopped_at.timestamp() if failure.stopped_at else 0)
        was_retried = was_retried or self._next_failure is not None
        return replace(
            failure,
            recovery=Recovery.FAILED_AGAIN if was_retried else Recovery.NOT_RETRIED,
            idle_until=failure.idle_until or moment(max(ends)),
        )

    def _is_retry(self, run: Run) -> bool:
        if run.uid == self._failure.id:
            return False
        if run.attempts > self._attempts or run.created > self._at:
            return True
        # Under defaultRetry a pod takes the name of the last one, perhaps in the same second.
        has_name = run.pod.metadata.name == self._failure.pod
        return has_name and (run.ended is None or run.ended > self._at or run.failed is None)

    def _stopped_at(self) -> datetime | None:
        own = [run for run in self._runs if run not in self._retries]
        if self._failure.members == 1:
            own = [run for run in own if run.uid == self._failure.id]
        if not own or _any_live(own):
            return None
        return moment(max(self._at, *(run.ended or 0 for run in own)))

    def _restart(self) -> tuple[float, list[Run]] | None:
        """Returns when enough pods first ran at once, a retry among them, and their gang's pods."""
        gangs: dict[GangKey | None, list[Run]] = defaultdict(list)
        for run in self._runs:
            if run.uid != self._failure.id and (run.gang or run in self._retries):
                gangs[run.gang].append(run)
        found = ((at, runs) for runs in gangs.values() if (at := self._complete_at(runs)))
        return min(found, key=lambda each: each[0], default=None)

    def _complete_at(self, runs: Sequence[Run]) -> float | None:
        # A pod of the failed attempt that was lost is no help, however late its end was reported.
        usable = [run for run in runs if run.started and self._could_resume(run)]
        starts = [(run.started or 0, 1, run in self._retries) for run in usable]
        ends = [(max(run.failed, run.started or 0), -1, False) for run in usable if run.failed]
        running = 0
        for at, change, is_retry in sorted(starts + ends, key=lambda e: (e[0], -e[1], e[2])):
            running += change
            if is_retry and running >= self._needed:
                return max(at, self._at)
        return None

    def _could_resume(self, run: Run) -> bool:
        return run in self._retries or run.failed is None or run.failed > self._first_retry

    def _result(self, at: float, gang: Sequence[Run]) -> Recovery:
        if status := gang[0].status:
            return _AFTER_GANG.get(status.phase, Recovery.RESTARTED)
        current = [r for r in gang if r.created <= at and self._could_resume(r)]
        current = [run for run in current if run.failed is None or run.failed >= at]
        if sum(run.failed is None for run in current) < self._needed:
            return Recovery.FAILED_AGAIN
        return Recovery.RESTARTED if _any_live(current) else Recovery.SUCCEEDED


def _any_live(runs: Collection[Run]) -> bool:
    return any(run.ended is None for run in runs)


def _order(failure: Failure) -> tuple[datetime, tuple[int, ...], int]:
    return failure.failed_at, node_names.attempts(failure.step), failure.attempt
