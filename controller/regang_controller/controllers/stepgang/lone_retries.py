"""Allows for members that Argo retries alone, under a retry strategy of their own."""

import asyncio

from regang.api import names, resources
from regang.argo import error_status
from regang.argo.workflow import Workflow
from regang.groups import silent_nodes
from regang.groups.step_members import step_of
from regang.kube.meta import Owner
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.stepgang import workflow_failures
from regang_controller.controllers.stepgang.member_endings import awaits_gang
from regang_controller.services import stopping


class LoneRetries:
    """Counts the replacements that are still to come, and lets the scheduler bind them."""

    def __init__(self, leader: LeaderContext) -> None:
        self._client = leader.client
        self._context = leader.context

    async def shrink_to_remaining(
        self, workflow: Workflow | None, current: list[Pod], size: int
    ) -> None:
        """Lowers the gang's size by the members that have succeeded and whose pods are gone.

        Otherwise the scheduler would keep a retried member waiting for them for ever.
        """
        live = [pod for pod in current if not pod.finished]
        if any(pod.spec.node_name for pod in live):
            return
        if len(current) + workflow_failures.done_and_gone(workflow, current) < size:
            return
        # The scheduler also counts the finished members whose pods remain.
        labels = {names.GANG_SIZE: str(len(current))}

        async def relabel(pod: Pod) -> None:
            if not labels.items() <= pod.metadata.labels.items():
                patch = {"metadata": {"uid": pod.metadata.uid, "labels": labels}}
                await self._client.patch(resources.PODS.path(*pod.key), patch)

        await stopping.for_each(live, relabel)

    async def replacements(self, namespace: str, owner: Owner, failed: list[Pod]) -> int:
        """Predicts how many of the failed members Argo may retry alone, seconds before it does."""
        retriable = [p for p in failed if step_of(p)[1] is not None and not self._is_stranded(p)]
        path = resources.WORKFLOWS.path(namespace, owner.name)
        workflow = await self._client.find(path, Workflow) if retriable else None
        if workflow is None:
            return 0
        # Under `limit: 0` no log need be read, which is the case of every large gang.
        candidates = [
            pod for pod in retriable if workflow_failures.may_be_retried(workflow, pod, True)
        ]
        await asyncio.gather(*map(self._context.classifier.classify_with_logs, candidates))
        return sum(
            workflow_failures.may_be_retried(workflow, p, self._is_error(p)) for p in candidates
        )

    def _is_stranded(self, pod: Pod) -> bool:
        """Returns whether the member was evicted from a silent node, so its peers end first."""
        node = self._context.nodes.get("", pod.spec.node_name)
        return silent_nodes.was_evicted(pod) and silent_nodes.is_silent(node) and not pod.finished

    def _is_error(self, pod: Pod) -> bool:
        """Returns whether Argo may yet read the member's failure as Error."""
        if not awaits_gang(pod):
            return bool(error_status.error_marker(pod) or not pod.finished or pod.deleted_at)
        verdict = self._context.classifier.classify_cached(pod)
        return bool(pod.deleted_at or (verdict and verdict.cause == "infrastructure"))
