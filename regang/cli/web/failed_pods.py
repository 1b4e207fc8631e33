"""Turns failed pods into the dashboard's failures: one for a lone pod, and one for a whole gang."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from regang.api import names
from regang.api.gang import Cause
from regang.api.stored_gang import StoredGang
from regang.argo import node_names
from regang.cli.views import gpus, verdicts
from regang.cli.views.failures import FailureView
from regang.cli.views.verdicts import Shown
from regang.groups import causes, membership
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang.verdict import failed_at
from regang.verdict.rules.endings import STOPPED_WITH_GANG

# A failure stays on show after its pods are deleted, up to this many pods.
_MAX_DELETED = 10_000


class _Failed(NamedTuple):
    pod: Pod
    verdict: Shown
    at: float


class Seen(NamedTuple):
    """A failure that was put together from pods."""

    view: FailureView
    created_at: str
    """When its first pod was created."""
    names: frozenset[str]
    """Its pods and its step, by any of which an Incident may know it."""


class FailedPods:
    """Remembers the pods that it has seen fail."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._groups: dict[Hashable, dict[str, _Failed]] = defaultdict(dict)
        self._seen: dict[Hashable, list[Seen]] = {}
        self._deleted: deque[tuple[Hashable, str]] = deque()
        self._gangs: dict[str, StoredGang] = {}

    def on_pod(self, old: Pod | None, new: Pod | None) -> bool:
        """Returns whether a failure has come or changed."""
        if old and not new and old.metadata.uid in self._groups.get(key := _group_of(old), ()):
            self._deleted.append((key, old.metadata.uid))
            return len(self._deleted) > _MAX_DELETED and self._forget(*self._deleted.popleft())
        if not new or new.status.phase != "Failed":
            return False
        # Argo's agent is no step. It ends as Failed whenever its workflow ends.
        if new.metadata.labels.get(names.ARGO_COMPONENT) == "agent":
            return False
        key, now = _group_of(new), self._clock()
        known = self._groups.get(key, {}).get(new.metadata.uid)
        # A pod that had already failed keeps its verdict when it is deleted.
        kept = known.verdict if known and new.metadata.deletion_timestamp else None
        verdict = verdicts.recorded(new) or kept or verdicts.judged(new, now)
        if verdict is None:
            return False
        at = known.at if known else min(failed_at(new) or now, now)
        self._groups[key][new.metadata.uid] = _Failed(new, verdict, at)
        self._seen.pop(key, None)
        return True

    def on_gang(self, old: StoredGang | None, new: StoredGang | None) -> bool:
        uid = (new or old or StoredGang()).metadata.uid
        if new:
            self._gangs[uid] = new
        elif uid not in self._groups:
            self._gangs.pop(uid, None)
        return self._seen.pop(uid, None) is not None or uid in self._groups

    def seen(self) -> Iterator[Seen]:
        for key, group in self._groups.items():
            if key not in self._seen:
                gang = self._gangs.get(key) if isinstance(key, str) else None
                found = (_describe(each, gang) for each in _attempts(list(group.values())))
                self._seen[key] = [each for each in found if each]
            yield from self._seen[key]

    def _forget(self, key: Hashable, uid: str) -> bool:
        del self._groups[key][uid]
        self._seen.pop(key, None)
        if not self._groups[key]:
            del self._groups[key]
            if isinstance(key, str):
                self._gangs.pop(key, None)
        return True


def _group_of(pod: Pod) -> Hashable:
    return owner.uid if (owner := pod.owner("Gang")) else membership.scheduling_key(pod)


def _attempts(failed: Sequence[_Failed]) -> list[list[_Failed]]:
    """Splits the pods of one name's gang, which `argo retry` or a Job may have run again."""
    runs: list[list[_Failed]] = []
    ended = ""
    for each in sorted(failed, key=_created_at):
        if not runs or (_created_at(each) > ended and not _was_stopped(each)):
            runs.append([])
        runs[-1].append(each)
        ended = max(ended, timestamp(each.at))
    return runs


def _created_at(failed: _Failed) -> str:
    return failed.pod.metadata.creation_timestamp or ""


def _was_stopped(failed: _Failed) -> bool:
    return failed.verdict.rule == STOPPED_WITH_GANG or causes.is_stopped(failed.pod)


def _describe(failed: Sequence[_Failed], gang: StoredGang | None) -> Seen | None:
    """Returns None for members that were only stopped, as they are when their gang succeeds."""
    pod = failed[0].pod
    key = membership.gang_key(pod)
    cause = _first_cause(failed, gang) if key else _as_cause(failed[0])
    if cause is None:
        return None
    by_name = {each.pod.metadata.name: each.pod for each in failed}
    step_id = node_names.StepId.of(gang) if gang else None
    own_step = key.attempt if key else pod.metadata.annotations.get(names.ARGO_NODE_NAME, "")
    step = step_id.node_name if step_id else own_step
    blamed = "infrastructure" if cause.infrastructure else "user"
    view = FailureView(
        id=pod.metadata.uid,
        at=timestamp(cause.at),
        namespace=pod.metadata.namespace,
        workflow=pod.metadata.labels.get(names.ARGO_WORKFLOW, ""),
        step=step,
        attempt=sum(node_names.attempts(step)),
        gang=membership.display_name(pod) if key else "",
        pod=cause.pod,
        members=len(by_name.keys() | {cause.pod} - {""}),
        gpus=sum(map(gpus.of_pod, by_name.values())),
        node=by_name[cause.pod].spec.node_name if cause.pod in by_name else "",
        cause="unclear" if cause.unclear else blamed,
        rule=cause.rule,
        summary=cause.message,
    )
    return Seen(view, _created_at(failed[0]), frozenset({*by_name, cause.pod, step} - {""}))


def _first_cause(failed: Sequence[_Failed], gang: StoredGang | None) -> Cause | None:
    """Returns the controller's decision. Until there is one, it picks by the same rules."""
    pods = [each.pod for each in failed]
    stored = (
        gang.read_status().cause if gang else next(filter(None, map(causes.decided, pods)), None)
    )
    own = (causes.MemberFailure(_as_cause(each)) for each in failed if not _was_stopped(each))
    return stored or causes.first(own, causes.provisional(pods))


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
