"""The writes that allocate a claim to pods, and those that take an allocation back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from regang.api.resources import PODS, RESOURCE_CLAIMS
from regang.groups.rendezvous import digest
from regang.kube.dra import (
    FINALIZER,
    AllocationResult,
    Consumer,
    DeviceId,
    ResourceClaim,
    ResourceClaimSpec,
)
from regang.kube.errors import ApiError
from regang.kube.meta import Key, Owner
from regang.kube.pods import ExtendedResourceClaimStatus, Pod
from regang_controller.scheduler.filters.devices import protobuf
from regang_controller.scheduler.filters.devices.claims import Claims
from regang_controller.scheduler.filters.devices.extended import Extended
from regang_controller.scheduler.filters.devices.needs import EXTENDED_ANNOTATIONS
from regang_controller.scheduler.filters.interface import ApiWriter, Write

_STRATEGIC = "application/strategic-merge-patch+json"
_decode = msgspec.json.Decoder(ResourceClaim).decode


def hold_name(device: DeviceId) -> str:
    """Names the claim in regang's namespace that keeps the device for a reservation."""
    return f"reserved-{digest(*device)[:20]}"


def extended_claim_name(pod: Pod, extended: Extended) -> str:
    """Names the claim after the pod and the requests, so that no try makes it twice."""
    suffix = digest(pod.metadata.uid, repr(extended.claim))[:8]
    return f"{pod.metadata.name[:200].rstrip('.-')}-extended-resources-{suffix}"


@dataclass(eq=False)
class ClaimWrite:
    """Allocates one claim, unless it is allocated already, and reserves it for some pods."""

    claims: Claims
    key: Key
    allocation: AllocationResult
    extended: Extended | None
    pods: list[Pod] = field(default_factory=list)
    cancelled: bool = False
    failed: bool = False
    refusal: str = ""

    def __repr__(self) -> str:
        # A failed write is logged, and the pods' specs must not be.
        return f"the ResourceClaim {'/'.join(self.key)}"

    async def send(self, client: ApiWriter) -> None:
        try:
            while not (self.cancelled or await self._try(client)):
                pass
        except ApiError as error:
            if error.transient:
                raise
            self.failed, self.refusal = True, "" if error.status == 404 else error.message

    def devices(self) -> list[DeviceId]:
        return [each.id for each in self.allocation.devices.results if not each.admin_access]

    def agrees_with(self, claim: ResourceClaim) -> bool:
        """Whether the claim is unallocated, or has the very devices that were planned."""
        planned = [each.id for each in self.allocation.devices.results]
        return not claim.metadata.deletion_timestamp and (
            claim.status.allocation is None or [each.id for each in claim.results] == planned
        )

    async def _try(self, client: ApiWriter) -> bool:
        """Returns False if the claim has changed in between, and must be read again."""
        try:
            # Without the finalizer, kube-controller-manager would never free the devices.
            claim = await self._create(client) if self.extended else await self._protect(client)
            if self.agrees_with(claim):
                await self._reserve(client, claim)
            else:
                self.failed = True
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def _reserve(self, client: ApiWriter, claim: ResourceClaim) -> None:
        known = {each.uid for each in claim.status.reserved_for}
        metas = (pod.metadata for pod in self.pods if pod.metadata.uid not in known)
        added = [Consumer(resource="pods", name=meta.name, uid=meta.uid) for meta in metas]
        status: dict[str, object] = {"reservedFor": [*claim.status.reserved_for, *added]}
        if (allocation := claim.status.allocation) is None:
            status["allocation"] = self.allocation
            for device in self.devices():
                if hold := self.claims.holds.get(hold_name(device)):
                    await delete_unnoticed(client, hold)
        if self.cancelled:
            return
        if allocation and allocation.devices.config:
            await _append(client, claim, protobuf.reserved_for(added), "status")
        else:
            await patch_status(client, claim, status)

    async def _protect(self, client: ApiWriter) -> ResourceClaim:
        path, tracked = RESOURCE_CLAIMS.path(*self.key), self.claims.by_key.get(self.key)
        if not (self.allocation.devices.config or (tracked and tracked.claim.spec.devices.config)):
            patch = {"metadata": {"finalizers": [FINALIZER]}}
            return _decode(await client.patch(path, patch, content_type=_STRATEGIC))
        claim = _decode(await client.request("GET", path))
        if FINALIZER in claim.metadata.finalizers:
            return claim
        return _decode(await _append(client, claim, protobuf.finalizer(FINALIZER)))

    async def _create(self, client: ApiWriter) -> ResourceClaim:
        """Makes the claim for a pod's extended resources, and names it in the pod's status."""
        assert self.extended is not None
        (namespace, name), pod = self.key, self.pods[0]
        metadata = {
            "name": name,
            "annotations": EXTENDED_ANNOTATIONS,
            "finalizers": [FINALIZER],
            "ownerReferences": [Owner("v1", "Pod", pod.metadata.name, pod.metadata.uid, True)],
        }
        body = claim_body(metadata, ResourceClaimSpec(self.extended.claim))
        try:
            claim = _decode(await client.create(RESOURCE_CLAIMS.path(namespace), body))
        except ApiError as error:
            if error.status != 409:
                raise
            claim = await self._protect(client)
        named = ExtendedResourceClaimStatus(name, self.extended.mappings)
        if (await name_extended_claim(client, pod, named)) != named:
            raise ApiError(422, "the feature gate DRAExtendedResource is off")
        return claim


