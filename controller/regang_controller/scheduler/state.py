"""Everything that the scheduler knows, and how each change in the cluster alters it."""

from collections.abc import Callable, Collection

from regang.groups.membership import GangKey, Source, scheduling_key
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.foreign_members import ForeignMembers
from regang_controller.scheduler.cache.foreign_pods import ForeignPendingPods
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.cache.nominator import Nominator
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.declarations import GangRecord, PodGroup
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.pausable import finish
from regang_controller.scheduler.queue.active import ActiveQueue
from regang_controller.scheduler.queue.unschedulable import UnschedulableGangs
from regang_controller.scheduler.reservation.backfill import is_permanent
from regang_controller.scheduler.reservation.reservations import Reservations
from regang_controller.scheduler.writers.binder import Binder
from regang_controller.scheduler.writers.evictor import Evictor
from regang_controller.scheduler.writers.fallback import Fallback
from regang_controller.scheduler.writers.status_updater import StatusUpdater
from regang_controller.scheduler.writers.volume_binder import ProvisionRequest, VolumeBinder


class State:
    def __init__(self, leader: LeaderContext) -> None:
        self.settings = leader.context.settings
        self.clock = leader.context.clock
        self.avoid: Callable[[Pod], tuple[str, ...]] = leader.context.failed_nodes.nodes_for
        self.event_queue = EventQueue()
        self.cache = SchedulerCache()
        self.nominator = Nominator(self.cache)
        self.reservations = Reservations(
            self.cache, self.nominator, self.event_queue, self.settings
        )
        self.gangs: dict[GangKey, PodGroupInfo] = {}
        self.groups: dict[GangKey, PodGroup] = {}
        self.succeeded: dict[str, int] = {}
        """By a Gang's uid: how many members it has on record as having succeeded."""
        self.foreign_members = ForeignMembers()
        self.foreign_pods = ForeignPendingPods()
        self.retries: dict[PodGroupInfo, None] = {}
        """The steered retries that wait for room, until a rival comes."""
        self.active_queue = ActiveQueue()
        self.waiting = UnschedulableGangs()
        self.provision_requests: dict[PodGroupInfo, tuple[list[ProvisionRequest], int, float]] = {}
        """The volumes that each gang waits for, the gang's version then, and until when."""
        self.refused_at: dict[str, float] = {}
        """When each namespace last had a bind refused."""
        self.node_generation: dict[str, int] = {}
        """For each node, the number in the inbox of the last change that could spoil a plan."""
        self.binder = Binder(leader.client, self.event_queue.ring)
        self.status_updater = StatusUpdater(leader, lambda: self.binder.busy)
        self.evictor = Evictor(leader)
        self.fallback = Fallback(leader)
        self.volume_binder = VolumeBinder(leader.client)

    def is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self.settings.scheduler_names

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        uid = pod.metadata.uid
        assumed = uid in self.cache.pod_infos and old is not None and not old.spec.node_name
        self.cache.on_pod(uid, new)
        if new is None or new.finished:
            self.evictor.pending_evictions.pop(uid, None)
            if self.foreign_pods and old and old.spec.node_name and not old.finished:
                self.foreign_pods.note_room(old.spec.node_name, self.clock())
        if self.is_ours(pod):
            self._on_member(uid, old, new, assumed=assumed)
            return
        if pod.status.nominated_node_name or uid in self.nominator.by_owner:
            self.nominator.on_foreign_pod(uid, new)
        if self.foreign_pods.on_pod(uid, new):
            for retry in self.retries:
                self.activate(retry)
        for key in self.foreign_members.on_pod(old, new):
            if (gang := self.gangs.get(key)) and gang.unbound:
                self.activate(gang)

    def on_node(self, name: str, node_info: NodeInfo | None) -> None:
        for gang in self.reservations.on_node(name):
            self.activate(gang)
        if self.foreign_pods:
            self.foreign_pods.note_room(name, self.clock())
        self.cache.on_node(name, node_info)

    def on_group(self, source: Source, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        assert group is not None
        key = GangKey(group.metadata.namespace, source, group.metadata.name)
        if new is None:
            del self.groups[key]
        else:
            self.groups[key] = new
        if (gang := self.gangs.get(key)) and not (old and new and old.spec == new.spec):
            gang.version += 1
            self.activate(gang)

    def on_record(self, old: GangRecord | None, new: GangRecord | None) -> None:
        """No gang need wake for this: the turn that would end it as half bound reads it first."""
        if old:
            self.succeeded.pop(old.metadata.uid, None)
        if new and new.status.succeeded_ranks:
            self.succeeded[new.metadata.uid] = len(new.status.succeeded_ranks)

    def activate(self, gang: PodGroupInfo) -> None:
        if self.gangs.get(gang.key) is gang:
            self.waiting.discard(gang)
            self.active_queue.add(gang)

    def activate_at(self, gang: PodGroupInfo, when: float | None) -> None:
        if gang.timer:
            gang.timer.cancel()
        gang.timer = (
            None
            if when is None
            else self.event_queue.post_later(when - self.clock(), self.activate, gang)
        )

    def forget(self, gang: PodGroupInfo) -> None:
        """The gang waits for nothing any more."""
        self.activate_at(gang, None)
        self.waiting.discard(gang)
        self.reservations.withdraw(gang)
        self.nominator.put(gang, None)
        self.provision_requests.pop(gang, None)
        self.retries.pop(gang, None)
        self.status_updater.forget(gang)
        gang.reserved_at = None

    def end(self, pods: Collection[Pod], reason: str, message: str) -> None:
        for pod in pods:
            self.evictor.end(pod, reason, message)
            if self.is_ours(pod) and (gang := self.gangs.get(scheduling_key(pod))):
                gang.deactivate(pod.metadata.uid)
                gang.version += 1
                self.activate(gang)

    def forget_node_generations(self) -> None:
        """They matter only to plans that have yet to be sent."""
        if not self.binder.orders and not self.event_queue:
            self.node_generation.clear()

    def repair(self) -> None:
        """Clears away a plan that was cut short, so that one gang's fault harms no other."""
        finish(self.nominator.restore())
        real = list(self.cache.pod_infos.values())
        held = [
            each for nomination in self.nominator.by_owner.values() for each in nomination.places
        ]
        self.cache.usage.reset_to(real + held)
        self.cache.daemon_only.reset_to([each for each in real if is_permanent(each.pod)])

    def _on_member(self, uid: str, old: Pod | None, new: Pod | None, *, assumed: bool) -> None:
        key = scheduling_key(new) if new else None
        if new and key and key.source is Source.ALONE and (new.spec.node_name or new.finished):
            key = None
        if old and (was := scheduling_key(old)) != key and (left := self.gangs.get(was)):
            self._leave(left, uid)
        if new is None or key is None:
            return
        if (gang := self.gangs.get(key)) is None:
            gang = self.gangs[key] = PodGroupInfo(key, self.clock())
        known = uid in gang.members
        gang.put(new, self.clock())
        if uid in self.evictor.pending_evictions:
            gang.deactivate(uid)
        if not (known and old and _same_standing(old, new) and (assumed or old.spec == new.spec)):
            self._changed(gang)
        if known and not new.spec.node_name:
            self.status_updater.check(gang, new)

    def _leave(self, gang: PodGroupInfo, uid: str) -> None:
        gang.drop(uid)
        if gang.members:
            self._changed(gang)
        else:
            del self.gangs[gang.key]
            self.active_queue.discard(gang)
            self.forget(gang)

    def _changed(self, gang: PodGroupInfo) -> None:
        gang.version += 1
        if gang.unbound or gang.partially_bound or gang in self.status_updater.pending_reports:
            self.activate(gang)


def _same_standing(old: Pod, new: Pod) -> bool:
    was, now = old.metadata, new.metadata
    if new.spec.node_name:
        return old.finished == new.finished and was.deletion_timestamp == now.deletion_timestamp
    return (
        old.finished == new.finished
        and was.deletion_timestamp == now.deletion_timestamp
        and was.labels == now.labels
        and was.annotations == now.annotations
    )
