"""Replaces a failed agent pod. Argo would leave it there, and fail every later plugin step."""

from regang.api import names
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.cluster import Term
from regang_controller.gangs import stopping
from regang_controller.gangs.allowance import Allowance
from regang_controller.gangs.workflows import Workflows
from regang_controller.workqueue import WorkQueue

# Past this many, the agent fails for a reason of its own, and the workflow should hear of it.
_REPLACEMENTS = 10


class Agents:
    def __init__(self, term: Term, workflows: Workflows) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("agents", self._reconcile)
        self._term = term
        self._workflows = workflows
        self._replacements = Allowance(_REPLACEMENTS)

    def pod_changed(self, _old: Pod | None, new: Pod | None) -> None:
        if new and _is_failed_agent(new):
            self.queue.add(new.key)

    async def _reconcile(self, key: Key) -> None:
        pod = self._term.cluster.pods.get(*key)
        if not pod or not _is_failed_agent(pod) or not (owner := pod.owner("Workflow")):
            return
        workflow = await self._workflows.read(key[0], owner)
        if not workflow or workflow.completed or not self._replacements.allows(owner.uid):
            return
        if any("gang" in (template.plugin or ()) for template in workflow.templates()):
            await stopping.delete(self._term.client, pod)
            self._replacements.spend(owner.uid, pod.metadata.uid)


def _is_failed_agent(pod: Pod) -> bool:
    is_agent = pod.metadata.labels.get(names.ARGO_COMPONENT) == "agent"
    return is_agent and pod.status.phase == "Failed" and not pod.metadata.deletion_timestamp
