"""The fields of a Node that regang reads."""

import msgspec

from regang.kube.meta import Condition, Object, PartialStruct
from regang.kube.podspec import Quantities

_GPU_PRODUCT = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
)


class Taint(PartialStruct):
    """A taint with all its fields, since a patch must write the other taints back whole."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str | None = None


class NodeSpec(PartialStruct):
    """A node's spec."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = msgspec.field(default="", name="providerID")


class NodeInfo(PartialStruct):
    """The software that a node runs, as its kubelet reports it."""

    boot_id: str = msgspec.field(default="", name="bootID")
    kernel_version: str = ""
    kubelet_version: str = ""
    os_image: str = ""


class NodeStatus(PartialStruct):
    """A node's status."""

    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = msgspec.field(default_factory=NodeInfo)


class Node(Object):
    """A Kubernetes node."""

    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def gpu_product(self) -> str:
        """Returns the model of the node's GPUs, as its vendor's or its cloud's label names it."""
        return next(filter(None, map(self.metadata.labels.get, _GPU_PRODUCT)), "")

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == kind), None)

    def advertises(self, resource: str) -> bool:
        """Returns whether the node has any of this resource to allocate."""
        return str(self.status.allocatable.get(resource, 0)) != "0"
