"""The cluster as the planner sees it. It changes only between plans."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from regang.groups.membership import scheduling_key
from regang.kube.meta import Object
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import NodeInfo, NodeTable
from regang_controller.scheduler.cache.node_usage import Attachment, NodeUsage, PodInfo
from regang_controller.scheduler.cache.signatures import footprint_of
from regang_controller.scheduler.filters.volumes.types import (
    Claim,
    Storage,
    Volume,
    VolumeAttachment,
    claims_of,
)
from regang_controller.scheduler.filters.volumes.volume_filter import Uses, marks_of
from regang_controller.scheduler.preemption.victims import DisruptionBudget
from regang_controller.scheduler.reservation.backfill import is_permanent


@dataclass
class Changes:
    """What has happened since the waiting gangs were last looked at."""

    freed: bool = False
    arrived: bool = False
    nodes: bool = False
    storage: bool = False


class SchedulerCache:
    def __init__(self) -> None:
        self.table = NodeTable()
        self.usage = NodeUsage(self.table, {})
        self.daemon_only = NodeUsage(self.table, self.usage.namespaces)
        """The permanent pods alone: what does not fit here could never fit."""
        self.storage = Storage()
        self.budgets: defaultdict[str, list[DisruptionBudget]] = defaultdict(list)
        self.pod_infos: dict[str, PodInfo] = {}
        """By uid. One whose pod names no node yet is a bind of ours that is on its way."""
        self.changes = Changes()
        self._attached: dict[str, tuple[Attachment, int]] = {}
        self._attachments_on: Counter[int] = Counter()

    def pod_info_for(self, pod: Pod, node: str) -> PodInfo:
        pod_info = PodInfo(pod, self.table.row(node), footprint_of(pod))
        if pod.spec.volumes and (claims := claims_of(pod)):
            pod_info.marks = marks_of(pod.metadata.namespace, claims, scheduling_key(pod))
            pod_info.attachments = self.storage.attachments(pod.metadata.namespace, claims)
        return pod_info

    def on_pod(self, uid: str, pod: Pod | None) -> None:
        if pod is None or pod.finished:
            self.vacate(uid)
        elif pod.spec.node_name:
            self._settle(self.pod_info_for(pod, pod.spec.node_name))

    def assume(self, placed: list[PodInfo]) -> None:
        """Adopts a trial's pods, which the occupancy holds already."""
        for pod_info in placed:
            self.pod_infos[pod_info.pod.metadata.uid] = pod_info
            if is_permanent(pod_info.pod):
                self.daemon_only.add(pod_info)
        self.changes.arrived = True

    def vacate(self, uid: str) -> None:
        if pod_info := self.pod_infos.pop(uid, None):
            self.usage.remove(pod_info)
            if pod_info in self.daemon_only.on[pod_info.row]:
                self.daemon_only.remove(pod_info)
                self.changes.nodes = True
            self.changes.freed = True
            self.tidy(pod_info.row)

    def on_node(self, name: str, node_info: NodeInfo | None) -> None:
        self.table.put(name, node_info)
        self.changes.nodes = True
        self.tidy(self.table.rows[name])

    def on_namespace(self, old: Object | None, new: Object | None) -> None:
        namespaces = self.usage.namespaces
        if new is None:
            namespaces.pop(old.metadata.name if old else "", None)
        elif namespaces.get(new.metadata.name) != new.metadata.labels:
            namespaces[new.metadata.name] = new.metadata.labels
            self.usage.forget_tallies()
            self.daemon_only.forget_tallies()
            self.changes.arrived = True

    def on_budget(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        if old is not None:
            self.budgets[old.metadata.namespace].remove(old)
            if not self.budgets[old.metadata.namespace]:
                del self.budgets[old.metadata.namespace]
        if new is not None:
            self.budgets[new.metadata.namespace].append(new)

    def on_storage(self, old: Object | None, new: Object | None) -> None:
        self.storage.put(old, new)
        self.changes.storage = True
        match new or old:
            case Claim() as claim:
                self._recount(*claim.key)
            case Volume() as volume if volume.spec.claim_ref:
                self._recount(volume.spec.claim_ref.namespace, volume.spec.claim_ref.name)
            case VolumeAttachment() as attachment:
                self._attach(attachment, exists=new is not None)

    def tidy(self, row: int) -> None:
        """Gives back the row of a node that is gone, once nothing refers to it."""
        if not (self.table.present[row] or self.usage.on[row] or self._attachments_on[row]):
            self.table.release(row)

    def _settle(self, new: PodInfo) -> None:
        uid = new.pod.metadata.uid
        old = self.pod_infos.get(uid)
        if old is not None and _same(old, new):
            old.pod = new.pod
            return
        self.usage.add(new)
        self.vacate(uid)
        self.assume([new])

    def _recount(self, namespace: str, claim: str) -> None:
        for pod_info in list(self.usage.marked(Uses(namespace, claim))):
            if not pod_info.nominee:
                self._settle(self.pod_info_for(pod_info.pod, self.table.names[pod_info.row]))

    def _attach(self, attachment: VolumeAttachment, *, exists: bool) -> None:
        """A volume that stays attached after its pod has gone still counts toward the limit."""
        name, spec = attachment.metadata.name, attachment.spec
        if before := self._attached.pop(name, None):
            self.usage.attach(*before, -1)
            self._attachments_on[before[1]] -= 1
            self.tidy(before[1])
        volume = self.storage.get(Volume, spec.source.persistent_volume_name)
        if exists and volume and (identity := volume.attachment()):
            row = self.table.row(spec.node_name)
            self._attached[name] = identity, row
            self.usage.attach(identity, row, 1)
            self._attachments_on[row] += 1


def _same(old: PodInfo, new: PodInfo) -> bool:
    was, now = old.pod.metadata, new.pod.metadata
    return (
        old.row == new.row
        and old.footprint == new.footprint
        and old.marks == new.marks
        and old.attachments == new.attachments
        and was.labels == now.labels
        and was.owner_references == now.owner_references
        and was.deletion_timestamp == now.deletion_timestamp
    )
