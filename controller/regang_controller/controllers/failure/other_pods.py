"""Counts the kubelet's evidence from pods that regang does not look after, such as a Job's.

It reads the pod cache and reports strikes. It never writes to such a pod or reads its log.
"""

import asyncio

from regang.kube.pods import Pod
from regang.verdict import Evidence
from regang_controller.context import Context
from regang_controller.controllers.failure import scope
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.failure.timing import failure_time, has_just_failed
from regang_controller.controllers.nodehealth import probe_pod
from regang_controller.controllers.nodehealth.controller import NodeHealthReconciler


class OtherPods:
    """Reports the node of any other pod that its kubelet or runtime has failed."""

    def __init__(
        self, context: Context, attribution: NodeAttribution, health: NodeHealthReconciler
    ) -> None:
        self._context = context
        self._attribution = attribution
        self._health = health

    async def run(self) -> None:
        with self._context.pods.subscribe(self._on_pod):
            await asyncio.Future()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or not has_just_failed(old, new) or not self._counts(new):
            return
        at, is_recent = failure_time(old, new, self._context.clock())
        if not is_recent:
            return
        verdict = self._context.classifier.classify_status(new)
        if verdict is None or verdict.evidence != Evidence.PLATFORM:
            return
        if failure := self._attribution.node_failure(new, verdict, at):
            self._health.report(new.spec.node_name, failure)

    def _counts(self, pod: Pod) -> bool:
        return (
            self._context.policies.covers(pod.metadata.namespace)
            # FailureReconciler reports these.
            and not scope.is_watched(self._context, pod)
            and self._attribution.was_scheduled(pod)
            # The node health loop judges its own probes.
            and not probe_pod.node_of(pod, self._context.settings.namespace)
            # Its owner chose when it ends, and a kubelet reports the containers it removed as lost.
            and not pod.metadata.deletion_timestamp
        )
