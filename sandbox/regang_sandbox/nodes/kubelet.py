"""One simulated node: it admits pods, suffers faults and reports its status."""

import asyncio
import uuid
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from regang_sandbox.api import Object
from regang_sandbox.nodes import admission, outcomes, statuses
from regang_sandbox.nodes.connection import STRATEGIC
from regang_sandbox.nodes.driver import Driver
from regang_sandbox.nodes.faults import Fault
from regang_sandbox.nodes.statuses import is_terminal
from regang_sandbox.nodes.worker import Worker

if TYPE_CHECKING:
    from regang_sandbox.nodes.simulator import Simulator

_READY = ("True", "KubeletReady", "kubelet is posting ready status")
_READINESS = {
    "shutdown": ("False", "KubeletNotReady", "node is shutting down"),
    "dead": ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."),
}


def ready_condition(fault: str = "none") -> Object:
    status, reason, message = _READINESS.get(fault, _READY)
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), statuses.now())
    return {"type": "Ready", "status": status, "reason": reason, "message": message} | times


class Kubelet:
    def __init__(self, simulator: Simulator, node: Object) -> None:
        self.name: str = node["metadata"]["name"]
        self.uid: str = node["metadata"]["uid"]
        self.fault = Fault()
        self.settled = True
        """Whether the node's status shows all of the fault that it shows at once."""
        self.workers: dict[str, Worker] = {}
        self.driver = Driver(simulator, node)
        self._simulator = simulator
        self._capacity = admission.amounts(node["status"]["allocatable"])
        self._devices = {r: n for r, n in self._capacity.items() if admission.is_device(r)}
        self._reporting: asyncio.Task[None] | None = None

    def see_node(self, node: Object) -> None:
        before, self.fault = self.fault, Fault.of(node)
        if self.fault == before:
            return
        self.driver.fault = self.fault
        if self.fault.kind != before.kind:
            self._strike(before)
        if self._reporting:
            self._reporting.cancel()
        self.settled = False
        self._reporting = self._simulator.spawn(self._report(before))

    def see_pod(self, pod: Object, exists: bool) -> None:
        uid = pod["metadata"]["uid"]
        if not exists:
            if worker := self.workers.pop(uid, None):
                worker.abandon()
        elif worker := self.workers.get(uid):
            worker.see(pod)
        elif self.fault.kind != "dead":
            self._admit(pod)

    def abandon(self) -> None:
        for worker in self.workers.values():
            worker.abandon()
        if self._reporting:
            self._reporting.cancel()

    def _admit(self, pod: Object) -> None:
        active = [worker for worker in self.workers.values() if worker.active]
        used: Counter[str] = sum((worker.requests for worker in active), Counter())
        worker = self.workers[pod["metadata"]["uid"]] = Worker(self._simulator, pod, self.driver)
        if is_terminal(pod["status"]):
            # A bind may land on a pod that has ended meanwhile. No kubelet admits or starts it.
            worker.start(None)
            return
        refusal = admission.refuse_for_fault(worker.requests, used, self.fault)
        if overcommit := admission.refuse_for_room(worker.requests, used, self._capacity):
            self._simulator.overcommits.append([pod, *(other.pod for other in active)])
        worker.start(refusal or overcommit or self._simulator.outcome_for(pod))

    def _strike(self, before: Fault) -> None:
        """What the fault does to the pods that are already here."""
        for worker in self.workers.values():
            device = next(filter(admission.is_device, worker.requests), None)
            if self.fault.kind == "dead":
                worker.power_off()
            elif self.fault.kind == "shutdown":
                worker.end(outcomes.NODE_SHUTDOWN)
            elif self.fault.kind == "reboot" and device:
                # A kubelet admits its pods anew when it starts, before device plugins register.
                refusal = outcomes.no_healthy_devices(device)
                lost = outcomes.LOST_IN_REBOOT
                worker.end(replace(lost, pod_reason=refusal.reason, pod_message=refusal.message))
            elif self.fault.kind == "reboot":
                worker.end(outcomes.LOST_IN_REBOOT)
            if before.kind == "dead":
                worker.report(True)
        if before.kind == "dead":
            self._simulator.replay(self)

    async def _report(self, before: Fault) -> None:
        fault = self.fault
        status: Object = {}
        if fault.kind == "dead" and fault.lag != 0:
            # Nothing shows that the node is dead until its heartbeats have been missed.
            self.settled = True
            if fault.lag is None:
                return
            await asyncio.sleep(fault.lag)
        if {fault.kind, before.kind} & _READINESS.keys():
            status["conditions"] = [ready_condition(fault.kind)]
        if fault.kind != before.kind and (fault.kind == "reboot" or before.kind in _READINESS):
            status["nodeInfo"] = {"bootID": str(uuid.uuid4())}
        if fault.kind in ("none", "black-hole"):
            lost = int(fault.kind == "black-hole")
            status["capacity"] = {r: str(n) for r, n in self._devices.items()}
            status["allocatable"] = {r: str(n - lost) for r, n in self._devices.items()}
            await self.driver.offer(self.driver.gpus - lost)
        await self._patch(status)
        self.settled = True
        if fault.kind in ("unhealthy", "reboot") and fault.lag is not None:
            await asyncio.sleep(fault.lag)
            await self.driver.offer(fault.healthy)
            left = dict.fromkeys(self._devices, str(fault.healthy))
            await self._patch(
                {"allocatable": left} | ({"capacity": left} if fault.kind == "reboot" else {})
            )

    async def _patch(self, status: Object) -> None:
        path, patch = f"/api/v1/nodes/{self.name}/status", {"status": status}
        await self._simulator.connection.insist("PATCH", path, patch, STRATEGIC, self.name)
