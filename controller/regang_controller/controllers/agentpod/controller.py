"""Replaces a failed agent pod. Argo would leave it there, and fail every later plugin step."""

from regang.api import names
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.runtime.recreation_limiter import RecreationLimiter
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services import stopping
from regang_controller.services.workflow_cache import WorkflowCache

# Past this many, the agent fails for a reason of its own, and the workflow should hear of it.
_REPLACEMENTS = 10


class AgentPodReconciler:
    """Deletes the failed agent pod of a workflow that has gangs, so that Argo makes a new one."""

    def __init__(self, leader: LeaderContext, workflows: WorkflowCache) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("agents", self._reconcile)
        self._leader = leader
        self._workflows = workflows
        self._replacements = RecreationLimiter(_REPLACEMENTS)

    def pod_changed(self, _old: Pod | None, new: Pod | None) -> None:
        if new and _is_failed_agent(new):
            self.queue.add(new.key)

    async def _reconcile(self, key: Key) -> None:
        pod = self._leader.context.pods.get(*key)
        if not pod or not _is_failed_agent(pod) or not (owner := pod.owner("Workflow")):
            return
        workflow = await self._workflows.read(key[0], owner)
        if not workflow or workflow.completed or not self._replacements.allows(owner.uid):
            return
        if any("gang" in (template.plugin or ()) for template in workflow.templates()):
            await stopping.delete(self._leader.client, pod)
            self._replacements.spend(owner.uid, pod.metadata.uid)


def _is_failed_agent(pod: Pod) -> bool:
    is_agent = pod.metadata.labels.get(names.ARGO_COMPONENT) == "agent"
    return is_agent and pod.status.phase == "Failed" and not pod.metadata.deletion_timestamp
