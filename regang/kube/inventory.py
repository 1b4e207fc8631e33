"""Finds the DRA objects that belong to a pod or to a node."""

from collections.abc import Iterable, Mapping

from regang.kube.dra import (
    Device,
    DeviceClass,
    DeviceId,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimTemplate,
    ResourceSlice,
)
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang.kube.podspec import PodResourceClaim


class Inventory:
    """A cluster's classes, templates, claims and slices. The mappings may be a cache's own."""

    def __init__(
        self,
        classes: Mapping[Key, DeviceClass] | None = None,
        templates: Mapping[Key, ResourceClaimTemplate] | None = None,
        claims: Mapping[Key, ResourceClaim] | None = None,
        slices: Iterable[ResourceSlice] = (),
    ) -> None:
        self.classes = {} if classes is None else classes
        self.templates = {} if templates is None else templates
        self.claims = {} if claims is None else claims
        self._slices: dict[str, dict[Key, ResourceSlice]] = {}
        for each in slices:
            self.on_slice(None, each)

    def on_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old:
            for node in nodes_of(old):
                del self._slices[node][old.key]
                if not self._slices[node]:
                    del self._slices[node]
        if new:
            for node in nodes_of(new):
                self._slices.setdefault(node, {})[new.key] = new

    def drivers_on(self, node: str) -> set[str]:
        """Names the drivers that publish a slice for the node, even an empty one."""
        return {each.spec.driver for each in self._slices.get(node, {}).values()}

    def devices_on(self, node: str) -> dict[DeviceId, Device]:
        """Returns the node's own devices, from the newest generation of each pool."""
        specs = [each.spec for each in self._slices.get(node, {}).values()]
        specs.sort(key=lambda spec: spec.pool.generation)
        newest = {(spec.driver, spec.pool.name): spec.pool.generation for spec in specs}
        return {
            (spec.driver, spec.pool.name, device.name): device
            for spec in specs
            if spec.pool.generation == newest[spec.driver, spec.pool.name]
            for device in spec.devices
            if node in (spec.node_name, device.node_name)
        }

    def claim_for(self, pod: Pod, entry: PodResourceClaim) -> ResourceClaim | None:
        """Returns the claim behind an entry of the pod's `resourceClaims`, while it exists."""
        made = (each for each in pod.status.resource_claim_statuses if each.name == entry.name)
        name = next(made, entry).resource_claim_name
        return self.claims.get((pod.metadata.namespace, name))

    def spec_for(self, pod: Pod, entry: PodResourceClaim) -> ResourceClaimSpec | None:
        """Returns what an entry asks for. Its template tells before and after the claim's life."""
        if claim := self.claim_for(pod, entry):
            return claim.spec
        template = self.templates.get((pod.metadata.namespace, entry.resource_claim_template_name))
        return template.spec.spec if template else None


def nodes_of(published: ResourceSlice) -> set[str]:
    """Names the nodes that have devices of their own in the slice."""
    spec = published.spec
    return {spec.node_name, *(device.node_name for device in spec.devices)} - {""}


NO_DRA = Inventory()
"""For a cluster with no DRA objects, and for a caller that may not read them."""
