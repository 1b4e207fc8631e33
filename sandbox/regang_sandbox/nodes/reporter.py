"""The kubelet's status manager, for one pod: it writes until the API server agrees with it."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from regang_sandbox.api import Object
from regang_sandbox.nodes import statuses
from regang_sandbox.nodes.connection import STRATEGIC

if TYPE_CHECKING:
    from regang_sandbox.nodes.simulator import Simulator


class Reporter:
    def __init__(self, simulator: Simulator, pod: Object) -> None:
        self._simulator = simulator
        self._pod = pod
        self._changed = asyncio.Event()
        self._unsent = False
        self._insisted = False
        self._later: Object | None = None
        self.own: Object = {}
        metadata = pod["metadata"]
        self._path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"

    def set(self, status: Object, later: Object | None = None) -> None:
        """`later` takes the place of `status` once someone labels or annotates the pod."""
        self.own, self._later = status, later
        self._unsent, self._insisted = True, False
        self._changed.set()

    def see(self, pod: Object) -> None:
        new, old = pod["metadata"], self._pod["metadata"]
        if int(new["resourceVersion"]) < int(old["resourceVersion"]):
            return
        self._pod = pod
        self._changed.set()
        if self._later and any(new.get(key) != old.get(key) for key in ("labels", "annotations")):
            self.set(self._later)

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        due = 0.0
        while True:
            self._changed.clear()
            stale = bool(self.own) and statuses.differ(self.own, self._pod["status"])
            if self._unsent or (stale and (not self._insisted or clock() >= due)):
                await self._write()
                due = clock() + self._simulator.resend_seconds
                continue
            if "deletionTimestamp" in self._pod["metadata"] and self._ended():
                options = {"gracePeriodSeconds": 0, "preconditions": self._identity()}
                await self._simulator.connection.insist(
                    "DELETE", self._path, options, node=self._node
                )
                return
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due if stale else None):
                    await self._changed.wait()

    @property
    def _node(self) -> str:
        return str(self._pod["spec"]["nodeName"])

    def _identity(self) -> Object:
        return {"uid": self._pod["metadata"]["uid"]}

    def _ended(self) -> bool:
        return statuses.is_terminal(self.own) and statuses.is_terminal(self._pod["status"])

    async def _write(self) -> None:
        self._insisted, self._unsent = not self._unsent, False
        patch = {"metadata": self._identity(), "status": statuses.as_patch(self.own)}
        send = self._simulator.connection.send
        code, stored = await send("PATCH", f"{self._path}/status", patch, STRATEGIC, self._node)
        if code == 200:
            self.see(stored)
