"""Ending pods: a preemptor's victims, a half-bound gang, or one that has waited too long."""

import logging
from typing import Any, NamedTuple

from regang.api import names
from regang.api.resources import PODS
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.meta import timestamp
from regang.kube.pods import Pod, failed_unbound
from regang_controller.context import LeaderContext
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler import metrics

log = logging.getLogger(__name__)

# The reasons of the DisruptionTarget condition. Jobs' failure policies know the first.
PREEMPTED = "PreemptionByScheduler"
HALF_BOUND = f"{names.ENDED_BY_REGANG}HalfBound"
TIMED_OUT = f"{names.ENDED_BY_REGANG}ScheduleTimeout"

_EVENT_REASONS = {PREEMPTED: "Preempted", HALF_BOUND: "HalfBound", TIMED_OUT: "ScheduleTimeout"}


class PendingEviction(NamedTuple):
    """A pod that is to be ended, with the reason and the time of the decision."""

    pod: Pod
    reason: str
    message: str
    at: float


class Evictor:
    """Marks pods with a DisruptionTarget condition, and then deletes or fails them."""

    def __init__(self, leader: LeaderContext) -> None:
        self._leader = leader
        self.pending_evictions: dict[str, PendingEviction] = {}
        """By uid, until the pod is gone or has finished."""
        self._queue = WorkQueue("scheduler-endings", self._send)

    def evict(self, pod: Pod, reason: str, message: str) -> None:
        if (uid := pod.metadata.uid) not in self.pending_evictions:
            self.pending_evictions[uid] = PendingEviction(
                pod, reason, message[:1024], self._leader.context.clock()
            )
            self._queue.add(uid)

    async def run(self) -> None:
        await self._queue.run(workers=16)

    async def _send(self, uid: str) -> None:
        if (eviction := self.pending_evictions.get(uid)) is None:
            return
        pod = self._leader.context.pods.get(*eviction.pod.key)
        if pod is None or pod.metadata.uid != uid or pod.finished:
            return
        client, reason, message = self._leader.client, eviction.reason, eviction.message
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": reason,
            "message": message,
            "lastTransitionTime": timestamp(eviction.at),
        }
        # A pod that is on no node has no kubelet to report its end, and nothing to stop.
        in_place = reason == TIMED_OUT and not pod.spec.node_name
        status: dict[str, Any] = failed_unbound(reason, message) if in_place else {"conditions": []}
        status["conditions"].append(condition)
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        with ignore_status(404):
            await client.patch(PODS.path(*pod.key, "status"), patch, content_type=STRATEGIC)
        if not in_place:
            await client.delete(PODS.path(*pod.key), uid=uid)
        log.info("ended %s: %s", "/".join(pod.key), message)
        metrics.ENDED.labels(reason).inc()
        self._leader.events.emit(PODS, pod.metadata, _EVENT_REASONS[reason], message)
