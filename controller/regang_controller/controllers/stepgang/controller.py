"""Looks after gangs of ordinary Argo steps: their Service, and their survivors."""

import asyncio
from collections import Counter
from typing import Any

from regang.api import names, resources
from regang.api.gang import Cause
from regang.argo import error_status, held
from regang.argo import workflow as argo
from regang.argo.recreate import recreate
from regang.groups import causes, rendezvous
from regang.groups.causes import MemberFailure
from regang.groups.phase import Counts, decide
from regang.groups.step_members import is_withdrawn, latest, step_gang, step_of
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.errors import ApiError
from regang.kube.meta import Key, Object, Owner
from regang.kube.pods import Pod, failed_unbound
from regang_controller.context import LeaderContext
from regang_controller.controllers.members.first_cause import RECHECK, Decision, FirstCause
from regang_controller.controllers.members.service import NOT_ENABLED, Services
from regang_controller.controllers.stepgang import workflow_failures
from regang_controller.controllers.stepgang.last_ending import last_ending
from regang_controller.runtime.index import Index
from regang_controller.runtime.recreation_limiter import RecreationLimiter
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services import stopping
from regang_controller.services.workflow_cache import Workflow, WorkflowCache

# Where the API server cannot reach the webhook at all, recreating a member never helps.
_REWIRINGS = 3
_SERVICE_RETRY = 15


