"""Returning a steered retry to kube-scheduler, which can queue it fairly beside its own pods."""

import logging

from regang.api.resources import PODS
from regang.argo.recreate import recreate
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_WHY = "other pods wait for the same devices, so Argo will recreate this one for kube-scheduler"


class Fallback:
    """Has Argo make a steered retry again, this time for kube-scheduler."""

    def __init__(self, leader: LeaderContext) -> None:
        self._leader = leader
        self._queue: WorkQueue[tuple[Key, str]] = WorkQueue("handing-back", self._send)

    def hand_back(self, pod: Pod) -> None:
        self._queue.add((pod.key, pod.metadata.uid))

    async def run(self) -> None:
        await self._queue.run(workers=4)

    async def _send(self, wanted: tuple[Key, str]) -> None:
        key, uid = wanted
        pod = self._leader.context.pods.get(*key)
        if pod is None or pod.metadata.uid != uid or not pod.awaits_node:
            return
        if await recreate(self._leader.client, pod):
            log.info("%s: %s", "/".join(key), _WHY)
            self._leader.events.emit(PODS, pod.metadata, "HandedBack", _WHY, warning=False)
        else:
            self._queue.add_after(wanted, 0.5)
