"""Everything that the scheduler knows, and how each change in the cluster alters it."""

from collections.abc import Callable, Collection

from regang.api.membership import GangKey, Source, scheduling_key
from regang.kube.pods import Pod
from regang_controller.cluster import Term
from regang_controller.scheduler.binder import Binder
from regang_controller.scheduler.declarations import GangRecord, PodGroup
from regang_controller.scheduler.endings import Endings
from regang_controller.scheduler.fair_queue import FairQueue
from regang_controller.scheduler.gang import Gang
from regang_controller.scheduler.handing_back import HandingBack
from regang_controller.scheduler.holds import Holds
from regang_controller.scheduler.inbox import Inbox
from regang_controller.scheduler.planning.reservation import is_permanent
from regang_controller.scheduler.planning.steps import finish
from regang_controller.scheduler.planning.table import Facts
from regang_controller.scheduler.provisioning import Errand, Provisioning
from regang_controller.scheduler.reporter import Reporter
from regang_controller.scheduler.reservations import Reservations
from regang_controller.scheduler.rivals import Rivals
from regang_controller.scheduler.snapshot import Snapshot
from regang_controller.scheduler.strays import Strays
from regang_controller.scheduler.waiting import Waiting


class State:
    def __init__(self, term: Term) -> None:
        self.settings = term.cluster.settings
        self.clock = term.cluster.clock
        self.avoid: Callable[[Pod], tuple[str, ...]] = term.cluster.avoidance.nodes_for
        self.inbox = Inbox()
        self.snapshot = Snapshot()
        self.holds = Holds(self.snapshot)
        self.reservations = Reservations(self.snapshot, self.holds, self.inbox, self.settings)
        self.gangs: dict[GangKey, Gang] = {}
        self.groups: dict[GangKey, PodGroup] = {}
        self.succeeded: dict[str, int] = {}
        """By a Gang's uid: how many members it has on record as having succeeded."""
        self.strays = Strays()
        self.rivals = Rivals()
        self.retries: dict[Gang, None] = {}
        """The steered retries that wait for room, until a rival comes."""
        self.ready = FairQueue()
        self.waiting = Waiting()
        self.errands: dict[Gang, tuple[list[Errand], int, float]] = {}
        """The volumes that each gang waits for, the gang's version then, and until when."""
        self.refused_at: dict[str, float] = {}
        """When each namespace last had a bind refused."""
        self.disturbed: dict[str, int] = {}
        """For each node, the number in the inbox of the last change that could spoil a plan."""
        self.binder = Binder(term.client, self.inbox.ring)
        self.reporter = Reporter(term, lambda: self.binder.busy)
        self.endings = Endings(term)
        self.handing_back = HandingBack(term)
        self.provisioning = Provisioning(term.client)

    def is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self.settings.scheduler_names

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        uid = pod.metadata.uid
        assumed = uid in self.snapshot.residents and old is not None and not old.spec.node_name
        self.snapshot.on_pod(uid, new)
        if new is None or new.finished:
            self.endings.doomed.pop(uid, None)
            if self.rivals and old and old.spec.node_name and not old.finished:
                self.rivals.note_room(old.spec.node_name, self.clock())
        if self.is_ours(pod):
            self._on_member(uid, old, new, assumed=assumed)
            return
        if pod.status.nominated_node_name or uid in self.holds.by_owner:
            self.holds.on_foreign_pod(uid, new)
        if self.rivals.on_pod(uid, new):
            for retry in self.retries:
                self.wake(retry)
        for key in self.strays.on_pod(old, new):
            if (gang := self.gangs.get(key)) and gang.unbound:
                self.wake(gang)

    def on_node(self, name: str, facts: Facts | None) -> None:
        for gang in self.reservations.on_node(name):
            self.wake(gang)
        if self.rivals:
            self.rivals.note_room(name, self.clock())
        self.snapshot.on_node(name, facts)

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
            self.wake(gang)

    def on_record(self, old: GangRecord | None, new: GangRecord | None) -> None:
        """No gang need wake for this: the turn that would end it as half bound reads it first."""
        if old:
            self.succeeded.pop(old.metadata.uid, None)
        if new and new.status.succeeded_ranks:
            self.succeeded[new.metadata.uid] = len(new.status.succeeded_ranks)

    def wake(self, gang: Gang) -> None:
        if self.gangs.get(gang.key) is gang:
            self.waiting.discard(gang)
            self.ready.add(gang)

    def wake_at(self, gang: Gang, when: float | None) -> None:
        if gang.timer:
            gang.timer.cancel()
        gang.timer = (
            None if when is None else self.inbox.post_later(when - self.clock(), self.wake, gang)
        )

    def settle(self, gang: Gang) -> None:
        """The gang waits for nothing any more."""
        self.wake_at(gang, None)
        self.waiting.discard(gang)
        self.reservations.withdraw(gang)
        self.holds.put(gang, None)
        self.errands.pop(gang, None)
        self.retries.pop(gang, None)
        self.reporter.forget(gang)
        gang.reserved_at = None

    def end(self, pods: Collection[Pod], reason: str, message: str) -> None:
        for pod in pods:
            self.endings.end(pod, reason, message)
            if self.is_ours(pod) and (gang := self.gangs.get(scheduling_key(pod))):
                gang.deactivate(pod.metadata.uid)
                gang.version += 1
                self.wake(gang)

    def forget_disturbances(self) -> None:
        """They matter only to plans that have yet to be sent."""
        if not self.binder.orders and not self.inbox:
            self.disturbed.clear()

    def repair(self) -> None:
        """Clears away a plan that was cut short, so that one gang's fault harms no other."""
        finish(self.holds.restore())
        real = list(self.snapshot.residents.values())
        held = [each for hold in self.holds.by_owner.values() for each in hold.places]
        self.snapshot.occupancy.reset_to(real + held)
        self.snapshot.floor.reset_to([each for each in real if is_permanent(each.pod)])

    def _on_member(self, uid: str, old: Pod | None, new: Pod | None, *, assumed: bool) -> None:
        key = scheduling_key(new) if new else None
        if new and key and key.source is Source.ALONE and (new.spec.node_name or new.finished):
            key = None
        if old and (was := scheduling_key(old)) != key and (left := self.gangs.get(was)):
            self._leave(left, uid)
        if new is None or key is None:
            return
        if (gang := self.gangs.get(key)) is None:
            gang = self.gangs[key] = Gang(key, self.clock())
        known = uid in gang.members
        gang.put(new, self.clock())
        if uid in self.endings.doomed:
            gang.deactivate(uid)
        if not (known and old and _same_standing(old, new) and (assumed or old.spec == new.spec)):
            self._changed(gang)
        if known and not new.spec.node_name:
            self.reporter.check(gang, new)

    def _leave(self, gang: Gang, uid: str) -> None:
        gang.drop(uid)
        if gang.members:
            self._changed(gang)
        else:
            del self.gangs[gang.key]
            self.ready.discard(gang)
            self.settle(gang)

    def _changed(self, gang: Gang) -> None:
        gang.version += 1
        if gang.unbound or gang.broken or gang in self.reporter.stories:
            self.wake(gang)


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