class StepGangReconciler:
    def __init__(self, leader: LeaderContext, services: Services, workflows: WorkflowCache) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("step-gangs", self._reconcile)
        self._leader = leader
        self._client = leader.client
        self._context = leader.context
        self._services = services
        self._workflows = workflows
        self._members: Index[Key, Pod] = Index(step_gang)
        self._unbound: Index[str, Pod] = Index(_waits_in_workflow)
        self._vanished: dict[Key, dict[str, Pod]] = {}
        self._first_cause = FirstCause(leader.context)
        self._rewirings = RecreationLimiter(_REWIRINGS)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._unbound.update(old, new)
        for key in self._members.update(old, new):
            if new:
                self._vanished.get(key, {}).pop(new.metadata.name, None)
            elif old and _was_lost(old):
                self._vanished.setdefault(key, {})[old.metadata.name] = old
            self.queue.add_after(key, causes.pause(self._members.count(key)))

    def service_changed(self, old: Object | None, new: Object | None) -> None:
        if (service := new or old) and service.owner("Workflow"):
            self.queue.add(service.key)

    async def _reconcile(self, key: Key) -> None:
        members = self._members[key]
        live = [pod for pod in members if not pod.finished]
        if not live or not (owner := live[0].owner("Workflow")):
            self._vanished.pop(key, None)
            self._workflows.forget(key)
            await self._services.remove(key, "Workflow")
            return
        members = await self._finish_last_ending(key, members)
        cause, final = await self._decide(key, owner, members)
        if cause and self._context.policies.enforces(key[0]):
            if final:
                await self._settle_all(members, cause)
            else:
                self.queue.add_after(key, RECHECK)
            return
        if cause:
            self._warn(live[0], "GangWouldStop", f"in Enforce mode, would end: {cause.message}")
        # The gang goes on, so each held member ends by its own verdict.
        await stopping.for_each(filter(_awaits_gang, members), self._release)
        await self._rewire(key, live)
        await self._serve(key, owner, live)

    async def _finish_last_ending(self, key: Key, members: list[Pod]) -> list[Pod]:
        """Ends the members that a final cause applies to, and returns the others.

        Those are the later attempts of members that have a retry strategy of their own, and the
        pods that defaultRetry has Argo create again.
        """
        ending = last_ending(members)
        if ending is None:
            return members
        vanished = self._vanished.get(key, {})
        for name in [name for name, pod in vanished.items() if ending.covers(pod)]:
            del vanished[name]
        covered = [pod for pod in members if ending.covers(pod)]
        await self._stop_survivors(covered, ending.cause)
        await self._settle_all(covered, ending.cause)
        return [pod for pod in members if not ending.covers(pod)]

    async def _decide(self, key: Key, owner: Owner, members: list[Pod]) -> Decision:
        """Returns why the gang can no longer reach its size, if it cannot."""
        vanished = self._vanished.get(key, {})
        current = latest([*vanished.values(), *(p for p in members if not is_withdrawn(p))])
        if not members or not current:
            return Decision(None, final=False)
        size, now = max(map(workflow_failures.size_of, members)), self._context.clock()
        present = [pod for pod in current if pod.metadata.name not in vanished]
        others = self._first_cause.of_vanished(p for p in current if p.metadata.name in vanished)
        failed = [p for p in current if p.metadata.name in vanished or self._has_failed(p)]
        provisional = causes.provisional(present) or workflow_failures.invalid_declaration(
            members, now
        )
        if not provisional and len(current) - len(failed) >= size:
            self._workflows.forget(key)
            return Decision(None, final=False)

        workflow = await self._workflows.follow(key, owner, self.queue.add)
        said = workflow_failures.failure_from_workflow(workflow, members[0], current, size, now)
        if said and not provisional:
            # The cache may still show the run before an `argo retry`.
            workflow = await self._workflows.read(key[0], owner)
            provisional = workflow_failures.failure_from_workflow(
                workflow, members[0], current, size, now
            )
        elif said and said.infrastructure and not said.pod:
            others.append(MemberFailure(said))
        if not (provisional or failed):
            await self._shrink_to_remaining(workflow, current, size)
            provisional = workflow_failures.parallelism_deadlock(
                workflow, key, lambda: self._unbound[owner.uid], now
            )
        if not provisional:
            due = await self._replacements(key[0], owner, failed)
            counts = Counts(
                minimum=size, running=len(current) - len(failed), failed=len(failed), due=due
            )
            if not (failed and decide(counts).final):
                return Decision(None, final=False)
            provisional = self._first_cause.guess(present, others)
        if provisional and self._context.policies.enforces(key[0]):
            # Survivors go before any log is read.
            await self._stop_survivors(members, provisional)
        cause, final = await self._first_cause.decide(present, provisional, others)
        if cause and cause.rule == causes.SYMPTOM:
            # The peer that was lost may have been replaced before the others crashed on it.
            replaced = self._replaced_losses(key, members, current)
            if recent := [f for f in replaced if f.cause.at >= cause.at - causes.OUTLIVED]:
                cause, final = await self._first_cause.decide(present, provisional, others + recent)
        return Decision(cause, final or _is_over(workflow))

    def _has_failed(self, pod: Pod) -> bool:
        return self._first_cause.of_member(pod) is not None

    def _replaced_losses(
        self, key: Key, members: list[Pod], current: list[Pod]
    ) -> list[MemberFailure]:
        """Returns the infrastructure's failures of members that have since been retried alone."""
        uids = {pod.metadata.uid for pod in current}
        pods = (*self._vanished.get(key, {}).values(), *members)
        found = self._first_cause.of_vanished(
            pod for pod in pods if pod.metadata.uid not in uids and not is_withdrawn(pod)
        )
        return [failure for failure in found if failure.cause.infrastructure]

    async def _stop_survivors(self, members: list[Pod], cause: Cause) -> None:
        live = filter(_has_yet_to_end, members)
        survivors = [pod for pod in live if not (causes.is_stopped(pod) or self._has_failed(pod))]
        await stopping.for_each(survivors, lambda pod: stopping.stop(self._client, pod, cause))

    async def _settle_all(self, members: list[Pod], cause: Cause) -> None:
        """Lets every member end with the final cause."""
        live = filter(_has_yet_to_end, members)
        await stopping.for_each(live, lambda pod: self._settle(pod, cause))

    async def _settle(self, pod: Pod, cause: Cause) -> None:
        """Stores the cause on a member, in the write that ends it where no kubelet will."""
        stored = {names.GANG_CAUSE: cause.model_dump_json(exclude_none=True)}
        if _awaits_gang(pod):
            await self._release(pod, stored)
        elif not pod.spec.node_name:
            # Argo would recreate the pod if it were deleted.
            fresh = await self._client.find(resources.PODS.path(*pod.key), Pod)
            if fresh and fresh.metadata.uid == pod.metadata.uid and fresh.awaits_node:
                metadata = {"resourceVersion": fresh.metadata.resource_version}
                status = failed_unbound(names.GANG_ENDED, cause.message)
                await self._write(pod, {"metadata": metadata, "status": status}, stored)
        elif names.GANG_CAUSE not in pod.metadata.annotations:
            await self._write(pod, {"metadata": {"uid": pod.metadata.uid}}, stored)

    async def _release(self, pod: Pod, annotations: dict[str, str] | None = None) -> None:
        """Ends a member's hold. The write passes the status webhook, which gives it its phase."""
        patch = held.release(pod, causes.RELEASED, self._context.clock())
        await self._write(pod, patch, annotations or {})

    async def _write(self, pod: Pod, patch: dict[str, Any], annotations: dict[str, str]) -> None:
        patch["metadata"]["annotations"] = annotations
        with ignore_status(404):
            path = resources.PODS.path(*pod.key, "status")
            await self._client.patch(path, patch, content_type=STRATEGIC)

    async def _shrink_to_remaining(
        self, workflow: Workflow | None, current: list[Pod], size: int
    ) -> None:
        """A retried member would wait for ever for peers of which the scheduler finds no pod."""
        live = [pod for pod in current if not pod.finished]
        if any(pod.spec.node_name for pod in live):
            return
        if len(current) + workflow_failures.done_and_gone(workflow, current) < size:
            return
        # In the scheduler's eyes, those whose pods remain count towards this too.
        labels = {names.GANG_SIZE: str(len(current))}

        async def relabel(pod: Pod) -> None:
            if not labels.items() <= pod.metadata.labels.items():
                patch = {"metadata": {"uid": pod.metadata.uid, "labels": labels}}
                await self._client.patch(resources.PODS.path(*pod.key), patch)

        await stopping.for_each(live, relabel)

    async def _replacements(self, namespace: str, owner: Owner, failed: list[Pod]) -> int:
        """How many of the failed members Argo may retry alone. Its own word comes seconds later."""
        retriable = [pod for pod in failed if step_of(pod)[1] is not None]
        path = resources.WORKFLOWS.path(namespace, owner.name)
        workflow = await self._client.find(path, argo.Workflow) if retriable else None
        if workflow is None:
            return 0
        # Under `limit: 0` no log need be read, which is the case of every large gang.
        hopeful = [
            pod for pod in retriable if workflow_failures.may_be_retried(workflow, pod, True)
        ]
        await asyncio.gather(*map(self._context.classifier.classify_with_logs, hopeful))
        return sum(
            workflow_failures.may_be_retried(workflow, p, self._is_error(p)) for p in hopeful
        )

    def _is_error(self, pod: Pod) -> bool:
        """Returns whether Argo may yet read the member's failure as Error."""
        if not _awaits_gang(pod):
            return bool(error_status.error_marker(pod) or not pod.finished or pod.deleted_at)
        verdict = self._context.classifier.classify_cached(pod)
        return bool(pod.deleted_at or (verdict and verdict.cause == "infrastructure"))

    async def _rewire(self, key: Key, live: list[Pod]) -> None:
        """A member that missed the webhook has no rank. Argo recreates one that is deleted."""
        for pod in live:
            meta = pod.metadata
            declared = workflow_failures.size_of(pod)
            if names.SERVICE in meta.labels or meta.deletion_timestamp or not declared:
                continue
            is_new = pod.status.phase == "Pending" and not held.reason(pod)
            if is_new and self._rewirings.allows((key, meta.name)):
                if await recreate(self._client, pod):
                    self._rewirings.spend((key, meta.name), meta.uid)
            else:
                self._warn(
                    pod, "GangNotWired", "regang's webhook never saw this pod: it has no rank"
                )

    async def _serve(self, key: Key, owner: Owner, live: list[Pod]) -> None:
        wired = [pod for pod in live if names.SERVICE in pod.metadata.labels]
        if not wired:
            return
        ranks = Counter(map(rendezvous.rank_of, latest(wired)))
        if None in ranks or max(ranks.values()) > 1:
            mend = f"put the members in one loop, or give each the annotation {names.RANK}"
            self._warn(wired[0], "GangWithoutRanks", f"ranks are missing or repeated: {mend}")
        try:
            await self._services.ensure(key, owner)
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            trouble = f"the members have no DNS names ({NOT_ENABLED}): {error.message}"
            self._warn(wired[0], "GangWithoutService", trouble)
            self.queue.add_after(key, _SERVICE_RETRY)

    def _warn(self, pod: Pod, reason: str, message: str) -> None:
        self._leader.events.emit(resources.PODS, pod.metadata, reason, message)


