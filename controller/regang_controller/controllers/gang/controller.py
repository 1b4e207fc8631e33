"""Takes each Gang from its creation to its end.

A Gang's outcome is noted first, then its members are stopped, and only when none is left does the
outcome become its phase. So whoever sees a final phase knows that the GPUs are free.
"""

import asyncio
import weakref
from collections.abc import Mapping

from prometheus_client import Counter
from pydantic import ValidationError

from regang.api import names, resources
from regang.api.gang import Cause, GangSpec, GangStatus, Phase
from regang.api.template import describe
from regang.argo import held
from regang.argo.workflow import Workflow
from regang.groups import causes
from regang.groups.causes import MemberFailure
from regang.kube.cache import Cache
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.meta import Key, Object, timestamp
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.gang import (
    default_retry,
    gang_status,
    pod_builder,
    pod_gc,
    retention,
    termination,
)
from regang_controller.controllers.gang.create import MemberCreation, by_rank, read_members
from regang_controller.controllers.gang.creation_queue import CreationQueue
from regang_controller.controllers.gang.quota import ASK_EVERY, claim_share
from regang_controller.controllers.gang.types import Gang
from regang_controller.controllers.members import unclear
from regang_controller.controllers.members.first_cause import RECHECK, FirstCause
from regang_controller.controllers.members.retry_reservations import RetryReservations
from regang_controller.controllers.members.service import Services
from regang_controller.runtime.index import Index
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services import stopping
from regang_controller.services.quota.usage import Quota
from regang_controller.services.workflow_cache import WorkflowCache

_ENDED = Counter("regang_gangs_ended", "Gangs that have ended, by phase.", ["phase"])

_LONGEST_MESSAGE = 2048
# A namespace's RoleBinding and ServiceAccount may be a moment behind its first Gang.
_FORBIDDEN_TRIES = 4

Pods = Mapping[int, Pod]


