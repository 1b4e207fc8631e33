"""Adding, breaking and healing nodes."""

import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from regang_sandbox.api import Api, ApiError, Object
from regang_sandbox.nodes import slices
from regang_sandbox.nodes.driver import DRA_GPUS
from regang_sandbox.nodes.faults import ALLOCATABLE_LAG, NODE_MONITOR_LAG, SIMULATED, Fault
from regang_sandbox.nodes.kubelet import ready_condition
from regang_sandbox.nodes.simulator import Simulator
from regang_sandbox.processes import LOOPBACK
from regang_sandbox.tools import kubernetes_version
from regang_sandbox.waiting import until

GPU = "nvidia.com/gpu"


def node_object(
    name: str,
    *,
    gpus: int = 8,
    cpu: int | str = 64,
    memory: str = "512Gi",
    pods: int = 110,
    resources: Mapping[str, int | str] | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Object] = (),
) -> Object:
    """A Ready node with no kubelet behind it."""
    room = {"cpu": cpu, "memory": memory, "pods": pods, "ephemeral-storage": "1Ti"}
    room |= ({GPU: gpus} if gpus else {}) | dict(resources or {})
    capacity = {resource: str(amount) for resource, amount in room.items()}
    known = {"hostname": name, "os": "linux", "arch": "amd64"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {f"kubernetes.io/{k}": v for k, v in known.items()} | dict(labels or {}),
        },
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [ready_condition()],
            "nodeInfo": {"bootID": str(uuid.uuid4()), "kubeletVersion": f"v{kubernetes_version()}"},
        },
    }


def drain(api: Api, node: str) -> list[str]:
    """Cordons the node and evicts its pods. Returns the names of those pods."""
    api.patch("Node", node, {"spec": {"unschedulable": True}})
    unfinished = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
    evicted = []
    for pod in api.list("Pod", "", fields=unfinished):
        try:
            api.evict(pod["metadata"]["name"], pod["metadata"]["namespace"])
            evicted.append(pod["metadata"]["name"])
        except ApiError as error:
            if error.status != 404:
                raise
    return evicted


def heal(api: Api, node: str) -> None:
    """Ends the node's fault and its cordon. A quarantine is regang's, and stays."""
    Fault().inflict(api, node)
    api.patch("Node", node, {"spec": {"unschedulable": None}})


class Nodes:
    """Each method returns once the node behaves as asked."""

    def __init__(self, api: Api, simulator: Simulator) -> None:
        self._api = api
        self._simulator = simulator

    def add(
        self,
        *names: str,
        inert: bool = False,
        gpus: int = 8,
        dra: bool = False,
        clique: str = "",
        **shape: Any,
    ) -> list[str]:
        """`shape` is as for `node_object`. On an inert node, bound pods stay Pending.

        With `dra`, the GPUs are in a ResourceSlice and not in `allocatable`. With `clique`, the
        nodes are in that NVLink rack, and each publishes a ComputeDomain's channel.
        """
        if dra:
            self._api.apply(slices.device_class(slices.GPU_CLASS, slices.GPU_DRIVER, "gpu"))
        if clique:
            shape["labels"] = {slices.CLIQUE: clique, **shape.get("labels", {})}
            channels = slices.device_class(slices.CHANNEL_CLASS, slices.CHANNEL_DRIVER, "channel")
            self._api.apply(channels)

        def create(node: Object) -> str:
            node = self._api.create(node)
            if dra:
                self._api.create(slices.gpu_slice(node, gpus))
            if clique:
                self._api.create(slices.channel_slice(node))
            return str(node["metadata"]["uid"])

        objects = [node_object(name, gpus=0 if dra else gpus, **shape) for name in names]
        if not inert:
            self._simulator.start()
            for node in objects:
                node["metadata"]["annotations"] = {SIMULATED: "true"}
                if dra:
                    node["metadata"]["annotations"][DRA_GPUS] = str(gpus)
                node["status"]["addresses"] = [{"type": "InternalIP", "address": LOOPBACK}]
                endpoint = {"kubeletEndpoint": {"Port": self._simulator.port}}
                node["status"]["daemonEndpoints"] = endpoint
        with ThreadPoolExecutor(8) as pool:
            uids = set(pool.map(create, objects))
        if not inert:
            kubelets = self._simulator.kubelets
            until(lambda: uids <= {k.uid for k in list(kubelets.values())}, "the kubelets to start")
        return list(names)

    def unhealthy(
        self, name: str, *, lag: float | None = ALLOCATABLE_LAG, healthy: int = 0
    ) -> None:
        """Devices are refused at once; `allocatable` follows after `lag` seconds, or never."""
        self._inflict(name, Fault("unhealthy", lag, healthy))

    def black_hole(self, name: str) -> None:
        """One device fell off the bus: the others look free, yet every pod for them is refused."""
        self._inflict(name, Fault("black-hole"))

    def reboot(self, name: str, *, lag: float | None = ALLOCATABLE_LAG) -> None:
        """Pods are lost and the boot id changes. The devices are gone until `heal`."""
        self._inflict(name, Fault("reboot", lag))

    def shut_down(self, name: str) -> None:
        """A graceful shutdown, as when a spot instance is taken back."""
        self._inflict(name, Fault("shutdown"))

    def kill(self, name: str, *, lag: float | None = NODE_MONITOR_LAG) -> None:
        """The node loses power. Its pods' statuses freeze, and Ready is Unknown after `lag`."""
        self._inflict(name, Fault("dead", lag))

    def drain(self, name: str) -> list[str]:
        return drain(self._api, name)

    def delete(self, name: str) -> None:
        self._api.delete("Node", name)
        until(lambda: name not in self._simulator.kubelets, f"the kubelet of {name} to stop")

    def heal(self, name: str) -> None:
        heal(self._api, name)
        self._settle(name, Fault())

    def _inflict(self, name: str, fault: Fault) -> None:
        fault.inflict(self._api, name)
        self._settle(name, fault)

    def _settle(self, name: str, fault: Fault) -> None:
        kubelet, call = self._simulator.kubelets[name], self._simulator.background.call
        until(lambda: call(lambda: kubelet.fault == fault and kubelet.settled), f"{name}: {fault}")
