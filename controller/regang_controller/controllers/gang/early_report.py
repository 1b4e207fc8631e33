"""Tells Argo of a failed Gang ahead of its agent, so that the retry comes two waits sooner.

The agent writes the plugin's reply to the WorkflowTaskSet at its next tick. One reconcile of Argo's
copies that to the Workflow's node, and only the next one starts the retry. Each wait is up to 10 s.
We make those two writes at once, with the values that Argo would write, and will write again.
"""

from typing import Any

import msgspec

from regang.api import names, resources
from regang.api.gang import Phase
from regang.argo.workflow import UNFINISHED, Workflow
from regang.groups import retrying, step_result
from regang.kube.cache import Cache
from regang.kube.client import ignore_status
from regang.kube.meta import Key, Object, PartialStruct
from regang_controller.context import LeaderContext
from regang_controller.controllers.gang.types import Gang
from regang_controller.runtime.workqueue import WorkQueue

# By then the agent has asked the plugin again, and has no older reply to write over ours.
_AGENT_ASKS_WITHIN = 1.0


class _Task(PartialStruct):
    """The template of a plugin or HTTP step."""

    plugin: dict[str, Any] = {}


class _Tasks(PartialStruct):
    """A WorkflowTaskSet's spec, which has the unfinished steps by node id."""

    tasks: dict[str, _Task] = {}


class _TaskSet(Object):
    """What Argo's controller has asked of a workflow's agent."""

    spec: _Tasks = msgspec.field(default_factory=_Tasks)

    def runs(self, node_id: str, gang: Gang) -> bool:
        body = self.spec.tasks.get(node_id, _Task()).plugin.get("gang")
        return isinstance(body, dict) and body.get("id") == gang.metadata.annotations[names.STEP_ID]


class EarlyReporter:
    """Reports each Gang that ends as Error and will be retried. If it cannot, the agent does."""

    def __init__(self, leader: LeaderContext, gangs: Cache[Gang]) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("early-reports", self._reconcile)
        self._context, self._client = leader.context, leader.client
        self._gangs = gangs

    def gang_changed(self, old: Gang | None, new: Gang | None) -> None:
        if old and new and new.ended and not old.ended and new.attempts:
            self.queue.add_after(new.key, _AGENT_ASKS_WITHIN)

    async def _reconcile(self, key: Key) -> None:
        gang = self._gangs.get(*key)
        if not (gang and self._context.policies.enforces(key[0])):
            return
        if gang.read_status().phase == Phase.ERROR and (owner := gang.owner("Workflow")):
            # The right comes with the namespace's own manifests, which may be older than we are.
            with ignore_status(403, 404):
                await self._report(gang, owner.name, owner.uid)

    async def _report(self, gang: Gang, name: str, uid: str) -> None:
        """Each write fails, and all is tried again, if its object has changed since it was read."""
        key = gang.metadata.namespace, name
        tasks = await self._client.find(resources.TASK_SETS.path(*key), _TaskSet)
        workflow = await self._client.find(resources.WORKFLOWS.path(*key), Workflow)
        if not (tasks and workflow and workflow.metadata.uid == uid):
            return
        is_compressed = bool(workflow.status.compressed_nodes)
        node = workflow.status.nodes.get(gang.node_name)
        is_awaited = node and node.phase in UNFINISHED and workflow.status.started_at == gang.run
        if not (node and is_awaited and tasks.runs(node.id, gang)):
            return
        now, status = self._context.clock(), gang.read_status()
        if not retrying.may_be_retried(
            workflow, node.name, final_cause=None, started=True, default_retry=None, now=now
        ):
            return
        result = step_result.of_end(status)
        await self._write(resources.TASK_SETS.path(*key, "status"), tasks, node.id, result)
        # Argo drops a reconcile that this write overtakes. If that reconcile had taken another
        # step's result out of the WorkflowTaskSet, the result would be lost.
        if len(tasks.spec.tasks) == 1 and not is_compressed:
            result["finishedAt"] = status.finished_at
            await self._write(resources.WORKFLOWS.path(*key), workflow, node.id, result)

    async def _write(self, path: str, read: Object, node_id: str, node: dict[str, Any]) -> None:
        unchanged = {"resourceVersion": read.metadata.resource_version}
        await self._client.patch(
            path, {"metadata": unchanged, "status": {"nodes": {node_id: node}}}
        )