class GangReconciler:
    """Creates each Gang's members, keeps its status, and stops them when it ends."""

    def __init__(
        self,
        leader: LeaderContext,
        gangs: Cache[Gang],
        quotas: Cache[Quota],
        services: Services,
        workflows: WorkflowCache,
        retries: RetryReservations,
    ) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("gangs", self._reconcile)
        self.creation_queue = CreationQueue(self._create_now, quotas)
        self._leader = leader
        self._client = leader.client
        self._dra = leader.context.dra
        self._clock = leader.context.clock
        self._gangs = gangs
        self._services = services
        self._workflows = workflows
        self._retries = retries
        self._first_cause = FirstCause(leader.context)
        self._by_step: Index[str, Gang] = Index(lambda gang: gang.step_key)
        self._members: Index[str, Pod] = Index(_owner_of)
        self._live: Index[tuple[str, str], Pod] = Index(_step_if_live)
        self._vanished: dict[str, list[Pod]] = {}
        self._tried: set[str] = set()
        self._locks: weakref.WeakValueDictionary[Key, asyncio.Lock] = weakref.WeakValueDictionary()

    def gang_changed(self, old: Gang | None, new: Gang | None) -> None:
        for step_key in self._by_step.update(old, new):
            self._wake(step_key)
        if old and (new is None or new.ended or new.metadata.uid != old.metadata.uid):
            self._vanished.pop(old.metadata.uid, None)
            self._tried.discard(old.metadata.uid)
        if old and not new:
            self.creation_queue.forget(old.key)
            self.queue.add(old.key)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod and (owner := pod.owner("Gang")):
            pause = causes.pause(self._members.count(owner.uid))
            self.queue.add_after((pod.metadata.namespace, owner.name), pause)
            gang = self._gangs.get(pod.metadata.namespace, owner.name)
            is_open = gang and gang.metadata.uid == owner.uid and not gang.ended
            if is_open and not new and pod.spec.node_name:
                self._vanished.setdefault(owner.uid, []).append(pod)
        self._members.update(old, new)
        for group in self._live.update(old, new):
            if not self._live.count(group):
                self._wake(group[1])

    def service_changed(self, old: Object | None, new: Object | None) -> None:
        if (service := new or old) and (owner := service.owner("Gang")):
            self.queue.add((service.metadata.namespace, owner.name))

    def quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if quota := new or old:
            for key in self.creation_queue.may_fit_quota(quota.metadata.namespace):
                self.queue.add(key)

    def _wake(self, step_key: str) -> None:
        for gang in self._by_step[step_key]:
            self.queue.add(gang.key)

    async def _create_now(self, key: Key) -> None:
        """Reconciles a Gang that has reached the head of its namespace's creation queue."""
        try:
            await self._reconcile(key, may_create=True)
        except Exception:
            self.queue.add_after(key, 0.5)
            raise

    async def _reconcile(self, key: Key, *, may_create: bool = False) -> None:
        async with self._locks.setdefault(key, asyncio.Lock()):
            if may_create:
                # A copy from before our last write could make us run the gang a second time.
                gang = await self._client.find(resources.GANGS.path(*key), Gang)
            else:
                gang = self._gangs.get(*key)
            if gang is None:
                self._workflows.forget(key)
                return
            status = gang.read_status()
            pods = by_rank(gang, self._members[gang.metadata.uid])
            try:
                if status.phase.final:
                    await self._clean_up(gang, status, pods)
                elif status.outcome:
                    await self._terminate(gang, status, pods)
                else:
                    await self._advance(gang, status, pods, may_create)
            finally:
                # By now their room is reserved, if it is going to be.
                await stopping.for_each(filter(held.reason, pods.values()), self._release)

    async def _advance(self, gang: Gang, status: GangStatus, pods: Pods, may_create: bool) -> None:
        """Takes a Gang that has no outcome yet one step further."""
        try:
            spec = gang.read_spec()
        except ValidationError as error:
            await self._write(gang, _ending(status, Phase.FAILED, f"spec: {describe(error)}"))
            return
        owner = gang.owner("Workflow")
        workflow = await self._workflows.follow(gang.key, owner, self.queue.add) if owner else None
        if status.created:
            if gang_status.missing(spec, status, pods):
                pods = await read_members(self._client, gang, spec.size)
            status = await self._observe(gang, spec, status, pods)
        if not status.outcome:
            status = await self._interrupt(gang, spec, status, workflow)
        if not status.outcome and status.created < spec.size:
            status = await self._create_members(gang, spec, status, workflow, may_create)
        await self._write(gang, status.model_copy(update={"size": spec.size}))
        if status.created and not status.outcome:
            await self._services.ensure(gang.service, gang.reference)

    async def _observe(self, gang: Gang, spec: GangSpec, old: GangStatus, pods: Pods) -> GangStatus:
        """Returns the status that the members' pods show, and stops those that must go."""
        now = self._clock()
        status = gang_status.observe(spec, old, pods, now)
        over = {*status.succeeded_ranks, *status.failed_ranks}
        if status.outcome in (Phase.FAILED, Phase.ERROR):
            await self._keep_room(gang, pods, None)
        # Survivors go before any log is read. A member that has ended but for its sidecars goes
        # only once its end is stored, since stopping it would hide how it ended.
        to_stop = pods.keys() - over if status.outcome else set()
        to_stop |= pods.keys() & {*old.succeeded_ranks, *old.failed_ranks}
        await self._stop([pods[rank] for rank in to_stop])
        if status.outcome == Phase.SUCCEEDED:
            return gang_status.blame(status, None)
        if not (lost := set(status.failed_ranks) - set(old.failed_ranks)):
            return status
        current = [p for r, p in pods.items() if r in lost or (status.outcome and r not in over)]
        vanished = [
            causes.of_deletion(pod_builder.pod_name(gang, rank), f"rank {rank}", now)
            for rank in sorted(lost - pods.keys())
        ]
        latest = await self._first_cause.decide(current, None, vanished)
        return gang_status.blame(status, _unless_outlived(old.cause, latest.cause))

    async def _interrupt(
        self, gang: Gang, spec: GangSpec, status: GangStatus, workflow: Workflow | None
    ) -> GangStatus:
        """Gives the status an outcome if a deadline or the workflow has ended the Gang."""
        attempts, members = self._by_step[gang.step_key], self._members[gang.metadata.uid]
        due = termination.earliest(gang, spec, status, workflow, attempts, members)
        if due and due.at <= self._clock() and (owner := gang.owner("Workflow")):
            # The cache may still show the run before an `argo retry`.
            workflow = await self._workflows.read(gang.metadata.namespace, owner)
            due = termination.earliest(gang, spec, status, workflow, attempts, members)
        if due and due.at <= self._clock():
            return _ending(status, due.outcome, due.message)
        if due:
            self.queue.add_after(gang.key, due.at - self._clock())
        return status

    async def _create_members(
        self,
        gang: Gang,
        spec: GangSpec,
        status: GangStatus,
        workflow: Workflow | None,
        may_create: bool,
    ) -> GangStatus:
        key = gang.key
        if not status.created and self._has_predecessor(gang):
            return _waiting(status, "waiting for the last attempt's members to stop")
        quotas = self._leader.context.quotas
        if not status.created and (refusal := await claim_share(quotas, gang, spec)):
            self.queue.add_after(key, ASK_EVERY)
            return _waiting(status, refusal)
        if not may_create:
            backoff = self.creation_queue.backoff(key)
            if backoff and (pause := backoff.retry_at - self._clock()) > 0:
                self.queue.add_after(key, pause)
            elif self.creation_queue.has_room(key):
                self.creation_queue.add(key)
            return _waiting(status, backoff.obstacle.message) if backoff else status

        pods = await self._members_so_far(gang, spec, status)
        creation = MemberCreation(self._client, gang, spec, pods, status.created, self._dra)
        obstacle = await creation.run(self._services, workflow)
        status = status.model_copy(update={"created": creation.created})
        if creation.created:
            status = await self._observe(gang, spec, status, creation.pods)
        if obstacle is None:
            self.creation_queue.forget(key)
            return status
        last = self.creation_queue.backoff(key)
        passing = obstacle.status == 403 and (last is None or last.tries < _FORBIDDEN_TRIES)
        if not (obstacle.is_quota or obstacle.status == 409 or passing):
            return _ending(status, Phase.FAILED, f"cannot create the members: {obstacle.message}")
        self.creation_queue.note_failure(key, obstacle, self._clock())
        self.queue.add(key)
        return _waiting(status, obstacle.message)

    async def _members_so_far(self, gang: Gang, spec: GangSpec, status: GangStatus) -> Pods:
        """Returns the members that an earlier try has left, before a try to create the rest."""
        uid = gang.metadata.uid
        # The cache has held every pod of an earlier leader's since our election.
        is_first_try = not (uid in self._tried or status.created or self._members.count(uid))
        self._tried.add(uid)
        return {} if is_first_try else await read_members(self._client, gang, spec.size)

    def _has_predecessor(self, gang: Gang) -> bool:
        """Returns whether an earlier attempt at the step has not ended, or has left live pods."""
        unfinished = (other for other in self._by_step[gang.step_key] if not other.ended)
        live = self._live[gang.metadata.namespace, gang.step_key]
        return any(other.precedes(gang) for other in unfinished) or any(
            _owner_of(pod) != gang.metadata.uid for pod in live
        )

    async def _terminate(self, gang: Gang, status: GangStatus, pods: Pods) -> None:
        """Stops the members, and makes the outcome the phase once all have ended."""
        self.creation_queue.forget(gang.key)
        if all(pod.finished for pod in pods.values()):
            pods = await read_members(self._client, gang, status.size)
        live = [pod for pod in pods.values() if not pod.finished]
        await self._stop(live)
        await self._delete([pod for pod in live if not pod.spec.node_name])
        if status.cause:
            # A late report may show that what we took for the cause was an effect.
            placed = [pod for pod in pods.values() if pod.spec.node_name]
            since = status.cause.at - causes.OUTLIVED
            gone = self._first_cause.of_vanished(self._vanished.get(gang.metadata.uid, ()))
            cause, final = await self._first_cause.decide(placed, status.cause, gone, since=since)
            status = gang_status.blame(status, cause)
            if not live:
                status = await self._settle_unclear(gang, status, pods)
            # An unclear cause is ruled on only once every member has ended.
            is_settled = not live or (final and cause and not cause.unclear)
            await self._keep_room(gang, pods, status.cause if is_settled else None)
            if not final:
                self.queue.add_after(gang.key, RECHECK)
        update: dict[str, object] = {"running": sum(p.status.phase == "Running" for p in live)}
        if not live:
            update |= {"phase": status.outcome, "finished_at": timestamp(self._clock())}
            if await default_retry.covers(self._leader, gang, status, pods):
                update["rerun"] = True
        await self._write(gang, status.model_copy(update=update))

    async def _settle_unclear(self, gang: Gang, status: GangStatus, pods: Pods) -> GangStatus:
        """Turns the outcome into Error if the cause is unclear and a retry is to tell more."""
        if not (status.cause and status.cause.unclear):
            return status
        cause = await unclear.settle(
            self._leader.context,
            status.cause,
            list(pods.values()),
            owner=gang.owner("Workflow"),
            steps=[gang.node_name] if gang.node_name else [],
            declared=gang.read_spec().unclear_retries,
        )
        return gang_status.blame(status, cause)

    async def _clean_up(self, gang: Gang, status: GangStatus, pods: Pods) -> None:
        """Deletes a finished Gang's Service, and its pods as they fall due."""
        # A new leader may be the one to place the retry.
        unclear.avoid_nodes(self._leader.context, status.cause, pods.values())
        # A creation whose reply was lost may have gone through late.
        await self._delete([pod for pod in pods.values() if not pod.finished])
        await self._services.remove(gang.service, "Gang")
        workflow, owner = None, gang.owner("Workflow")
        if owner and any(map(retention.waits_for_workflow, pods.values())):
            workflow = await self._workflows.follow(gang.key, owner, self.queue.add)
        if workflow is None or workflow.completed:
            self._workflows.forget(gang.key)
        expired, next_at = pod_gc.expired(status, pods, workflow, self._clock())
        if next_at is not None:
            self.queue.add_after(gang.key, next_at - self._clock())
        await self._delete(expired)

    async def _keep_room(self, gang: Gang, pods: Pods, final_cause: Cause | None) -> None:
        if owner := gang.owner("Workflow"):
            # The scheduler knows nothing of a Gang's timeout, and might wait past it.
            may_wait = not gang.read_spec().schedule_timeout
            await self._retries.on_failure(
                owner, gang.node_name, [*pods.values()], final_cause, may_wait=may_wait
            )

    async def _release(self, pod: Pod) -> None:
        """Lets a member end, which the status webhook has held so that its room stays taken."""
        patch = held.release(pod, causes.RELEASED, self._clock())
        with ignore_status(404, 409):
            path = resources.PODS.path(*pod.key, "status")
            await self._client.patch(path, patch, content_type=STRATEGIC)

    async def _stop(self, pods: list[Pod]) -> None:
        placed = [pod for pod in pods if pod.spec.node_name and not held.has_ended(pod)]
        # A kubelet reports the exits before the phase. A deadline would turn Succeeded into Failed.
        placed = [pod for pod in placed if not pod.all_exited_zero]
        await stopping.for_each(placed, lambda pod: stopping.stop(self._client, pod))

    async def _delete(self, pods: list[Pod]) -> None:
        await stopping.for_each(pods, lambda pod: stopping.delete(self._client, pod))

    async def _write(self, gang: Gang, status: GangStatus) -> None:
        """Stores the status, unless the Gang has changed since the status was decided."""
        status = status.model_copy(update={"message": status.message[:_LONGEST_MESSAGE]})
        if gang.status and status == gang.read_status():
            return
        patch = {
            "metadata": {"resourceVersion": gang.metadata.resource_version},
            "status": status.model_dump(mode="json"),
        }
        with ignore_status(404, 409):
            await self._client.patch(resources.GANGS.path(*gang.key, "status"), patch)
            if status.phase.final:
                _ENDED.labels(status.phase).inc()
                failed = status.phase != Phase.SUCCEEDED
                self._leader.events.emit(
                    resources.GANGS, gang.metadata, status.phase, status.message, warning=failed
                )


def _owner_of(pod: Pod) -> str | None:
    owner = pod.owner("Gang")
    return owner.uid if owner else None


def _step_if_live(pod: Pod) -> tuple[str, str] | None:
    step_key = pod.metadata.labels.get(names.STEP_KEY)
    is_live = step_key and pod.owner("Gang") and not pod.finished
    return (pod.metadata.namespace, step_key) if step_key and is_live else None


def _unless_outlived(earlier: Cause | None, latest: Cause | None) -> Cause | None:
    """Picks between the cause of an earlier loss, which the gang survived, and the latest one's."""
    if earlier is None or latest is None:
        return earlier or latest
    if latest.at > earlier.at + causes.OUTLIVED and not causes.is_weak(latest):
        return latest
    return causes.first([MemberFailure(latest)], earlier)


def _ending(status: GangStatus, outcome: Phase, message: str) -> GangStatus:
    return status.model_copy(update={"outcome": outcome, "message": message, "cause": None})


def _waiting(status: GangStatus, reason: str) -> GangStatus:
    """Makes `reason` the message, unless the gang already has members to report on."""
    return status if status.created else status.model_copy(update={"message": reason})
