"""The fields of a Pod and its status that regang reads."""

from typing import Any

import msgspec

from regang.kube.meta import Condition, Object, PartialStruct, epoch
from regang.kube.podspec import Container, PodSpec, Quantities, Resources


class Waiting(PartialStruct):
    """The state of a container that has yet to start."""

    reason: str = ""
    message: str = ""


class Running(PartialStruct):
    """The state of a container that runs."""

    started_at: str | None = None


class Terminated(PartialStruct):
    """The state of a container that has ended."""

    exit_code: int = 0
    reason: str = ""
    message: str = ""
    started_at: str | None = None
    finished_at: str | None = None


class ContainerState(PartialStruct):
    """A container's state. At most one field is set."""

    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class DeviceHealth(PartialStruct):
    """The health of one device, as its plugin reports it."""

    health: str = ""


class AllocatedDevices(PartialStruct):
    """The devices that a container was given for one resource."""

    name: str = ""
    resources: tuple[DeviceHealth, ...] = ()


class ContainerStatus(PartialStruct):
    """The kubelet's report on one container."""

    name: str = ""
    image: str = ""
    state: ContainerState = msgspec.field(default_factory=ContainerState)
    last_state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: Quantities | None = None
    allocated_resources_status: tuple[AllocatedDevices, ...] = ()


class PodResourceClaimStatus(PartialStruct):
    """The ResourceClaim that was made from a template. No name means that none is needed."""

    name: str = ""
    resource_claim_name: str = ""


class RequestMapping(PartialStruct):
    """The request of a generated claim that serves one container's extended resource."""

    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedResourceClaimStatus(PartialStruct):
    """The ResourceClaim that a scheduler made for the extended resources that DRA serves."""

    resource_claim_name: str = ""
    request_mappings: tuple[RequestMapping, ...] = ()


class PodStatus(PartialStruct):
    """A pod's status."""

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
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None


class Pod(Object):
    """A Kubernetes pod."""

    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def all_exited_zero(self) -> bool:
        """Whether every container has succeeded, even if the phase does not say so yet."""
        ends = [each.state.terminated for each in self.status.container_statuses]
        return sum(bool(end and end.exit_code == 0) for end in ends) == len(self.spec.containers)

    @property
    def awaits_node(self) -> bool:
        return not (self.spec.node_name or self.finished or self.metadata.deletion_timestamp)

    @property
    def deleted_at(self) -> float | None:
        """Returns when the deletion was asked for, which is when the containers get SIGTERM."""
        meta = self.metadata
        if meta.deletion_timestamp is None:
            return None
        return epoch(meta.deletion_timestamp) - (meta.deletion_grace_period_seconds or 0)

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == kind), None)

    def devices(self) -> list[str]:
        """Returns the devices that any container asks for, such as nvidia.com/gpu."""
        containers = self.spec.containers + self.spec.init_containers
        return list(dict.fromkeys(name for each in containers for name in devices_of(each)))

    @property
    def has_claims(self) -> bool:
        """Whether the pod gets any device through DRA."""
        return bool(self.spec.resource_claims or self.status.extended_resource_claim_status)

    def claim_names(self) -> list[str]:
        """Names the pod's ResourceClaims so far: given, from templates, for extended resources."""
        status = self.status
        found = [each.resource_claim_name for each in self.spec.resource_claims]
        found += [each.resource_claim_name for each in status.resource_claim_statuses]
        if status.extended_resource_claim_status:
            found.append(status.extended_resource_claim_status.resource_claim_name)
        return list(dict.fromkeys(filter(None, found)))


def failed_unbound(reason: str, message: str) -> dict[str, Any]:
    """Builds the strategic patch that fails a pod which has no kubelet to do so."""
    # Karpenter keeps a node for any unbound pod that reads Unschedulable, whatever its phase.
    unwanted = {"type": "PodScheduled", "status": "False", "reason": reason}
    return {"phase": "Failed", "reason": reason, "message": message, "conditions": [unwanted]}


def is_device(resource: str) -> bool:
    """Returns whether this is an extended resource, by Kubernetes' own test."""
    return "/" in resource and "kubernetes.io/" not in resource


def devices_of(container: Container) -> list[str]:
    """Returns the extended resources that a container asks for."""
    asked = container.resources.limits | container.resources.requests
    return [name for name, count in asked.items() if is_device(name) and str(count) != "0"]
