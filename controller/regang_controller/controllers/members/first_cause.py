"""Finds the cause of a gang's end from its members, their logs and their nodes.

Both forms of gang call this, on the leader. The decision is final once every member has been heard
from, so neither the order of the reports nor the size of the gang changes it.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from cachetools import TTLCache

from regang.api.gang import Cause
from regang.argo import held
from regang.groups import causes
from regang.groups.causes import MemberFailure
from regang.groups.members import member_state
from regang.kube.pods import Pod
from regang_controller.context import Context
from regang_controller.services import stopping

# How often to look again while a decision is open. A node that dies changes none of its pods.
RECHECK = 1.0
_FIRST_LOGS = 32
_LOG_DEADLINE = 10.0


class Decision(NamedTuple):
    """The first cause as far as it is known."""

    cause: Cause | None
    final: bool


class _Member(NamedTuple):
    """What one version of a member's pod shows."""

    resource_version: str
    failure: MemberFailure | None
    needs_log: bool


class FirstCause:
    """Finds a gang's first failure, and reads only the logs that could change the answer."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._members: TTLCache[str, _Member] = TTLCache(50_000, 900)

    def guess(self, members: Collection[Pod], others: Iterable[MemberFailure] = ()) -> Cause | None:
        """Returns the first cause without reading a log, so that survivors can stop at once."""
        return causes.first([*self._failures(members, None), *others], None)

    async def decide(
        self,
        members: Collection[Pod],
        provisional: Cause | None,
        others: Collection[MemberFailure] = (),
        *,
        since: float = 0,
    ) -> Decision:
        """Revises the provisional cause. `others` are the failures that no member's pod shows.

        Failures before `since` are left out: a gang with spare members has outlived them.
        """

        def first(pods: Collection[Pod]) -> Cause | None:
            found = [*self._failures(pods, provisional), *others]
            recent = (f for f in found if f.cause.at >= since or f.cause.rule == causes.UNREACHABLE)
            return causes.first(recent, provisional)

        # The members are as they were at this time, however long their logs take to read.
        now = self._context.clock()
        cause, batch = first(members), _FIRST_LOGS
        while unread := self._worth_reading(members, cause)[:batch]:
            await stopping.for_each(unread, self._read_log)
            # Each round looks at every member, so the rounds must be few.
            cause, batch = first(members), batch * 2
        unheard = [pod for pod in members if self._is_unheard(pod)]
        final = cause is not None and now >= causes.final_at(cause, unheard)
        return Decision(cause, final)

    def of_member(self, pod: Pod) -> MemberFailure | None:
        """Returns the member's own failure, from its status and the logs read so far."""
        return self._member(pod).failure

    def of_vanished(self, pods: Iterable[Pod]) -> list[MemberFailure]:
        """Returns the failures of members whose pods are gone, from the last that they showed."""
        found = []
        for pod in pods:
            failure = self.of_member(pod)
            if not held.has_ended(pod) and all(
                each.state.running for each in pod.status.container_statuses
            ):
                at = pod.deleted_at or self._context.clock()
                failure = causes.of_deletion(pod.metadata.name, causes.describe(pod), at)
            if failure and not causes.answers_our_stop(pod, failure.cause):
                found.append(failure)
        return found

    def _failures(self, members: Collection[Pod], provisional: Cause | None) -> list[MemberFailure]:
        found = []
        for pod in members:
            failure = None if held.has_ended(pod) else self._silence(pod)
            failure = failure or self.of_member(pod)
            if failure and _counts(pod, failure.cause, provisional):
                found.append(failure)
        return found

    def _silence(self, pod: Pod) -> MemberFailure | None:
        return causes.of_silence(pod, self._context.nodes.get("", pod.spec.node_name))

    def _is_unheard(self, pod: Pod) -> bool:
        return bool(pod.spec.node_name) and not held.has_ended(pod) and not self._silence(pod)

    def _member(self, pod: Pod) -> _Member:
        known = self._members.get(pod.metadata.uid)
        if known is None or known.resource_version != pod.metadata.resource_version:
            known = self._remember(pod, has_tried_log=False)
        return known

    def _remember(self, pod: Pod, *, has_tried_log: bool) -> _Member:
        classifier, failure, unread = self._context.classifier, None, False
        if member_state(pod).has_failed:
            own = causes.before_our_stop(pod)
            failure = causes.of_pod(pod, classifier.classify_cached(own), self._context.clock())
            unread = bool(classifier.unread(own))
            if unread and has_tried_log and not failure.cause.infrastructure:
                failure = MemberFailure(failure.cause.model_copy(update={"rule": causes.UNREAD}))
        known = _Member(pod.metadata.resource_version, failure, unread and not has_tried_log)
        self._members[pod.metadata.uid] = known
        return known

    def _worth_reading(self, members: Collection[Pod], best: Cause | None) -> list[Pod]:
        """Returns the earliest members whose logs could show a cause that comes before `best`."""
        if best is None:
            return []
        settled = best.infrastructure
        unread = [
            (known.failure.cause.at, pod.metadata.name != best.pod, pod.key, pod)
            for pod in members
            if (known := self._member(pod)).needs_log and known.failure
            if causes.is_weak(best) or best.unclear or known.failure.cause.at <= best.at - settled
        ]
        return [each[-1] for each in sorted(unread)]

    async def _read_log(self, pod: Pod) -> None:
        await self._context.classifier.classify_with_logs(
            causes.before_our_stop(pod), within=_LOG_DEADLINE
        )
        self._remember(pod, has_tried_log=True)


def _counts(pod: Pod, cause: Cause, provisional: Cause | None) -> bool:
    """Returns whether a failure can be the gang's cause, and is not just caused by our stop.

    The provisional cause's own member always counts, since its later status may revise that cause.
    """
    is_revision = (
        provisional is not None
        and provisional.pod == cause.pod
        and not provisional.infrastructure
        and cause.rule != "stopped-with-gang"
    )
    return is_revision or not causes.answers_our_stop(pod, cause)
