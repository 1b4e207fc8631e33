"""Sends the writes that filters need before a bind, and tracks the gangs that wait for them."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from regang.kube.client import Client, ignore_status
from regang.kube.pods import Pod
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.filters.interface import PreBind, Write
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
    """Holds each gang's pre-binds, by filter name, from their writes to the bind or the undo."""

    def __init__(self, client: Client, filter_names: Iterable[str]) -> None:
        self._client = client
        self._queues = {name: WorkQueue(f"scheduler-{name}", self._send) for name in filter_names}
        self._started: dict[PodGroupInfo, _Started] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in self._queues.values():
                tasks.create_task(queue.run(workers=8))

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
        started.status = still_awaited(started.pre_binds) if current else None
        if started.status is None:
            started.ended = True
            nodes = (node for each in started.pre_binds.values() for node in each.failed_nodes())
            failed = dict.fromkeys(nodes)
            earlier = (node for node in gang.provisioning_failed_on if node not in failed)
            gang.provisioning_failed_on = (*earlier, *failed)[-_FAILED_NODES_KEPT:]

    def awaited_by(self, gang: PodGroupInfo) -> tuple[Status, float] | None:
        """Returns what the gang still waits for, and until when."""
        started = self._started.get(gang)
        return (started.status, started.until) if started and started.status else None

    def take(self, gang: PodGroupInfo) -> Mapping[str, PreBind]:
        """Stops tracking the gang's pre-binds. The caller must pass them to `undo` in the end."""
        started = self._started.pop(gang, None)
        return started.pre_binds if started else {}

    def undo(self, pre_binds: Mapping[str, PreBind], bound: Collection[Pod] = ()) -> None:
        """Gives back what was taken for any pod but those bound."""
        for name, pre_bind in pre_binds.items():
            for write in pre_bind.undo(bound):
                self._queues[name].add(write)

    async def _send(self, write: Write) -> None:
        with ignore_status(404, 409):
            await write(self._client)


def still_awaited(pre_binds: Mapping[str, PreBind]) -> Status | None:
    """Returns the status of the first pre-bind that has yet to take effect."""
    return next(filter(None, (each.waiting() for each in pre_binds.values())), None)
