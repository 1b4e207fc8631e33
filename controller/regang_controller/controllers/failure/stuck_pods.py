"""Deletes a Pending pod that its node has wedged. Argo recreates it without spending a retry."""

import hashlib
import logging

import msgspec
from prometheus_client import Counter

from regang.api import health, names, resources
from regang.argo import held
from regang.argo.recreate import recreate
from regang.kube.meta import Key, epoch, timestamp
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang.verdict import Verdict, classify, never_started
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure import scope
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.nodehealth.controller import NodeHealthReconciler
from regang_controller.runtime.events import warnings_about
from regang_controller.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_RECREATED = Counter(
    "regang_wedged_pods", "Pods deleted because their node could not start them, by rule.", ["rule"]
)

MOST_DELETIONS = 3
_KEPT_PER_NODE = 200


class StuckPodReconciler:
    """Replaces the steps that stay Pending through their node's fault."""

    def __init__(
        self, leader: LeaderContext, attribution: NodeAttribution, node_health: NodeHealthReconciler
    ) -> None:
        self._leader = leader
        self._context = leader.context
        self._attribution = attribution
        self._health = node_health
        self._grace = leader.context.settings.wedged_after
        self._queue = WorkQueue("wedged", self._reconcile)

    async def run(self) -> None:
        with self._context.pods.subscribe(self._on_pod):
            await self._queue.run(workers=1)

    def _on_pod(self, _old: Pod | None, new: Pod | None) -> None:
        if new and (due := self._due(new)) is not None:
            self._queue.add_after(new.key, due - self._context.clock())

    def _due(self, pod: Pod) -> float | None:
        if pod.status.phase != "Pending" or not pod.status.start_time or held.reason(pod):
            return None
        # Nothing would bring another kind of pod back.
        comes_back = scope.argo_is_waiting(pod) or pod.owner("Gang")
        if not comes_back or pod.metadata.deletion_timestamp:
            return None
        return epoch(pod.status.start_time) + self._grace + 1

    async def _reconcile(self, key: Key) -> None:
        pod, now = self._context.pods.get(*key), self._context.clock()
        if pod is None or (due := self._due(pod)) is None:
            return
        # Events come with no change to the pod, so it is looked at again while it stays Pending.
        self._queue.add_after(key, due - now if due > now else self._grace)
        if due > now or not scope.is_watched(self._context, pod) or not never_started(pod):
            return
        rules = self._context.policies.current.rules
        events = await warnings_about(self._leader.client, pod.metadata)
        verdict = classify(pod, now=now, rules=rules, events=events, grace=self._grace)
        if verdict and verdict.cause == "infrastructure":
            await self._recreate(pod, verdict, now)

    async def _recreate(self, pod: Pod, verdict: Verdict, now: float) -> None:
        step = _digest(pod)
        records = (health.read(node) for node in self._context.nodes.items.values())
        deletions = sum(each.pod == step for record in records for each in record.recreated)
        if not self._context.policies.enforces(pod.metadata.namespace):
            self._tell(pod, f"{verdict.summary}. In Enforce mode, regang would delete the pod")
            return
        if deletions >= MOST_DELETIONS:
            self._tell(pod, f"{verdict.summary}. It has been recreated {deletions} times already")
            return
        path = resources.NODES.path("", pod.spec.node_name)
        if (node := await self._leader.client.find(path, Node)) is None:
            return
        # Counted first, so that a crash can only lower the number of deletions.
        record = health.read(node)
        recreated = (*record.recreated, health.Strike(timestamp(now), verdict.rule, step))
        record = msgspec.structs.replace(record, recreated=recreated[-_KEPT_PER_NODE:])
        await self._leader.client.patch(
            path, health.patch(node, record, tainted=health.is_tainted(node))
        )
        self._context.failed_nodes.note(pod)
        if self._attribution.was_scheduled(pod) and (
            failure := self._attribution.node_failure(pod, verdict, now)
        ):
            self._health.report(pod.spec.node_name, failure)
        if await recreate(self._leader.client, pod):
            _RECREATED.labels(verdict.rule).inc()
            self._tell(pod, f"{verdict.summary}. regang deleted the pod so that it starts afresh")

    def _tell(self, pod: Pod, message: str) -> None:
        log.info("%s: %s", "/".join(pod.key), message)
        self._leader.events.emit(resources.PODS, pod.metadata, "Wedged", message)


def _digest(pod: Pod) -> str:
    """Returns a key that all the pods of one workflow node share."""
    owners = [owner.uid for owner in pod.metadata.owner_references]
    node_id = pod.metadata.annotations.get(names.ARGO_NODE_ID, pod.metadata.name)
    return hashlib.sha256(repr((pod.key[0], owners, node_id)).encode()).hexdigest()[:12]
