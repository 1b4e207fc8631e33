"""Pods and their statuses."""

from typing import Any

import msgspec

from regang.kube.meta import Condition, Object, PartialStruct, epoch
from regang.kube.podspec import Container, PodSpec, Quantities, Resources


class Waiting(PartialStruct):
    reason: str = ""
    message: str = ""


class Running(PartialStruct):
    started_at: str | None = None


class Terminated(PartialStruct):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    started_at: str | None = None
    finished_at: str | None = None


class ContainerState(PartialStruct):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class DeviceHealth(PartialStruct):
    health: str = ""


class AllocatedDevices(PartialStruct):
    name: str = ""
    resources: tuple[DeviceHealth, ...] = ()


class ContainerStatus(PartialStruct):
    name: str = ""
    image: str = ""
    state: ContainerState = msgspec.field(default_factory=ContainerState)
    last_state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: Quantities | None = None
    allocated_resources_status: tuple[AllocatedDevices, ...] = ()


class PodStatus(PartialStruct):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: Quantities | None = None


class Pod(Object):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def awaits_node(self) -> bool:
        return not (self.spec.node_name or self.finished or self.metadata.deletion_timestamp)

    @property
    def deleted_at(self) -> float | None:
        """When the pod's deletion was asked for, which is when its containers get SIGTERM."""
        meta = self.metadata
        if meta.deletion_timestamp is None:
            return None
        return epoch(meta.deletion_timestamp) - (meta.deletion_grace_period_seconds or 0)

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == kind), None)

    def devices(self) -> list[str]:
        """The devices that any container asks for, such as nvidia.com/gpu."""
        containers = self.spec.containers + self.spec.init_containers
        return list(dict.fromkeys(name for each in containers for name in devices_of(each)))


def failed_unbound(reason: str, message: str) -> dict[str, Any]:
    """The status, as a strategic patch, that ends a pod which has no kubelet to do so."""
    # Karpenter keeps a node for any unbound pod that reads Unschedulable, whatever its phase.
    unwanted = {"type": "PodScheduled", "status": "False", "reason": reason}
    return {"phase": "Failed", "reason": reason, "message": message, "conditions": [unwanted]}


def is_device(resource: str) -> bool:
    """Kubernetes' test for an extended resource."""
    return "/" in resource and "kubernetes.io/" not in resource


def devices_of(container: Container) -> list[str]:
    asked = container.resources.limits | container.resources.requests
    return [name for name, count in asked.items() if is_device(name) and str(count) != "0"]
