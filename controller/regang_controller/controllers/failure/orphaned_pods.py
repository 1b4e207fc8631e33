"""Ends the pods of a node that can no longer be running them. Argo would wait for ever."""

import asyncio
import logging

from regang.api import names, resources
from regang.api.model import seconds
from regang.api.outcome import Outcome
from regang.api.policy import PolicySpec
from regang.argo import held
from regang.argo.rerun_count import Reruns
from regang.argo.workflow import Workflow
from regang.groups import silent_nodes
from regang.groups.membership import GangKey, gang_key
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.meta import Key, epoch, timestamp
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure import scope
from regang_controller.runtime.index import Index
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services.opt_out import has_opted_out
from regang_controller.services.retry_predictor import RetryPredictor

log = logging.getLogger(__name__)

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_PLUGIN = "regang"
# A kubelet that restarts may delete its Node and register again, with its containers alive.
_REREGISTRATION = 5.0
_RECHECK = 2.0


def fencing(node: Node, policy: PolicySpec) -> tuple[float, str] | None:
    """Returns the time from which the node's pods count as dead, and why."""
    ready = node.condition("Ready")
    if ready is None or ready.status == "True":
        return None
    if any(taint.key == _OUT_OF_SERVICE for taint in node.spec.taints):
        return 0, "is out of service"
    if policy.dead_node_timeout and ready.status == "Unknown" and ready.last_transition_time:
        due = epoch(ready.last_transition_time) + seconds(policy.dead_node_timeout)
        return due, f"has been unreachable for {policy.dead_node_timeout}"
    return None


def _runs_our_plugin(pod: Pod) -> bool:
    is_agent = pod.metadata.labels.get(names.ARGO_COMPONENT) == "agent"
    return is_agent and any(each.name == _PLUGIN for each in pod.spec.containers)


def _gang_if_placed(pod: Pod) -> GangKey | None:
    return gang_key(pod) if pod.spec.node_name and names.GANG in pod.metadata.labels else None


def _is_evicted(pod: Pod) -> bool:
    """Returns whether this is a member or an agent that a taint has evicted, and that lingers."""
    if not silent_nodes.was_evicted(pod) or held.has_ended(pod):
        return False
    return names.GANG in pod.metadata.labels or _runs_our_plugin(pod)


