"""Counts the kubelet's evidence from pods that regang does not look after, such as a Job's.

It reads the pod cache and reports strikes. It never writes to such a pod or reads its log.
"""

import asyncio

from regang.kube.pods import Pod
from regang.verdict import Evidence, failed_at
from regang_controller.cluster import Cluster
from regang_controller.failures import scope
from regang_controller.health.loop import NodeHealth
from regang_controller.health.witnesses import Witnesses

# A new leader counts failures this recent, in case the last one died before it could.
_REVISIT = 600


class OtherPods:
    def __init__(self, cluster: Cluster, witnesses: Witnesses, health: NodeHealth) -> None:
        self._cluster = cluster
        self._witnesses = witnesses
        self._health = health

    async def run(self) -> None:
        with self._cluster.pods.subscribe(self._on_pod):
            await asyncio.Future()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.status.phase != "Failed" or (old and old.finished):
            return
        if not self._counts(new):
            return
        now = self._cluster.clock()
        # A failure that we saw happen is timed by our clock, not by its kubelet's.
        at = now if old else min(failed_at(new) or now, now)
        if now - at >= _REVISIT:
            return
        verdict = self._cluster.judge.without_logs(new)
        if verdict is None or verdict.evidence != Evidence.PLATFORM:
            return
        if failure := self._witnesses.testimony(new, verdict, at):
            self._health.report(new.spec.node_name, failure)

    def _counts(self, pod: Pod) -> bool:
        return (
            self._cluster.policies.covers(pod.metadata.namespace)
            # The failures loop reports these.
            and not scope.is_watched(self._cluster, pod)
            and self._witnesses.was_scheduled(pod)
            # Its owner chose when it ends, and a kubelet reports the containers it removed as lost.
            and not pod.metadata.deletion_timestamp
        )
