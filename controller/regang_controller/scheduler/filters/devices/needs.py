"""Works out which claims a pod needs, and why it may have to wait for them."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from regang.kube.dra import DeviceClaim, ResourceClaimTemplate
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang.kube.podspec import PodResourceClaim
from regang_controller.scheduler.filters.devices import extended, problems, selectors
from regang_controller.scheduler.filters.devices.allocator import MOST_DEVICES
from regang_controller.scheduler.filters.devices.claims import Claims, Tracked
from regang_controller.scheduler.filters.devices.inventory import Inventory
from regang_controller.scheduler.status import WAITING_FOR_CLAIM, Status, unsupported

FILTER_NAME = "devices"
MOST_CONSUMERS = 256
_EXTENDED = "resource.kubernetes.io/extended-resource-claim"
EXTENDED_ANNOTATIONS = {_EXTENDED: "true"}
_encode = msgspec.msgpack.Encoder().encode


class Need(NamedTuple):
    """One claim of a pod's."""

    asked: DeviceClaim
    tracked: Tracked | None
    """None if the pod only stands for one of the next attempt, whose claim is yet to be made."""
    shared: bool = False

    def key(self) -> Hashable:
        """Returns a value that is equal for claims which can go on the same nodes."""
        if self.tracked and self.shared:
            return self.tracked.claim.key
        if self.tracked and (allocation := self.tracked.claim.status.allocation):
            return (_encode(allocation.node_selector),)
        return shape_of(self.asked)


class Needs(NamedTuple):
    """A pod's claims, and the extended resources for which it may need one more."""

    claims: tuple[Need, ...]
    resources: tuple[str, ...]


def shape_of(asked: DeviceClaim) -> bytes:
    """Returns all of a claim that decides which devices it can have."""
    return _encode((asked.requests, asked.constraints))


def waiting(text: str, *, on_any_change: bool = False) -> Status:
    """A change to one of its own claims always wakes a gang. Others do with `on_any_change`."""
    return Status(WAITING_FOR_CLAIM, text, FILTER_NAME if on_any_change else "")


def is_extended(tracked: Tracked) -> bool:
    """Whether a scheduler made the claim for a pod's extended resources."""
    return _EXTENDED in tracked.claim.metadata.annotations


