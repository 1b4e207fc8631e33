"""A simulated node's DRA driver: it prepares claims, and never one device for two of them."""

import asyncio
from typing import TYPE_CHECKING

from regang_sandbox.api import Object
from regang_sandbox.nodes import slices, statuses
from regang_sandbox.nodes.connection import MERGE
from regang_sandbox.nodes.faults import Fault

if TYPE_CHECKING:
    from regang_sandbox.nodes.simulator import Simulator

DRA_GPUS = "sandbox.regang.io/dra-gpus"
_API = "/apis/resource.k8s.io/v1"
# A kubelet syncs a pod once a minute, which is six rounds of its status manager.
_ROUNDS_PER_SYNC = 6


def claim_names(pod: Object) -> list[str]:
    """Returns the names of the pod's ResourceClaims, as far as they have been made."""
    status = pod["status"]
    entries = [
        *pod["spec"].get("resourceClaims", ()),
        *status.get("resourceClaimStatuses", ()),
        status.get("extendedResourceClaimStatus", {}),
    ]
    return [entry["resourceClaimName"] for entry in entries if "resourceClaimName" in entry]


def devices_in(claim: Object) -> set[tuple[str, str, str]]:
    """Returns the driver, pool and name of each device that a claim has to itself."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return {
        (result["driver"], result["pool"], result["device"])
        for result in results
        if not (result.get("adminAccess") or result.get("shareID"))
    }


class Driver:
    """Plays both the kubelet's DRA manager and the driver behind it, for one node."""

    def __init__(self, simulator: Simulator, node: Object) -> None:
        self.fault = Fault()
        self.gpus = int(node["metadata"]["annotations"].get(DRA_GPUS, 0))
        self._simulator = simulator
        self._node = node
        self._name: str = node["metadata"]["name"]
        self._offered, self._generation = self.gpus, 1
        self._prepared: dict[str, list[Object]] = {}
        """The claims in use, by the UID of each pod that uses them."""

    async def offer(self, count: int) -> None:
        """Republishes the node's slice with that many of its GPUs."""
        count = min(count, self.gpus)
        if not self.gpus or count == self._offered:
            return
        self._offered, self._generation = -1, self._generation + 1
        wanted = slices.gpu_slice(self._node, count, self._generation)
        path = f"{_API}/resourceslices/{wanted['metadata']['name']}"
        await self._simulator.connection.insist("PATCH", path, {"spec": wanted["spec"]}, MERGE)
        self._offered = count

    async def prepare(self, pod: Object) -> str:
        """Prepares the pod's claims, or returns why it cannot, in the kubelet's words."""
        metadata, claims = pod["metadata"], []
        for name in claim_names(pod):
            path = f"{_API}/namespaces/{metadata['namespace']}/resourceclaims/{name}"
            code, claim = await self._simulator.connection.send("GET", path, None)
            if code != 200:
                return f"fetch ResourceClaim {name}: {claim['message']}"
            users = claim.get("status", {}).get("reservedFor", ())
            if metadata["uid"] not in [user["uid"] for user in users]:
                return (
                    f"pod {metadata['name']} ({metadata['uid']}) is not allowed to use "
                    f"ResourceClaim {name} ({claim['metadata']['uid']})"
                )
            claims.append(claim)
        for claim in claims:
            if refusal := self._refusal(pod, claim):
                name = claim["metadata"]["name"]
                return f"NodePrepareResources failed for ResourceClaim {name}: {refusal}"
        self._prepared[metadata["uid"]] = claims
        return ""

    def unprepare(self, pod: Object) -> None:
        self._prepared.pop(pod["metadata"]["uid"], None)

    async def complain(self, pod: Object, refusal: str) -> None:
        """Sends the kubelet's Event for a refusal, and waits for the pod's next sync."""
        who = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        event = {
            "metadata": {"generateName": f"{who['name']}."},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod"} | who,
            "type": "Warning",
            "reason": "FailedPrepareDynamicResources",
            "message": f"Failed to prepare dynamic resources: prepare dynamic resources: {refusal}",
            "source": {"component": "kubelet", "host": self._name},
            "count": 1,
        } | dict.fromkeys(("firstTimestamp", "lastTimestamp"), statuses.now())
        path = f"/api/v1/namespaces/{who['namespace']}/events"
        await self._simulator.connection.send("POST", path, event, node=self._name)
        await asyncio.sleep(self._simulator.resend_seconds * _ROUNDS_PER_SYNC)

    def _refusal(self, pod: Object, claim: Object) -> str:
        wanted = devices_in(claim)
        for other in (each for held in self._prepared.values() for each in held):
            uid = other["metadata"]["uid"]
            if uid != claim["metadata"]["uid"] and (shared := wanted & devices_in(other)):
                self._simulator.double_allocations.append([pod, claim, other])
                device = min(shared)[2]
                return f"requested device {device} is already allocated to different claim {uid}"
        working = {"unhealthy": self.fault.healthy, "black-hole": 0, "reboot": 0}
        if self.fault.kind in working:
            healthy = {f"gpu-{index}" for index in range(working[self.fault.kind])}
            for driver, _, device in sorted(wanted):
                if driver == slices.GPU_DRIVER and device not in healthy:
                    return f"error preparing device {device}: GPU is lost"
        return ""
