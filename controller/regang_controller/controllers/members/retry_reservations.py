"""Has the scheduler keep a failed gang's room for as long as the gang may be retried."""

import asyncio
from collections.abc import Sequence

from cachetools import LRUCache

from regang.api import names
from regang.api.gang import Cause
from regang.api.reservations import Holder
from regang.groups import causes, retrying
from regang.groups.reservation_names import reservation_name
from regang.kube.meta import Key, Owner, epoch
from regang.kube.pods import Pod
from regang.verdict import Evidence, never_started
from regang_controller.context import LeaderContext
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler.reservation import identity
from regang_controller.scheduler.reservation.retry_room import RetryRoom
from regang_controller.services.workflow_cache import WorkflowCache

# The scheduler does not say when a reservation begins or ends, and no event marks a deadline.
_RECHECK = 5.0


class RetryReservations:
    """Asks for a reservation when a gang fails, and ends it if no retry is coming."""

    def __init__(self, leader: LeaderContext, room: RetryRoom, workflows: WorkflowCache) -> None:
        self._context = leader.context
        self._room = room
        self._workflows = workflows
        self._queue: WorkQueue[Key] = WorkQueue("retry-reservations", self._reconcile)
        self._asked_for: LRUCache[str, set[str]] = LRUCache(10_000)
        """By reservation, the uids of the members whose room was asked for last."""

    async def run(self) -> None:
        for name, holder in (await self._room.restored()).items():
            if self._is_running_again(name, holder):
                self._room.release(name)
            else:
                self._queue.add((holder.namespace, name))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run(workers=2))
            while True:
                await asyncio.sleep(_RECHECK)
                for name, holder in self._room.holders().items():
                    self._queue.add((holder.namespace, name))

    async def on_failure(
        self,
        owner: Owner,
        node_name: str,
        members: Sequence[Pod],
        final_cause: Cause | None,
        *,
        may_wait: bool = True,
    ) -> None:
        """Keeps the members' room, or gives it back. Once this returns, they may end.

        Call it when the gang cannot go on, and again when its cause is final. With `may_wait`,
        the retry would rather wait a while than go back to a node that has failed it.
        """
        placed = [pod for pod in members if pod.spec.node_name]
        policies, now = self._context.policies, self._context.clock()
        if not (members and node_name and policies.current.reservations.enabled):
            return
        namespace, name = members[0].metadata.namespace, reservation_name(members[0])
        uids = {pod.metadata.uid for pod in placed}
        if retrying.has_lost_its_turn(members):
            self._asked_for[name] = uids
            self._room.release(name)
            return
        is_new = uids.isdisjoint(self._asked_for.get(name, ()))
        if not (placed and policies.enforces(namespace) and (is_new or final_cause)):
            return
        workflow = await self._workflows.follow((namespace, name), owner, self._queue.add)
        try:
            if not retrying.may_be_retried(
                workflow,
                node_name,
                final_cause=final_cause,
                started=not all(map(never_started, placed)),
                default_retry=policies.current.default_retry,
                now=now,
            ):
                self._room.release(name)
            elif workflow and is_new:
                failed = identity.failed_attempt(members, owner.uid, node_name)
                since = retrying.first_tried_at(workflow, node_name) or epoch(failed.created)
                holder = identity.holder_of(placed[0], since=since, began=now, failed=failed)
                if not self._is_running_again(name, holder):
                    await self._room.keep(holder, members)
            self._asked_for[name] = uids
            if may_wait and final_cause and (node := self._blamed_node(final_cause, placed)):
                self._room.blame(name, node)
        finally:
            self._queue.add((namespace, name))

    def _blamed_node(self, cause: Cause, placed: Sequence[Pod]) -> str | None:
        """Returns the node of the gang's first failure, if that failure counts against nodes."""
        for pod in placed:
            if pod.metadata.name == cause.pod:
                verdict = self._context.classifier.classify_cached(causes.before_our_stop(pod))
                if verdict and verdict.evidence != Evidence.NONE:
                    return pod.spec.node_name
        return None

    async def _reconcile(self, key: Key) -> None:
        holder = self._room.holders().get(key[1])
        if holder is None or holder.failed is None:
            self._workflows.forget(key)
            return
        self._queue.add_after(key, _RECHECK)
        owner = Owner(name=holder.workflow, uid=holder.failed.workflow_uid)
        workflow = await self._workflows.follow(key, owner, self._queue.add)
        now = self._context.clock()
        if workflow is None or retrying.has_given_up(workflow, holder.failed.node_name, now):
            self._room.release(key[1])

    def _is_running_again(self, name: str, holder: Holder) -> bool:
        """Whether the next attempt was bound before we learned of this failure, or took over."""
        assert holder.failed is not None
        later = [
            pod
            for pod in self._context.pods.items.values()
            if pod.metadata.labels.get(names.ARGO_WORKFLOW) == holder.workflow
            and reservation_name(pod) == name
            and identity.is_later_attempt(pod, holder.failed)
        ]
        return bool(later) and not any(pod.awaits_node for pod in later)
