"""Sends the writes that filters need before a bind, and tracks the gangs that wait for them."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from regang.kube.client import Client, ignore_status
from regang.kube.pods import Pod
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.filters.interface import Filter, PreBind, Write
from regang_controller.scheduler.status import Status

_FAILED_NODES_KEPT = 64


@dataclass
class _Started:
    pre_binds: Mapping[str, PreBind]
    version: int
    until: float
    status: Status | None = None
    """What was still awaited at the last review."""
    ended: bool = False


class PreBinder:
    """Holds each gang's pre-binds, by filter name, from their writes until the next plan."""

    def __init__(self, client: Client, filter_names: Iterable[str]) -> None:
        self._client = client
        self._queues = {name: WorkQueue(f"scheduler-{name}", self._send) for name in filter_names}
        self._started: dict[PodGroupInfo, _Started] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in self._queues.values():
                tasks.create_task(queue.run(workers=32))

    def start(self, gang: PodGroupInfo, pre_binds: Mapping[str, PreBind], until: float) -> None:
        self._started[gang] = _Started(pre_binds, gang.version, until)
        for name, pre_bind in pre_binds.items():
            for write in pre_bind.writes():
                self._queues[name].add(write)

    def review(self, gang: PodGroupInfo, now: float) -> None:
        """Ends the gang's wait if its writes have taken effect, failed, or gone out of date."""
        if (started := self._started.get(gang)) is None or started.ended:
            return
        current = started.version == gang.version and now < started.until
        started.status = still_awaited(started.pre_binds, now) if current else None
        if started.status is None:
            started.ended = True
            nodes = (node for each in started.pre_binds.values() for node in each.failed_nodes())
            failed = dict.fromkeys(nodes)
            earlier = (node for node in gang.provisioning_failed_on if node not in failed)
            gang.provisioning_failed_on = (*earlier, *failed)[-_FAILED_NODES_KEPT:]
            for each in started.pre_binds.values():
                for uid, text in each.refusals().items():
                    gang.note_refusal(uid, text, now)

    def awaited_by(self, gang: PodGroupInfo) -> tuple[Status, float] | None:
        """Returns what the gang still waits for, and when to review it at the latest."""
        started = self._started.get(gang)
        if started is None or started.status is None:
            return None
        return started.status, next_review(started.pre_binds, started.until)

    def stop(self, gang: PodGroupInfo) -> None:
        """Stops tracking the gang's pre-binds, and cancels the writes that have not been sent."""
        if started := self._started.pop(gang, None):
            for pre_bind in started.pre_binds.values():
                pre_bind.cancel()

    def give_back(self, filters: Iterable[Filter], pods: Collection[Pod]) -> None:
        """Frees whatever the filters have taken for these pending pods."""
        for each in filters if pods else ():
            for write in each.give_back(pods):
                self._queues[each.name].add(write)

    async def _send(self, write: Write) -> None:
        with ignore_status(404, 409):
            await write(self._client)


def still_awaited(pre_binds: Mapping[str, PreBind], now: float) -> Status | None:
    """Returns the status of the first pre-bind that has yet to take effect."""
    statuses = [each.waiting(now) for each in pre_binds.values()]
    return next(filter(None, statuses), None)


def next_review(pre_binds: Mapping[str, PreBind], until: float) -> float:
    """Returns when to look at the pre-binds again if nothing changes."""
    return min([until, *filter(None, (each.recheck_at for each in pre_binds.values()))])
