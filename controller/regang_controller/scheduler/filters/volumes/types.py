"""The storage objects that decide where a pod with claims may run."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import cast

import msgspec

from regang.api.resources import Resource
from regang.kube.meta import Key, Object, PartialStruct
from regang.kube.pods import Pod
from regang.kube.podspec import NodeSelector, Quantities, Resources
from regang.kube.selectors import LabelSelector
from regang_controller.scheduler.cache.node_usage import Allocation

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"

# In-tree plugins, now served by these CSI drivers: the volume's field, and the provisioner.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
)
_DRIVER_OF = {provisioner: driver for _, provisioner, driver in _MIGRATED}


class Phase(PartialStruct):
    """The status of a claim or a volume."""

    phase: str = ""


class ClaimSpec(PartialStruct):
    """A PersistentVolumeClaim's spec."""

    access_modes: tuple[str, ...] = ()
    resources: Resources = msgspec.field(default_factory=Resources)
    selector: LabelSelector | None = None
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Claim(Object):
    """A PersistentVolumeClaim."""

    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: Phase = msgspec.field(default_factory=Phase)

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.metadata.annotations

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)


class ClaimRef(PartialStruct):
    """The claim that a volume is set aside for."""

    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(PartialStruct):
    """A volume's identity in its CSI driver."""

    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(PartialStruct):
    """The nodes that can reach a volume."""

    required: NodeSelector | None = None


class VolumeSpec(PartialStruct):
    """A PersistentVolume's spec."""

    access_modes: tuple[str, ...] = ()
    capacity: Quantities = msgspec.field(default_factory=dict)
    claim_ref: ClaimRef | None = None
    node_affinity: VolumeAffinity = msgspec.field(default_factory=VolumeAffinity)
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    csi: CsiSource | None = None
    aws_elastic_block_store: PartialStruct | None = None
    gce_persistent_disk: PartialStruct | None = None
    azure_disk: PartialStruct | None = None
    cinder: PartialStruct | None = None


class Volume(Object):
    """A PersistentVolume."""

    spec: VolumeSpec = msgspec.field(default_factory=VolumeSpec)
    status: Phase = msgspec.field(default_factory=Phase)

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    def attachment(self) -> Allocation | None:
        """Returns what the volume counts as toward a node's attach limit."""
        if self.spec.csi:
            return Allocation(self.spec.csi.driver, self.spec.csi.volume_handle)
        for source, _, driver in _MIGRATED:
            if getattr(self.spec, source) is not None:
                return Allocation(driver, self.metadata.name)
        return None


class TopologyLabel(PartialStruct):
    """A node label, and the values of it that a storage class allows."""

    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(PartialStruct):
    """One of a storage class's allowed topologies."""

    match_label_expressions: tuple[TopologyLabel, ...] = ()


class StorageClass(Object):
    """A StorageClass, which says how and where volumes are provisioned."""

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class DriverSpec(PartialStruct):
    """A CSIDriver's spec."""

    storage_capacity: bool = False


class Driver(Object):
    """A CSIDriver, which says whether the driver publishes its capacity."""

    spec: DriverSpec = msgspec.field(default_factory=DriverSpec)


class Capacity(Object):
    """A CSIStorageCapacity: how large a volume can be made for some nodes."""

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None


class Limit(PartialStruct):
    """How many volumes a driver can attach to a node."""

    count: int | None = None


class NodeDriver(PartialStruct):
    """One CSI driver on one node."""

    name: str = ""
    allocatable: Limit = msgspec.field(default_factory=Limit)


class CsiNodeSpec(PartialStruct):
    """A CSINode's spec."""

    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Object):
    """A CSINode, which holds a node's attach limits."""

    spec: CsiNodeSpec = msgspec.field(default_factory=CsiNodeSpec)


class AttachmentSource(PartialStruct):
    """The volume that is attached."""

    persistent_volume_name: str = ""


class AttachmentSpec(PartialStruct):
    """A VolumeAttachment's spec."""

    node_name: str = ""
    source: AttachmentSource = msgspec.field(default_factory=AttachmentSource)


class VolumeAttachment(Object):
    """A VolumeAttachment, which says that a volume is attached to a node."""

    spec: AttachmentSpec = msgspec.field(default_factory=AttachmentSpec)


_API = "storage.k8s.io/v1"
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")
# Each kind comes after those that it refers to.
KINDS: dict[Resource, type[Object]] = {
    Resource(_API, "StorageClass", "storageclasses"): StorageClass,
    VOLUMES: Volume,
    CLAIMS: Claim,
    Resource(_API, "CSINode", "csinodes"): CsiNode,
    Resource(_API, "CSIDriver", "csidrivers"): Driver,
    Resource(_API, "CSIStorageCapacity", "csistoragecapacities"): Capacity,
    Resource(_API, "VolumeAttachment", "volumeattachments"): VolumeAttachment,
}


def claims_of(pod: Pod) -> tuple[str, ...]:
    """Returns the names of the pod's claims, including those of its ephemeral volumes."""
    return tuple(
        volume.persistent_volume_claim.claim_name
        if volume.persistent_volume_claim
        else f"{pod.metadata.name}-{volume.name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral is not None
    )


@dataclass
class Storage:
    """Holds every storage object in the cluster, by type."""

    objects: defaultdict[type[Object], dict[Key, Object]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    versions: defaultdict[type[Object], int] = field(default_factory=lambda: defaultdict(int))

    def put(self, old: Object | None, new: Object | None) -> None:
        if new is not None:
            self.objects[type(new)][new.key] = new
        elif old is not None:
            del self.objects[type(old)][old.key]
        self.versions[type(new or old or Object())] += 1

    def get[T: Object](self, kind: type[T], name: str, namespace: str = "") -> T | None:
        return cast(T | None, self.objects[kind].get((namespace, name)))

    def all[T: Object](self, kind: type[T]) -> Collection[T]:
        return cast(Collection[T], self.objects[kind].values())

    def attachments(self, namespace: str, claims: tuple[str, ...]) -> tuple[Allocation, ...]:
        found = (self._attachment(namespace, name) for name in claims)
        return tuple(dict.fromkeys(filter(None, found)))

    def _attachment(self, namespace: str, name: str) -> Allocation | None:
        if (claim := self.get(Claim, name, namespace)) is None:
            return None
        if volume := self.get(Volume, claim.spec.volume_name):
            return volume.attachment()
        if storage_class := self.get(StorageClass, claim.storage_class):
            provisioner = storage_class.provisioner
            return Allocation(_DRIVER_OF.get(provisioner, provisioner), f"{namespace}/{name}")
        return None
