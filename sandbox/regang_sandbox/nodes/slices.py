"""The DRA objects of simulated nodes, shaped as NVIDIA's drivers publish them. Pure."""

import uuid

from regang_sandbox.api import Object

GPU_DRIVER = GPU_CLASS = "gpu.nvidia.com"
CHANNEL_DRIVER = "compute-domain.nvidia.com"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
CLIQUE = "nvidia.com/gpu.clique"
_VERSION = "resource.k8s.io/v1"


def device_class(name: str, driver: str, kind: str) -> Object:
    """Builds a class that selects one kind of a driver's devices."""
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    return {
        "apiVersion": _VERSION,
        "kind": "DeviceClass",
        "metadata": {"name": name},
        "spec": {"selectors": [{"cel": {"expression": expression}}]},
    }


def claim_template(name: str, count: int = 1, of_class: str = GPU_CLASS) -> Object:
    """Builds a ResourceClaimTemplate for `count` devices of one class."""
    request = {"name": "devices", "exactly": {"deviceClassName": of_class, "count": count}}
    return {
        "apiVersion": _VERSION,
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }


def gpu_slice(node: Object, count: int, generation: int = 1) -> Object:
    """Builds the slice that offers the node's first `count` GPUs."""
    name = node["metadata"]["name"]
    return _slice(node, GPU_DRIVER, [_gpu(name, index) for index in range(count)], generation)


def channel_slice(node: Object) -> Object:
    """Builds the slice that offers the node's one IMEX channel, which a ComputeDomain claims."""
    attributes = {"type": {"string": "channel"}, "id": {"int": 0}}
    return _slice(node, CHANNEL_DRIVER, [{"name": "channel-0", "attributes": attributes}], 1)


def _gpu(node: str, index: int) -> Object:
    texts = {
        "type": "gpu",
        "productName": "NVIDIA H100 80GB HBM3",
        "architecture": "Hopper",
        "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}')}",
        "resource.kubernetes.io/pcieRoot": f"pci0000:{index // 2:02x}",
    }
    versions = {"driverVersion": "580.95.5", "cudaComputeCapability": "9.0.0"}
    return {
        "name": f"gpu-{index}",
        "attributes": {key: {"string": text} for key, text in texts.items()}
        | {key: {"version": version} for key, version in versions.items()},
        "capacity": {"memory": {"value": "80Gi"}},
    }


def _slice(node: Object, driver: str, devices: list[Object], generation: int) -> Object:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}
    return {
        "apiVersion": _VERSION,
        "kind": "ResourceSlice",
        # With the UID, a node that returns under its old name does not meet its old slice.
        "metadata": {"name": f"{name}-{driver}-{uid[:5]}", "ownerReferences": [owner]},
        "spec": {
            "driver": driver,
            "nodeName": name,
            "pool": {"name": name, "generation": generation, "resourceSliceCount": 1},
            "devices": devices,
        },
    }