class OrphanedPodReconciler:
    """Fails the pods of a node that is deleted, out of service or unreachable for too long.

    It also fails a gang's member that Kubernetes has evicted from an unreachable node, once its
    peers have ended.
    """

    def __init__(self, leader: LeaderContext, predictor: RetryPredictor) -> None:
        self._leader = leader
        self._context = leader.context
        self._predictor = predictor
        self._queue = WorkQueue("fenced", self._reconcile)
        self._evictions: WorkQueue[Key] = WorkQueue("evicted", self._reconcile_eviction)
        self._members: Index[GangKey, Pod] = Index(_gang_if_placed)

    async def run(self) -> None:
        context = self._context
        context.policies.listeners.append(self._wake_all)
        try:
            with context.nodes.subscribe(self._on_node), context.pods.subscribe(self._on_pod):
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._evictions.run(workers=2))
                    await self._queue.run(workers=2)
        finally:
            context.policies.listeners.remove(self._wake_all)

    def _wake_all(self) -> None:
        for node in self._context.nodes.items.values():
            self._on_node(None, node)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new is None and old:
            self._queue.add_after(old.metadata.name, _REREGISTRATION)
        elif new and fencing(new, self._context.policies.current):
            self._queue.add(new.metadata.name)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._members.update(old, new)
        if new and _is_evicted(new):
            self._evictions.add(new.key)
        newly_placed = new and new.spec.node_name and not (old and old.spec.node_name)
        if new and newly_placed and not self._context.nodes.get("", new.spec.node_name):
            self._queue.add_after(new.spec.node_name, _REREGISTRATION)

    async def _reconcile(self, name: str) -> None:
        context = self._context
        here = [pod for pod in context.pods.items.values() if pod.spec.node_name == name]
        pods = [pod for pod in here if not held.has_ended(pod) and scope.is_watched(context, pod)]
        agents = [pod for pod in here if _runs_our_plugin(pod)]
        if not (pods or agents):
            return
        # This ends running work, so the node is read afresh.
        node = await self._leader.client.find(resources.NODES.path("", name), Node)
        fenced = fencing(node, context.policies.current) if node else (0, "was deleted")
        if fenced is None:
            return
        due, why = fenced
        if due > context.clock():
            self._queue.add_after(name, due - context.clock())
            return
        for agent in agents:
            # Argo hears of a gang's end only from its agent, and replaces only one that is gone.
            if context.policies.enforces(agent.metadata.namespace):
                path = resources.PODS.path(*agent.key)
                await self._leader.client.delete(path, uid=agent.metadata.uid, grace=0)
        for pod in pods:
            if await self._gains_by_ending(pod):
                await self._end(pod, f"node {name} {why}")

    async def _reconcile_eviction(self, key: Key) -> None:
        """Ends an evicted member or agent, whose deletion an unreachable kubelet cannot finish."""
        context, client = self._context, self._leader.client
        pod = context.pods.get(*key)
        if not (pod and _is_evicted(pod) and context.policies.enforces(key[0])):
            return
        # Its node and its peers change without any change to it.
        self._evictions.add_after(key, _RECHECK)
        name, is_agent = pod.spec.node_name, _runs_our_plugin(pod)
        if not (self._is_silent(name) and (is_agent or self._has_outlived_its_gang(pod))):
            return
        if not silent_nodes.is_silent(await client.find(resources.NODES.path("", name), Node)):
            return
        if is_agent:
            await client.delete(resources.PODS.path(*key), uid=pod.metadata.uid, grace=0)
        else:
            await self._end(pod, f"node {name} stopped answering, and Kubernetes evicted the pod")

    def _has_outlived_its_gang(self, pod: Pod) -> bool:
        gang = _gang_if_placed(pod)
        if gang is None or not scope.is_watched(self._context, pod):
            return False
        return silent_nodes.peers_have_ended(self._members[gang], self._is_silent)

    def _is_silent(self, node: str) -> bool:
        return silent_nodes.is_silent(self._context.nodes.get("", node))

    async def _gains_by_ending(self, pod: Pod) -> bool:
        """Returns whether failing the pod would end its gang or bring a retry.

        Otherwise Kubernetes' own pod collector ends it, as it would without us.
        """
        policies = self._context.policies
        if not policies.enforces(pod.metadata.namespace):
            return False
        if names.GANG in pod.metadata.labels:
            return True
        if not scope.argo_is_waiting(pod):
            return False
        outcome = await self._predictor.of(pod, None, self._context.clock())
        if outcome == Outcome.RERUN:
            return await self._has_rerun_left(pod)
        return outcome == Outcome.RESHAPED

    async def _has_rerun_left(self, pod: Pod) -> bool:
        client, policy = self._leader.client, self._context.policies.current.default_retry
        key = pod.metadata.namespace, pod.metadata.labels[names.ARGO_WORKFLOW]
        workflow = await client.find(resources.WORKFLOWS.path(*key), Workflow)
        if not (policy and workflow) or await has_opted_out(client, workflow):
            return False
        reruns = Reruns.of(workflow.metadata, workflow.status.started_at or "")
        return reruns.count(pod.metadata) < policy.limit

    async def _end(self, pod: Pod, message: str) -> None:
        disrupted = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": f"{names.ENDED_BY_REGANG}NodeFenced",
            "message": message,
            "lastTransitionTime": timestamp(self._context.clock()),
        }
        patch = {
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"phase": "Failed", "conditions": [disrupted]},
        }
        with ignore_status(404):
            path = resources.PODS.path(*pod.key, "status")
            await self._leader.client.patch(path, patch, content_type=STRATEGIC)
            log.info("ended %s: %s", "/".join(pod.key), message)
