"""The fields that regang reads of Dynamic Resource Allocation's objects (resource.k8s.io/v1)."""

from typing import Any

import msgspec

from regang.kube.meta import Meta, Object, PartialStruct
from regang.kube.podspec import NodeSelector, Toleration

DeviceId = tuple[str, str, str]
"""A device's driver, pool and name."""

FINALIZER = "resource.kubernetes.io/delete-protection"
"""Only a claim that has it is deallocated when its last pod ends."""

CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With a DeviceClass's name after it, an extended resource that asks for devices of that class."""


class CelSelector(PartialStruct):
    """A CEL expression about one device."""

    expression: str = ""


class DeviceSelector(PartialStruct):
    """One of the selectors of a class or a request. `cel` is the only kind so far."""

    cel: CelSelector | None = None


class DeviceToleration(Toleration):
    """A request's toleration of a device's taint."""

    toleration_seconds: int | None = None


class DeviceSubRequest(PartialStruct):
    """Asks for devices of one class: a request's `exactly`, or an entry of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: PartialStruct | None = None


class DeviceRequest(PartialStruct):
    """One of a claim's requests."""

    name: str = ""
    exactly: DeviceSubRequest | None = None
    first_available: tuple[DeviceSubRequest, ...] = ()

    @property
    def alternatives(self) -> tuple[DeviceSubRequest, ...]:
        """Returns the ways to meet the request, best first."""
        return (self.exactly,) if self.exactly else self.first_available


class DeviceConstraint(PartialStruct):
    """An attribute that the devices of some requests, or of all, must share or differ in."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceConfig(PartialStruct):
    """A driver's configuration, in a class, a claim or an allocation."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: dict[str, Any] | None = None


class DeviceClaim(PartialStruct):
    """What a claim asks for."""

    # The API server writes an empty list as null.
    listed: tuple[DeviceRequest, ...] | None = msgspec.field(default=None, name="requests")
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[DeviceConfig, ...] = ()

    @property
    def requests(self) -> tuple[DeviceRequest, ...]:
        return self.listed or ()


class ResourceClaimSpec(PartialStruct):
    """A ResourceClaim's spec, which never changes."""

    devices: DeviceClaim = msgspec.field(default_factory=DeviceClaim)


class DeviceResult(PartialStruct):
    """One device of an allocation."""

    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    share_id: str = msgspec.field(default="", name="shareID")

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device


class DeviceResults(PartialStruct):
    """The devices of an allocation, with the configuration that their drivers read."""

    results: tuple[DeviceResult, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class AllocationResult(PartialStruct):
    """A claim's devices, and the nodes that reach them. No selector means every node."""

    devices: DeviceResults = msgspec.field(default_factory=DeviceResults)
    node_selector: NodeSelector | None = None


class Consumer(PartialStruct):
    """An entry of a claim's `reservedFor`."""

    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class ResourceClaimStatus(PartialStruct):
    """A ResourceClaim's status."""

    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object):
    """A ResourceClaim."""

    spec: ResourceClaimSpec = msgspec.field(default_factory=ResourceClaimSpec)
    status: ResourceClaimStatus = msgspec.field(default_factory=ResourceClaimStatus)

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        """Returns the allocated devices, which are none until the claim is allocated."""
        return self.status.allocation.devices.results if self.status.allocation else ()


class ResourceClaimTemplateSpec(PartialStruct):
    """The metadata and the spec of the claims that are made from a template."""

    metadata: Meta = msgspec.field(default_factory=Meta)
    spec: ResourceClaimSpec = msgspec.field(default_factory=ResourceClaimSpec)


class ResourceClaimTemplate(Object):
    """A ResourceClaimTemplate."""

    spec: ResourceClaimTemplateSpec = msgspec.field(default_factory=ResourceClaimTemplateSpec)


class DeviceClassSpec(PartialStruct):
    """A DeviceClass's spec."""

    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object):
    """A DeviceClass."""

    spec: DeviceClassSpec = msgspec.field(default_factory=DeviceClassSpec)


class DeviceAttribute(PartialStruct):
    """An attribute's value. One field is set, or none for a type that regang does not know."""

    integer: int | None = msgspec.field(default=None, name="int")
    boolean: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class DeviceCapacity(PartialStruct):
    """How much a device has of something, such as memory."""

    value: str | int | float = 0


class DeviceTaint(PartialStruct):
    """A taint on a device."""

    key: str = ""
    value: str = ""
    effect: str = ""


class Device(PartialStruct):
    """One of a slice's devices. Its node fields are set only under `perDeviceNodeSelection`."""

    name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    taints: tuple[DeviceTaint, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    consumes_counters: tuple[PartialStruct, ...] = ()
    allow_multiple_allocations: bool = False
    node_allocatable_resource_mappings: dict[str, PartialStruct] | None = None


class ResourcePool(PartialStruct):
    """The pool that a slice is a part of."""

    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class ResourceSliceSpec(PartialStruct):
    """A ResourceSlice's spec."""

    driver: str = ""
    pool: ResourcePool = msgspec.field(default_factory=ResourcePool)
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    # The API server writes an empty list as null.
    listed: tuple[Device, ...] | None = msgspec.field(default=None, name="devices")

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.listed or ()


class ResourceSlice(Object):
    """A ResourceSlice."""

    spec: ResourceSliceSpec = msgspec.field(default_factory=ResourceSliceSpec)


class DeviceTaintSelector(PartialStruct):
    """The devices that a rule taints. A field that is absent matches all."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class DeviceTaintRuleSpec(PartialStruct):
    """A DeviceTaintRule's spec. With no selector it taints nothing."""

    device_selector: DeviceTaintSelector | None = None
    taint: DeviceTaint = msgspec.field(default_factory=DeviceTaint)


class DeviceTaintRule(Object):
    """A DeviceTaintRule, with which an operator taints devices."""

    spec: DeviceTaintRuleSpec = msgspec.field(default_factory=DeviceTaintRuleSpec)
