"""The nodes, and the pods on them, as a cycle sees them. Events change it only between cycles."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from regang.kube.meta import Object
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import NodeInfo, NodeTable
from regang_controller.scheduler.cache.node_usage import NodeUsage, PodInfo
from regang_controller.scheduler.cache.signatures import footprint_of
from regang_controller.scheduler.filters.interface import Filter
from regang_controller.scheduler.filters.registry import FILTERS
from regang_controller.scheduler.preemption.victims import DisruptionBudget
from regang_controller.scheduler.reservation.backfill import SERVICE, is_permanent, is_service


@dataclass
class Changes:
    """What has happened since the waiting gangs were last looked at."""

    freed: bool = False
    arrived: bool = False
    nodes: bool = False
    filters: frozenset[str] = frozenset()
    """The names of the filters whose objects have changed."""


class SchedulerCache:
    """Holds the nodes, the room that pods take on them, and the filters' objects."""

    def __init__(self, filters: Iterable[type[Filter]] = FILTERS, namespace: str = "") -> None:
        self.table = NodeTable()
        self.usage = NodeUsage(self.table, {})
        self.daemon_only = NodeUsage(self.table, self.usage.namespaces)
        """The permanent pods alone: what does not fit here could never fit."""
        self.filters = [kind(self.usage, namespace) for kind in filters]
        self.budgets: defaultdict[str, list[DisruptionBudget]] = defaultdict(list)
        self.pod_infos: dict[str, PodInfo] = {}
        """By uid. One whose pod names no node yet is a bind of ours that is on its way."""
        self.changes = Changes()

    def pod_info_for(self, pod: Pod, node: str) -> PodInfo:
        pod_info = PodInfo(pod, self.table.row(node), footprint_of(pod))
        if is_service(pod):
            pod_info.marks += (SERVICE,)
        for each in self.filters:
            if held := each.held_by(pod):
                pod_info.marks += held.marks
                pod_info.allocations += held.allocations
                pod_info.devices += held.devices
        return pod_info

    def on_pod(self, uid: str, pod: Pod | None, *, ours: bool = True) -> None:
        for each in self.filters:
            each.on_pod(uid, pod, ours=ours)
        if pod is None or pod.finished:
            self.remove_pod(uid)
        elif pod.spec.node_name:
            self._put_pod(self.pod_info_for(pod, pod.spec.node_name))

    def assume(self, placed: list[PodInfo]) -> None:
        """Records pods as being on their nodes. `usage` must hold them already."""
        for pod_info in placed:
            self.pod_infos[pod_info.pod.metadata.uid] = pod_info
            if is_permanent(pod_info.pod):
                self.daemon_only.add(pod_info)
        self.changes.arrived = True

    def remove_pod(self, uid: str) -> None:
        if pod_info := self.pod_infos.pop(uid, None):
            self.usage.remove(pod_info)
            if pod_info in self.daemon_only.on[pod_info.row]:
                self.daemon_only.remove(pod_info)
                self.changes.nodes = True
            self.changes.freed = True
            self.usage.release_if_unused(pod_info.row)

    def on_node(self, name: str, node_info: NodeInfo | None) -> None:
        self.table.put(name, node_info)
        self.changes.nodes = True
        self.usage.release_if_unused(self.table.rows[name])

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

    def on_filter_object(
        self, owner: Filter, old: Object | None, new: Object | None
    ) -> Collection[Pod]:
        """Passes a change to the filter that watches the object. Returns the pods to look at."""
        affected = owner.on_object(old, new)
        if affected.anyone:
            self.changes.filters |= {owner.name}
        self.changes.nodes |= affected.nodes
        for pod_info in list(affected.placed):
            if not pod_info.nominee:
                self._put_pod(self.pod_info_for(pod_info.pod, self.table.names[pod_info.row]))
        return affected.pods

    def _put_pod(self, new: PodInfo) -> None:
        uid = new.pod.metadata.uid
        old = self.pod_infos.get(uid)
        if old is not None and _same(old, new):
            old.pod = new.pod
            return
        self.usage.add(new)
        self.remove_pod(uid)
        self.assume([new])


def _same(old: PodInfo, new: PodInfo) -> bool:
    was, now = old.pod.metadata, new.pod.metadata
    return (
        old.row == new.row
        and old.footprint == new.footprint
        and old.marks == new.marks
        and old.allocations == new.allocations
        and old.devices == new.devices
        and was.labels == now.labels
        and was.owner_references == now.owner_references
        and was.deletion_timestamp == now.deletion_timestamp
    )
