"""Applies each change in the cluster to the caches, and activates the gangs affected."""

from collections.abc import Callable

from regang.groups.membership import GangKey, Source, scheduling_key
from regang.kube.meta import Object
from regang.kube.pods import Pod
from regang_controller.scheduler.applier import Applier
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.filters.interface import Filter
from regang_controller.scheduler.queue.queue import SchedulingQueue
from regang_controller.scheduler.sources.labels import GangRecord
from regang_controller.scheduler.sources.pod_group import PodGroup
from regang_controller.scheduler.view import View
from regang_controller.scheduler.writers.evictor import PREEMPTED
from regang_controller.scheduler.writers.writers import Writers
from regang_controller.services.reservation_bounds import Bounds


class EventHandlers:
    """Has one handler for each kind of object. The event queue calls them between cycles."""

    def __init__(
        self,
        view: View,
        queue: SchedulingQueue,
        writers: Writers,
        applier: Applier,
        clock: Callable[[], float],
    ) -> None:
        self._view = view
        self._gangs = view.gangs
        self._queue = queue
        self._writers = writers
        self._applier = applier
        self._clock = clock

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        view, pod = self._view, new or old
        assert pod is not None
        if self._writers.placeholders.on_pod(old, new):
            return
        uid = pod.metadata.uid
        assumed = uid in view.cache.pod_infos and old is not None and not old.spec.node_name
        ours = self._gangs.is_ours(pod)
        view.cache.on_pod(uid, new, ours=ours)
        if new is None or new.finished:
            self._writers.evictor.pending_evictions.pop(uid, None)
            if view.foreign_pods and old and old.spec.node_name and not old.finished:
                view.foreign_pods.note_room(old.spec.node_name, self._clock())
        if ours:
            self._on_member(uid, old, new, assumed=assumed)
            if new and new.spec.node_name and not (old and old.spec.node_name):
                self._end_on_conflict(new)
            return
        if pod.status.nominated_node_name or uid in view.nominator.by_owner:
            view.nominator.on_foreign_pod(uid, new)
        if view.foreign_pods.on_pod(uid, new):
            view.reservations.on_change()
            for retry in self._queue.steered_retries:
                self._queue.activate(retry)
        for key in self._gangs.foreign_members.on_pod(old, new):
            if (gang := self._gangs.by_key.get(key)) and gang.unbound:
                self._queue.activate(gang)

    def on_node(self, name: str, node_info: NodeInfo | None) -> None:
        view = self._view
        view.reservations.on_change(urgent=True)
        if view.foreign_pods:
            view.foreign_pods.note_room(name, self._clock())
        view.cache.on_node(name, node_info)

    def on_filter_object(self, owner: Filter, old: Object | None, new: Object | None) -> None:
        for pod in filter(self._gangs.is_ours, self._view.cache.on_filter_object(owner, old, new)):
            if pod.spec.node_name:
                self._end_on_conflict(pod)
            elif gang := self._gangs.by_key.get(scheduling_key(pod)):
                self._queue.activate(gang)

    def on_bounds(self, bounds: Bounds) -> None:
        if self._view.reservations.set_bounds(bounds):
            for gang in list(self._queue.unschedulable.gangs):
                self._queue.activate(gang)

    def on_pod_group(self, source: Source, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        assert group is not None
        key = GangKey(group.metadata.namespace, source, group.metadata.name)
        if new is None:
            del self._gangs.pod_groups[key]
        else:
            self._gangs.pod_groups[key] = new
        if (gang := self._gangs.by_key.get(key)) and not (old and new and old.spec == new.spec):
            gang.version += 1
            self._queue.activate(gang)

    def on_gang_record(self, old: GangRecord | None, new: GangRecord | None) -> None:
        """Notes a Gang's successes. They can wait for its next cycle, so nothing is activated."""
        if old:
            self._gangs.succeeded.pop(old.metadata.uid, None)
        if new and new.status.succeeded_ranks:
            self._gangs.succeeded[new.metadata.uid] = len(new.status.succeeded_ranks)

    def _end_on_conflict(self, pod: Pod) -> None:
        """Ends a bound pod of ours that has lost what it was given, unless it has started."""
        if pod.status.phase != "Pending" or pod.metadata.deletion_timestamp:
            return
        for each in self._view.cache.filters:
            if why := each.conflict(pod):
                self._applier.evict([pod], PREEMPTED, f"regang: {why}")

    def _on_member(self, uid: str, old: Pod | None, new: Pod | None, *, assumed: bool) -> None:
        gangs = self._gangs.by_key
        key = scheduling_key(new) if new else None
        if new and key and key.source is Source.ALONE and (new.spec.node_name or new.finished):
            key = None
        if old and (was := scheduling_key(old)) != key and (left := gangs.get(was)):
            self._leave(left, uid)
        if new is None or key is None:
            return
        if (gang := gangs.get(key)) is None:
            gang = gangs[key] = PodGroupInfo(key, self._clock())
        known = uid in gang.members
        gang.put(new, self._clock())
        if uid in self._view.pending_evictions:
            gang.deactivate(uid)
        if not (known and old and _same_state(old, new) and (assumed or old.spec == new.spec)):
            self._changed(gang)
        elif old.status.extended_resource_claim_status != new.status.extended_resource_claim_status:
            # That was a write of our own, which a gang may be waiting for.
            self._queue.activate(gang)
        if known and not new.spec.node_name:
            self._writers.status_updater.check(gang, new)

    def _leave(self, gang: PodGroupInfo, uid: str) -> None:
        gang.drop(uid)
        if gang.members:
            self._changed(gang)
        else:
            del self._gangs.by_key[gang.key]
            self._queue.active.discard(gang)
            self._applier.forget(gang)

    def _changed(self, gang: PodGroupInfo) -> None:
        gang.version += 1
        reported = self._writers.status_updater.pending_reports
        if gang.unbound or gang.partially_bound or gang in reported:
            self._queue.activate(gang)


def _same_state(old: Pod, new: Pod) -> bool:
    """Whether the update leaves alone all that a cycle reads of the pod, apart from its spec."""
    was, now = old.metadata, new.metadata
    if old.finished != new.finished or was.deletion_timestamp != now.deletion_timestamp:
        return False
    return bool(new.spec.node_name) or (
        was.labels == now.labels
        and was.annotations == now.annotations
        and old.status.resource_claim_statuses == new.status.resource_claim_statuses
    )