def claim_body(metadata: dict[str, Any], spec: ResourceClaimSpec) -> dict[str, Any]:
    """Builds a ResourceClaim."""
    kind = {"apiVersion": RESOURCE_CLAIMS.api_version, "kind": RESOURCE_CLAIMS.kind}
    return kind | {"metadata": metadata, "spec": spec}


async def name_extended_claim(
    client: ApiWriter, pod: Pod, named: ExtendedResourceClaimStatus | None
) -> ExtendedResourceClaimStatus | None:
    """Tells the kubelet which claim serves the pod's extended resources. Returns what is stored."""
    patch = {
        "metadata": {"uid": pod.metadata.uid},
        "status": {"extendedResourceClaimStatus": named},
    }
    reply = await client.patch(PODS.path(*pod.key, "status"), patch)
    return msgspec.json.decode(reply, type=Pod).status.extended_resource_claim_status


async def patch_status(client: ApiWriter, claim: ResourceClaim, status: dict[str, Any]) -> None:
    """Changes the status of that very version of the claim."""
    patch = {"metadata": {"resourceVersion": claim.metadata.resource_version}, "status": status}
    await client.patch(RESOURCE_CLAIMS.path(*claim.key, "status"), patch)


async def _append(client: ApiWriter, claim: ResourceClaim, fields: bytes, *sub: str) -> bytes:
    """Adds to that very version of a claim that has a driver's configuration."""
    path = RESOURCE_CLAIMS.path(*claim.key)
    stored = await client.request("GET", path, accept=protobuf.CONTENT_TYPE)
    body = protobuf.appended(stored, fields, claim.metadata.resource_version)
    path = RESOURCE_CLAIMS.path(*claim.key, *sub)
    return await client.request("PUT", path, body, content_type=protobuf.CONTENT_TYPE)


async def delete_unnoticed(client: ApiWriter, hold: ResourceClaim) -> None:
    """Frees a hold's device without waking kube-scheduler's pods, as a deallocation would."""
    path, uid = RESOURCE_CLAIMS.path(*hold.key), hold.metadata.uid
    try:
        await client.patch(path, {"metadata": {"uid": uid, "finalizers": None}})
    except ApiError as error:
        if error.status not in (404, 409, 422):
            raise
    await client.delete(path, uid=uid)


def undo(claim: ResourceClaim, uids: Collection[str]) -> Write:
    """Drops the reservations of those pods, and with the last one the allocation."""
    left: Sequence[Consumer] = [each for each in claim.status.reserved_for if each.uid not in uids]
    status: dict[str, Any] = {"reservedFor": left or None}
    if not left and FINALIZER in claim.metadata.finalizers:
        status |= {"allocation": None, "devices": None}
    return lambda client: patch_status(client, claim, status)
