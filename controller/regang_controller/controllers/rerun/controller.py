"""Carries out defaultRetry: has Argo create a failed step's pod again, with no retry strategy.

The status webhook holds the pod's end. This counts the rerun on the Workflow, reports the pod as
Pending, waits until Argo has seen that, and deletes the pod.
"""

import logging
from collections.abc import Collection

from cachetools import TTLCache

from regang.api import names, resources
from regang.api.outcome import Outcome
from regang.argo import default_retry, held
from regang.argo.recreate import recreate
from regang.argo.rerun_count import Reruns
from regang.argo.workflow import Workflow
from regang.groups import causes
from regang.groups.step_members import step_gang
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.errors import ApiError
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.runtime.index import Index
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services import stopping
from regang_controller.services.opt_out import has_opted_out

log = logging.getLogger(__name__)

# Many pods of one workflow fail together, and one read and one write of it serves them all.
_GATHER = 0.1
_POLL = 0.5


class RerunReconciler:
    """Reconciles one workflow's held pods at a time."""

    def __init__(self, leader: LeaderContext) -> None:
        self._leader = leader
        self._client = leader.client
        self._context = leader.context
        self._queue: WorkQueue[Key] = WorkQueue("reruns", self._reconcile)
        self._held: Index[Key, Pod] = Index(_workflow_if_held)
        self._stopping: Index[Key, Pod] = Index(_gang_if_stopping)
        self._pending_since: TTLCache[str, float] = TTLCache(100_000, 900)

    async def run(self) -> None:
        with self._context.pods.subscribe(self._on_pod):
            await self._queue.run(workers=4)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._stopping.update(old, new)
        for key in self._held.update(old, new):
            self._queue.add_after(key, _GATHER)

    async def _reconcile(self, key: Key) -> None:
        if not self._held.count(key):
            return
        self._queue.add_after(key, _POLL)
        # A gang that runs again whole waits until the last of its old members has ended.
        pods = [pod for pod in self._held[key] if not self._has_stopping_peers(pod)]
        if not pods:
            return
        workflow = await self._client.find(resources.WORKFLOWS.path(*key), Workflow)
        refused = await self._refusals(workflow, pods)
        approved = [pod for pod in pods if pod.metadata.uid not in refused]
        if workflow and approved:
            refused |= await self._count(workflow, approved)

        async def settle(pod: Pod) -> None:
            if outcome := refused.get(pod.metadata.uid):
                await self._patch_status(pod, held.release(pod, outcome, self._context.clock()))
            elif workflow:
                await self._rerun(pod, workflow)

        await stopping.for_each(pods, settle)

    def _has_stopping_peers(self, pod: Pod) -> bool:
        gang = step_gang(pod)
        return gang is not None and self._stopping.count(gang) > 0

    async def _refusals(self, workflow: Workflow | None, pods: list[Pod]) -> dict[str, Outcome]:
        """Returns why each pod that will not run again is refused, by uid."""
        if workflow is None or await has_opted_out(self._client, workflow):
            return {pod.metadata.uid: Outcome.NO_STRATEGY for pod in pods}
        now, refused = self._context.clock(), {}
        for pod in pods:
            owner = pod.owner("Workflow")
            if not owner or owner.uid != workflow.metadata.uid:
                refused[pod.metadata.uid] = Outcome.NO_STRATEGY
            elif outcome := default_retry.refusal(pod, workflow, now):
                refused[pod.metadata.uid] = outcome
        return refused

    async def _count(self, workflow: Workflow, pods: Collection[Pod]) -> dict[str, Outcome]:
        """Stores the reruns before they happen, and returns the pods that are over the limit."""
        policy = self._context.policies.current.default_retry
        reruns = Reruns.of(workflow.metadata, workflow.status.started_at or "")
        new = [pod.metadata for pod in pods if not reruns.includes(pod.metadata)]
        allowed = [meta for meta in new if policy and reruns.count(meta) < policy.limit]
        for meta in allowed:
            reruns.add(meta)
        if allowed and not await self._store(workflow, reruns):
            allowed = []
        spent = {meta.uid for meta in new} - {meta.uid for meta in allowed}
        return dict.fromkeys(spent, Outcome.SPENT)

    async def _store(self, workflow: Workflow, reruns: Reruns) -> bool:
        # No resourceVersion: only the leader writes this annotation, and Argo writes all the time.
        patch = {"metadata": {"uid": workflow.metadata.uid, "annotations": reruns.annotations()}}
        try:
            await self._client.patch(resources.WORKFLOWS.path(*workflow.key), patch)
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            log.warning("cannot count reruns on %s: %s", "/".join(workflow.key), error)
            return False
        return True

    async def _rerun(self, pod: Pod, workflow: Workflow) -> None:
        meta, now = pod.metadata, self._context.clock()
        if pod.status.phase != "Pending":
            unchanged = {"resourceVersion": meta.resource_version}
            await self._patch_status(pod, {"metadata": unchanged, "status": {"phase": "Pending"}})
            return
        waited = now - self._pending_since.setdefault(meta.uid, now)
        if not default_retry.argo_awaits_pod(pod, workflow, waited):
            return
        # Our cache may still show a pod that has been replaced, whose result is not ours to delete.
        fresh = await self._client.find(resources.PODS.path(*pod.key), Pod)
        if fresh is None or fresh.metadata.uid != meta.uid or not held.reason(fresh):
            return
        if node_id := meta.annotations.get(names.ARGO_NODE_ID):
            # Argo would take the failed run's outputs for the next one's.
            with ignore_status(404):
                path = resources.TASK_RESULTS.path(meta.namespace, node_id)
                await self._client.request("DELETE", path)
        await recreate(self._client, fresh)

    async def _patch_status(self, pod: Pod, patch: object) -> None:
        with ignore_status(404, 409):
            path = resources.PODS.path(*pod.key, "status")
            await self._client.patch(path, patch, content_type=STRATEGIC)


def _workflow_if_held(pod: Pod) -> Key | None:
    if held.reason(pod) != held.Reason.RERUN:
        return None
    return pod.metadata.namespace, pod.metadata.labels.get(names.ARGO_WORKFLOW, "")


def _gang_if_stopping(pod: Pod) -> Key | None:
    """Returns the gang of a member that has been told to stop, or whose end is not settled yet."""
    if pod.finished or held.reason(pod) == held.Reason.RERUN:
        return None
    return step_gang(pod) if causes.is_stopped(pod) or held.reason(pod) else None
