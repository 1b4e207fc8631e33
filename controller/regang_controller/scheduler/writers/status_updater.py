"""Telling each waiting pod why it waits. These writes give way to binds."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from regang.api.resources import PODS
from regang.kube.backoff import exponential
from regang.kube.client import STRATEGIC
from regang.kube.errors import ApiError
from regang.kube.meta import Meta, timestamp
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.runtime.round_robin import RoundRobinQueue
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.decisions import Report
from regang_controller.scheduler.status import WAITING_FOR_CLAIM, WAITING_FOR_GANG

log = logging.getLogger(__name__)

_WRITERS = 8
_PAUSE_WHILE_BINDING = 0.4
_LONGEST_DELAY = 30.0
_DELAY_PER_POD = 0.1
_MESSAGE_LIMIT = 1024


@dataclass(eq=False)
class _PendingReport:
    latest: Report
    published: Report | None = None
    published_at: float = 0.0
    repeats: int = 0
    """How many reports in a row were published in quick succession."""
    timer: asyncio.TimerHandle | None = None
    announced: dict[str, Hashable] = field(default_factory=dict)

    @property
    def delay(self) -> float:
        """The least time between two reports that differ only in their figures."""
        return exponential(self.repeats, base=1, cap=_LONGEST_DELAY)


class StatusUpdater:
    """Writes waiting pods' PodScheduled conditions, and the scheduler's Events."""

    def __init__(self, leader: LeaderContext, binding: Callable[[], bool]) -> None:
        self._leader = leader
        self._binding = binding
        self.pending_reports: dict[PodGroupInfo, _PendingReport] = {}
        self._due: RoundRobinQueue[PodGroupInfo] = RoundRobinQueue()
        self._scheduled: deque[tuple[Meta, str]] = deque(maxlen=5000)
        self._bound = asyncio.Event()

    def report(self, gang: PodGroupInfo, report: Report) -> None:
        """Publishes a new reason at once, and mere new figures ever less often."""
        pending = self.pending_reports.setdefault(gang, _PendingReport(report))
        growing, was = len(report.pods) > len(pending.latest.pods), pending.latest.reason
        pending.latest, told = report, pending.published
        quiet_for = time.monotonic() - pending.published_at
        if report.reason in (WAITING_FOR_GANG, WAITING_FOR_CLAIM):
            # A gang whose members or claims keep coming need never be written to.
            entering = was != report.reason
            delay = 0 if entering else min(pending.delay, _DELAY_PER_POD * len(report.pods))
            wait = max(delay - quiet_for, 1)
            if (growing or entering) and pending.timer:
                pending.timer.cancel()
                pending.timer = None
        elif (
            told is None or told.blocker != report.blocker or told.pods.keys() != report.pods.keys()
        ):
            wait = 0
        else:
            wait = pending.delay - quiet_for
        if told == report:
            return
        if wait <= 0:
            self._publish(gang, pending)
        elif pending.timer is None:
            pending.timer = asyncio.get_running_loop().call_later(
                wait, self._publish, gang, pending
            )

    def forget(self, gang: PodGroupInfo) -> None:
        if (pending := self.pending_reports.pop(gang, None)) and pending.timer:
            pending.timer.cancel()

    def check(self, gang: PodGroupInfo, pod: Pod) -> None:
        """Writes to the pod again if this version of it lacks the published report."""
        pending, uid = self.pending_reports.get(gang), pod.metadata.uid
        report = pending.published if pending else None
        if report and uid in report.pods and not _says(pod, report):
            self._enqueue(gang, uid)

    def scheduled(self, about: Meta, message: str) -> None:
        self._scheduled.append((about, message))
        self._bound.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._announce_binds())
            for _ in range(_WRITERS):
                tasks.create_task(self._write_conditions())

    def _publish(self, gang: PodGroupInfo, pending: _PendingReport) -> None:
        if pending.timer:
            pending.timer.cancel()
        now = time.monotonic()
        calm = now - pending.published_at > 2 * pending.delay
        pending.repeats = 0 if calm else pending.repeats + 1
        pending.published, pending.published_at, pending.timer = pending.latest, now, None
        pending.announced = {k: v for k, v in pending.announced.items() if k in pending.latest.pods}
        for uid in pending.latest.pods:
            self._enqueue(gang, uid)

    def _enqueue(self, gang: PodGroupInfo, uid: str) -> None:
        self._due.put(gang.key.namespace, uid, gang)

    async def _write_conditions(self) -> None:
        while True:
            await self._due.filled()
            await asyncio.sleep(_PAUSE_WHILE_BINDING if self._binding() else 0)
            if self._due:
                uid, gang = self._due.take()
                try:
                    await self._write(gang, uid)
                except ApiError as error:
                    log.debug("cannot mark a pod of %s: %s", gang.key, error)
                    if error.transient:
                        self._enqueue(gang, uid)
                        await asyncio.sleep(0.5)

    async def _write(self, gang: PodGroupInfo, uid: str) -> None:
        pending = self.pending_reports.get(gang)
        if pending is None or (report := pending.published) is None or uid not in report.pods:
            return
        pod = self._leader.context.pods.get(*report.pods[uid])
        if pod is None or pod.metadata.uid != uid or pod.spec.node_name or pod.finished:
            return
        if _says(pod, report):
            pending.announced[uid] = report.blocker
            return
        message = report.message[:_MESSAGE_LIMIT]
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": report.reason,
            "message": message,
        }
        if (before := pod.condition("PodScheduled")) is None or not before.last_transition_time:
            condition["lastTransitionTime"] = timestamp(self._leader.context.clock())
        patch = {
            # Without the version, this could land on a pod that has since been bound.
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [condition], "nominatedNodeName": report.nominated.get(uid)},
        }
        # Read first: the watch may show this write to another writer before it is answered.
        is_new = pending.announced.get(uid) != report.blocker
        await self._leader.client.patch(
            PODS.path(*pod.key, "status"), patch, content_type=STRATEGIC
        )
        if is_new:
            pending.announced[uid] = report.blocker
            self._leader.events.emit(PODS, pod.metadata, "FailedScheduling", message)

    async def _announce_binds(self) -> None:
        while True:
            await self._bound.wait()
            await asyncio.sleep(0.25)
            self._bound.clear()
            while self._scheduled and not self._binding():
                about, message = self._scheduled.popleft()
                self._leader.events.emit(PODS, about, "Scheduled", message, warning=False)
                await asyncio.sleep(0.004)
            if self._scheduled:
                self._bound.set()


def _says(pod: Pod, report: Report) -> bool:
    condition = pod.condition("PodScheduled")
    return (
        condition is not None
        and (condition.reason, condition.message)
        == (report.reason, report.message[:_MESSAGE_LIMIT])
        and pod.status.nominated_node_name == report.nominated.get(pod.metadata.uid, "")
    )