def _waits_in_workflow(pod: Pod) -> str | None:
    """The Workflow's uid, for a member that is meant to get a node and has none."""
    if not pod.awaits_node or causes.is_stopped(pod):
        return None
    owner = pod.owner("Workflow") if step_gang(pod) else None
    return owner.uid if owner else None


def _is_over(workflow: Workflow | None) -> bool:
    """Returns whether Argo will retry nothing more, so that no late report is worth a wait."""
    if workflow is None or workflow.metadata.deletion_timestamp:
        return True
    return workflow.completed or bool(workflow.spec.shutdown)


def _has_yet_to_end(pod: Pod) -> bool:
    return not pod.finished and held.reason(pod) != held.Reason.RERUN


def _awaits_gang(pod: Pod) -> bool:
    return held.reason(pod) == held.Reason.GANG


def _was_lost(deleted: Pod) -> bool:
    """Returns whether a pod's deletion cost its gang a member, unlike podGC's or `argo retry`'s."""
    if names.GANG_CAUSE in deleted.metadata.annotations:
        return False
    if deleted.status.phase == "Running" or _awaits_gang(deleted):
        return held.reason(deleted) != held.Reason.RERUN
    unread = deleted.metadata.labels.get(names.ARGO_COMPLETED) != "true"
    ours_or_replaced = causes.is_stopped(deleted) or is_withdrawn(deleted)
    return deleted.finished and unread and causes.has_failed(deleted) and not ours_or_replaced
