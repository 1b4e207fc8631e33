"""Replaces a failed agent pod. Argo would leave it there, and fail every later plugin step."""

from collections import Counter

from regang.api import names
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.cluster import Term
from regang_controller.gangs import stopping
from regang_controller.gangs.workflows import Workflows
from regang_controller.workqueue import WorkQueue

# Past this many, the agent fails for a reason of its own, and the workflow should hear of it.
_REPLACEMENTS = 10
_REMEMBERED = 10_000


class Agents:
    def __init__(self, term: Term, workflows: Workflows) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("agents", self._reconcile)
        self._term = term
        self._workflows = workflows
        self._replaced: Counter[str] = Counter()

    def pod_changed(self, _old: Pod | None, new: Pod | None) -> None:
        if new and _is_failed_agent(new):
            self.queue.add(new.key)

    async def _reconcile(self, key: Key) -> None:
        pod = self._term.cluster.pods.get(*key)
        if not pod or not _is_failed_agent(pod) or not (owner := pod.owner("Workflow")):
            return
        workflow = await self._workflows.read(key[0], owner)
        if not workflow or workflow.completed or self._replaced[owner.uid] >= _REPLACEMENTS:
            return
        if any("gang" in (template.plugin or ()) for template in workflow.templates()):
            await stopping.delete(self._term.client, pod)
            self._replaced[owner.uid] += 1
            if len(self._replaced) > _REMEMBERED:
                del self._replaced[next(iter(self._replaced))]


def _is_failed_agent(pod: Pod) -> bool:
    is_agent = pod.metadata.labels.get(names.ARGO_COMPONENT) == "agent"
    return is_agent and pod.status.phase == "Failed" and not pod.metadata.deletion_timestamp
