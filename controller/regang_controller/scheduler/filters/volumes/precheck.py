"""Finds what is wrong with a pod's volumes before any node is looked at."""

from regang.kube.pods import Pod
from regang_controller.scheduler.filters.volumes.types import (
    SELECTED_NODE,
    Claim,
    Storage,
    StorageClass,
    Volume,
    claims_of,
)
from regang_controller.scheduler.status import Status

FILTER_NAME = "volumes"
WAITING_FOR_VOLUMES = "WaitingForVolumes"

# Inline disks have rules of their own on sharing, and count toward attach limits.
_INLINE_DISKS = {
    "aws_elastic_block_store": "awsElasticBlockStore",
    "azure_disk": "azureDisk",
    "cinder": "cinder",
    "gce_persistent_disk": "gcePersistentDisk",
    "iscsi": "iscsi",
    "portworx_volume": "portworxVolume",
    "rbd": "rbd",
    "vsphere_volume": "vsphereVolume",
}


def waiting(text: str) -> Status:
    """Returns the status of a gang that waits until a storage object changes."""
    return Status(WAITING_FOR_VOLUMES, text, FILTER_NAME)


def inline_disk(pod: Pod) -> str | None:
    """Names the pod's first inline disk, since those are not modelled."""
    for volume in pod.spec.volumes:
        for attribute, field in _INLINE_DISKS.items():
            if getattr(volume, attribute) is not None:
                return f"an inline disk (spec.volumes[].{field})"
    return None


def being_provisioned(storage: Storage, pod: Pod) -> str | None:
    """Names a claim for many nodes whose volume is being made.

    Such a claim is tied to one node until it is bound, which must not be read as a lack of room.
    """
    for name in claims_of(pod):
        claim = storage.get(Claim, name, pod.metadata.namespace)
        asked = claim and not claim.bound and SELECTED_NODE in claim.metadata.annotations
        if claim and asked and any(mode.endswith("Many") for mode in claim.spec.access_modes):
            return f"waiting for a volume for the claim {name}"
    return None


def claim_problem(storage: Storage, pod: Pod) -> str | None:
    """Says what is wrong with the first of the pod's claims that cannot be used yet."""
    named = {
        v.persistent_volume_claim.claim_name for v in pod.spec.volumes if v.persistent_volume_claim
    }
    for name in claims_of(pod):
        claim = storage.get(Claim, name, pod.metadata.namespace)
        if claim is None:
            return f"the claim {name} does not exist"
        owners = [ref.uid for ref in claim.metadata.owner_references if ref.controller]
        if name not in named and pod.metadata.uid not in owners:
            return f"the claim {name} was not created for pod {pod.metadata.name}"
        if problem := _unusable(storage, claim):
            return f"the claim {name} {problem}"
    return None


def _unusable(storage: Storage, claim: Claim) -> str | None:
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if claim.status.phase == "Lost" or (
        claim.bound and not storage.get(Volume, claim.spec.volume_name)
    ):
        return "has lost its volume"
    if claim.bound:
        return None
    kind = storage.get(StorageClass, claim.storage_class)
    if claim.spec.volume_name or not kind or kind.volume_binding_mode != "WaitForFirstConsumer":
        return "is not bound to a volume yet"
    return None