class Resolver:
    """Finds the claims behind a pod's `resourceClaims` and extended resources."""

    def __init__(
        self, inventory: Inventory, claims: Claims, templates: Mapping[Key, ResourceClaimTemplate]
    ) -> None:
        self._inventory = inventory
        self._claims = claims
        self._templates = templates

    def needs(self, pod: Pod) -> Needs:
        """Returns what a pending pod needs. For a failed one, it is what its successor will."""
        namespace, found = pod.metadata.namespace, []
        for name, entry in _entries(pod):
            tracked = self._claims.get(namespace, name)
            if entry.resource_claim_name:
                if tracked:
                    users = self._claims.users.get((namespace, name), {})
                    shared = bool(users.keys() - {pod.metadata.uid}) or not users
                    found.append(Need(tracked.claim.spec.devices, tracked, shared))
            elif tracked and pod.awaits_node and _is_owned(tracked, pod):
                found.append(Need(tracked.claim.spec.devices, tracked))
            elif template := self._templates.get((namespace, entry.resource_claim_template_name)):
                found.append(Need(template.spec.spec.devices, None))
        resources = extended.served_by_classes(pod, self._inventory.class_for)
        reserved = self._claims.reserved_for.get(pod.metadata.uid, {}).values()
        for tracked in filter(is_extended, reserved if pod.awaits_node else ()):
            found.append(Need(tracked.claim.spec.devices, tracked))
            resources = ()
        return Needs(tuple(found), resources)

    def problem(self, pod: Pod) -> Status | None:
        """Says why no node can take the pod as its claims are now."""
        if pod.spec.resource_claims and not self._inventory.classes:
            return waiting(
                "the cluster has no DeviceClass of resource.k8s.io/v1", on_any_change=True
            )
        for name, entry in _entries(pod):
            if status := self._missing(pod, name, entry):
                return status
        for need in self.needs(pod).claims:
            assert need.tracked is not None
            if status := self._unusable(pod, need.tracked):
                return status
        return None

    def _missing(self, pod: Pod, name: str, entry: PodResourceClaim) -> Status | None:
        namespace, template = pod.metadata.namespace, entry.resource_claim_template_name
        tracked = self._claims.get(namespace, name)
        if tracked is None and not template:
            return waiting(f"the ResourceClaim {name} does not exist")
        if tracked is None and (namespace, template) not in self._templates:
            text = f"the ResourceClaimTemplate {template} does not exist"
            return waiting(text, on_any_change=True)
        if tracked is None:
            return waiting(f"waiting for a claim to be made from the template {template}")
        if template and not _is_owned(tracked, pod):
            return waiting(f"the ResourceClaim {name} was made for another pod")
        return None

    def _unusable(self, pod: Pod, tracked: Tracked) -> Status | None:
        claim = tracked.claim
        name = claim.metadata.name
        if claim.metadata.deletion_timestamp:
            return waiting(f"the ResourceClaim {name} is being deleted")
        if tracked.undoing:
            return waiting(f"the ResourceClaim {name} is being deallocated")
        if claim.status.allocation is None:
            return self._unallocatable(pod, name, claim.spec.devices)
        if self._claims.overlapping(claim):
            text = f"a device of the ResourceClaim {name} is allocated to another claim too"
            return waiting(text)
        if len(claim.status.reserved_for) >= MOST_CONSUMERS and not tracked.is_reserved_for(pod):
            return waiting(f"the ResourceClaim {name} is in use by {MOST_CONSUMERS} pods, the most")
        if any(each.binding_conditions for each in claim.results):
            return unsupported(pod, f"devices with bindingConditions (ResourceClaim {name})")
        return None

    def _unallocatable(self, pod: Pod, name: str, asked: DeviceClaim) -> Status | None:
        classes = self._inventory.classes
        if field := next(_unmodelled_fields(asked), None):
            return unsupported(pod, f"{field} (ResourceClaim {name})")
        if sum(min(each.count for each in one.alternatives) for one in asked.requests) > (
            MOST_DEVICES
        ):
            return waiting(f"the ResourceClaim {name} asks for more than {MOST_DEVICES} devices")
        for each in (each for request in asked.requests for each in request.alternatives):
            if each.device_class_name not in classes:
                text = f"the DeviceClass {each.device_class_name} does not exist"
                return waiting(text, on_any_change=True)
            for expression in problems.expressions_of(each, classes):
                if why := selectors.compiled(expression).unsupported:
                    what = f"the selector {problems.shortened(expression)} ({why})"
                    return unsupported(pod, what)._replace(filter_name=FILTER_NAME)
        return None


def _entries(pod: Pod) -> Iterator[tuple[str, PodResourceClaim]]:
    """Yields each entry that needs a claim, with the claim's name if it has one yet."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    seen = set()
    for entry in pod.spec.resource_claims:
        name = entry.resource_claim_name or made.get(entry.name)
        if name is None or (name and name not in seen):
            seen.add(name)
            yield name or "", entry


def _is_owned(tracked: Tracked, pod: Pod) -> bool:
    owner = tracked.claim.owner("Pod")
    return owner is not None and owner.uid == pod.metadata.uid


def _unmodelled_fields(asked: DeviceClaim) -> Iterator[str]:
    for request in asked.requests:
        if not request.alternatives:
            yield "a request with neither exactly nor firstAvailable"
        for each in request.alternatives:
            if each.capacity is not None:
                yield "a share of a device's capacity"
            if each.allocation_mode not in ("ExactCount", "All"):
                yield f"the allocationMode {each.allocation_mode}"
            if any(selector.cel is None for selector in each.selectors):
                yield "a selector that is not CEL"
    if not all(each.match_attribute or each.distinct_attribute for each in asked.constraints):
        yield "a constraint other than matchAttribute and distinctAttribute"
