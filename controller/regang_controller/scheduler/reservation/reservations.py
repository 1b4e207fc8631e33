"""Grants, renews and ends reservations.

A gang that will be retried gets one at once. So does one that preempts, or waits for its volumes,
while other schedulers have pods waiting. Other gangs get one after a short wait, and of those that
could use the same nodes only one at a time.
"""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from regang.api import names, reservations
from regang.api.health_tier import HealthTier
from regang.api.reservations import Holder, Purpose
from regang.groups.reservation_names import reservation_name
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.scheduler.argo_hooks import is_steered_retry
from regang_controller.scheduler.cache import nominator as nominations
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.foreign_pods import ForeignPendingPods
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.nominator import Nomination, Nominator
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.cache.signatures import footprint_of
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.pod_sets import Demand, Members
from regang_controller.scheduler.queue.active import ActiveQueue
from regang_controller.scheduler.reservation.backfill import end_in_time, usable
from regang_controller.scheduler.reservation.identity import holder_of
from regang_controller.scheduler.reservation.reservation import Planner, Reservation, Standby
from regang_controller.scheduler.reservation.rooms import KARPENTER_NODE, Room, Wanted, rooms_of
from regang_controller.scheduler.writers.placeholders import Placeholders
from regang_controller.services.reservation_bounds import Bounds

# After an expiry, the pods that it held back get the room before anyone reserves it again.
_PAUSE = 1.0
# However much the cluster churns, reservations are planned again only this often.
_REPLAN_AFTER = 0.5
_REPLAN_AFTER_PER_NODE = 0.002
# A new leader has looked at every gang by then.
_CLAIMED_WITHIN = 10.0
# The part of its reservation for which a retry waits, rather than go back to the node that failed.
_HOLDS_OUT_FOR = 0.2


class Reservations:
    """Holds every reservation, and keeps the nominator and the placeholders in step with them."""

    def __init__(
        self,
        cache: SchedulerCache,
        nominator: Nominator,
        foreign_pods: ForeignPendingPods,
        event_queue: EventQueue,
        placeholders: Placeholders,
        *,
        bounds: Bounds,
        activate: Callable[[PodGroupInfo], None],
        clock: Callable[[], float],
    ) -> None:
        self._cache = cache
        self._nominator = nominator
        self._foreign_pods = foreign_pods
        self._event_queue = event_queue
        self._placeholders = placeholders
        self._bounds = bounds
        self._activate = activate
        self._clock = clock
        self._planner = Planner(cache, nominator, foreign_pods)
        self._by_name: dict[str, Reservation] = {}
        self._by_gang: dict[PodGroupInfo, Reservation] = {}
        self._candidates = ActiveQueue()
        self._passed_over: dict[PodGroupInfo, None] = {}
        """Candidates again once a reservation ends."""
        self._demands: dict[PodGroupInfo, tuple[Demand, int]] = {}
        """With the gang's version when it asked."""
        self._paused_until = 0.0
        self._replan_due = self._replan_timed = False

    def restore(self, stored: Iterable[reservations.Reservation]) -> None:
        """Takes over the reservations of the last leader, as their placeholders record them."""
        for each in stored:
            spec = each.placeholders[0].pod.spec
            reservation = Reservation(
                name=each.name,
                holder=each.holder,
                priority=spec.priority,
                priority_class=spec.priority_class_name,
            )
            by_node = {one.record.node: one for one in each.placeholders}.values()
            self._add(reservation)
            self._nominate(
                reservation,
                [self._place_of(one) for one in by_node if not one.record.standby],
                [self._place_of(one) for one in by_node if one.record.standby],
            )
            self._publish(reservation)
            self._event_queue.post_later(_CLAIMED_WITHIN, self._release_if_unclaimed, reservation)

    def set_bounds(self, bounds: Bounds) -> bool:
        """Applies the policy's limits to every reservation. Returns whether they have changed."""
        changed, self._bounds = bounds != self._bounds, bounds
        for reservation in list(self._by_name.values()) if changed else ():
            self._set_expiry(reservation)
            self._publish(reservation)
        return changed

    def keep_for_retry(self, holder: Holder, failed: Members) -> None:
        """Keeps room for the next attempt of a gang, starting from the nodes of the failed one."""
        name = reservation_name(failed.pending[0])
        reservation = self._by_name.setdefault(name, _new(name, holder, failed))
        if gang := reservation.gang:
            self._detach(reservation)
            self._activate(gang)
        # A new leader asks again for the room of a gang that is still stopping.
        if reservation.holder.failed != holder.failed:
            reservation.holder = holder
        reservation.members = failed
        # Claimed before any plan is made, so that no older gang counts on these nodes.
        cache, placed = self._cache, (pod for pod in failed.pending if pod.spec.node_name)
        places = [PodInfo(p, cache.table.row(p.spec.node_name), footprint_of(p)) for p in placed]
        for place in places:
            place.devices = cache.pod_infos.get(place.pod.metadata.uid, place).devices
        self._nominate(reservation, places, [])
        self._set_expiry(reservation)
        self._replan_due = True

    def blame(self, name: str, node: str) -> None:
        """Has a retry claim a replacement for a node that failed it, but is still in use."""
        reservation = self._by_name.get(name)
        if reservation and reservation.is_retry and reservation.holder.blamed != node:
            reservation.holder = msgspec.structs.replace(reservation.holder, blamed=node)
            self._replan_due = True

    def end_retry(self, name: str) -> None:
        """Gives back the room that was kept for a retry which will not come."""
        if (reservation := self._by_name.get(name)) and reservation.is_retry:
            self._release(reservation)

    def review(self, gang: PodGroupInfo) -> None:
        """Before a gang's cycle, gives it the reservation that was made before we knew it."""
        self._forget_request(gang)
        if gang in self._by_gang or len(self._by_name) == len(self._by_gang):
            return
        newest = next(reversed(gang.active.values()))
        found = self._by_name.get(reservation_name(newest))
        if found and not found.gang and found.is_for(newest):
            self._attach(found, gang)
            gang.since = min(gang.since, found.holder.since)

    def request(self, gang: PodGroupInfo, demand: Demand, now: float) -> float | None:
        """Asks for a reservation for a gang that does not fit. Returns when to ask again."""
        if reservation := self._by_gang.get(gang):
            self._replan_due |= reservation.version != gang.version
            reservation.members, reservation.version = demand.members, gang.version
            return None
        if not self._may_reserve(gang):
            return None
        if now < (eligible := max(gang.since + self._bounds.after, gang.reserve_from)):
            return eligible
        self._demands[gang] = demand, gang.version
        self._candidates.add(gang)
        return None

    def follow(self, gang: PodGroupInfo, nomination: Nomination, now: float) -> None:
        """Keeps from kube-scheduler too the room that a cycle has nominated for the gang."""
        reservation = self._by_gang.get(gang)
        if reservation is None:
            if nomination.purpose is nominations.Purpose.BRIEF_PRE_BIND:
                return
            if not (self._may_reserve(gang) and self._foreign_pods and now >= gang.reserve_from):
                return
            pods = [each.pod for each in nomination.places]
            reservation = _waiting(
                gang, Members(gang=gang.key, pending=pods, needed=len(pods)), now
            )
            if reservation.name in self._by_name:
                return
            self._add(reservation)
            self._attach(reservation, gang)
        reservation.version, reservation.free = -1, {}
        self._lift(reservation)
        self._set_rooms(reservation, rooms_of(self._cache.table, nomination.places))
        self._publish(reservation)

    def withdraw(self, gang: PodGroupInfo) -> None:
        """Ends the reservation of a gang that no longer waits for room. A retry's stays."""
        self._forget_request(gang)
        if reservation := self._by_gang.get(gang):
            self._detach(reservation)
            if not reservation.is_retry:
                self._release(reservation)

    def on_binding(self, gang: PodGroupInfo) -> None:
        """The gang's pods now count for themselves. Its placeholders stay until they are bound."""
        self._forget_request(gang)
        if reservation := self._by_gang.get(gang):
            reservation.version = -1
            self._lift(reservation)

    def on_bound(self, gang: PodGroupInfo) -> None:
        """Ends the reservation of a gang whose binds have all succeeded."""
        if reservation := self._by_gang.get(gang):
            self._detach(reservation)
            self._release(reservation)

    def on_change(self, *, urgent: bool = False) -> None:
        """Has the reservations planned again, at once or soon, since pods or nodes have changed."""
        if not self._by_name:
            return
        if urgent:
            self._replan_due = True
        elif not self._replan_timed:
            self._replan_timed = True
            nodes = sum(len(each.rooms) for each in self._by_name.values())
            delay = _REPLAN_AFTER + _REPLAN_AFTER_PER_NODE * nodes
            self._event_queue.post_later(delay, self._on_replan_timer)

    def gives_way(
        self, owner: object, kept: Nomination, gang: PodGroupInfo, pods: Sequence[Pod], now: float
    ) -> bool:
        """Whether the gang may use the room of a reservation of at least its own priority."""
        own = self._by_gang.get(gang)
        if isinstance(owner, Standby):
            owner = owner.of
            if own and own.rank < owner.rank:
                return True
        if owner is own:
            return True
        if isinstance(owner, Reservation) and owner.is_retry:
            return False
        return (
            gang.partial_since is not None
            or (own is not None and own.is_retry and own.priority >= kept.priority)
            or all(names.STEERED in pod.metadata.labels for pod in pods)
            or end_in_time(pods, now, kept.backfill_by)
        )

    def for_retry(self, gang: PodGroupInfo) -> bool:
        """Whether the gang is an attempt for which room has been kept since the last one failed."""
        return gang in self._by_gang and self._by_gang[gang].is_retry

    def holds_out(self, gang: PodGroupInfo) -> tuple[str, float]:
        """Returns the node that a retry avoids while it has claims on others, and until when."""
        own = self._by_gang.get(gang)
        if not (own and own.is_retry and any(room.standby for room in own.rooms.values())):
            return "", 0
        patience = _HOLDS_OUT_FOR * self._bounds.length(Purpose.RETRY)
        return own.holder.blamed, own.holder.began + patience

    def nodes_of(self, gang: PodGroupInfo) -> list[str]:
        """Returns the nodes on which room is kept for the gang, without those on standby."""
        return self._by_gang[gang].nodes if gang in self._by_gang else []

    def guarded_for(self, gang: PodGroupInfo) -> set[str]:
        """Returns the nodes on which kube-scheduler counts a placeholder of the gang's."""
        reservation = self._by_gang.get(gang)
        return self._placeholders.nominated(reservation.name) if reservation else set()

    def nominated(self, gang: PodGroupInfo) -> dict[str, str]:
        """Returns, by uid, the nominatedNodeName of the members whose reserved place is free.

        Cluster Autoscaler charges a placeholder to its node, and would add a second node for the
        member unless that is nominated. Karpenter ignores both, and must see all members waiting.
        """
        reservation = self._by_gang.get(gang)
        if reservation is None or self._cache.table.label(KARPENTER_NODE).labelled.any():
            return {}
        return reservation.free

    def note(self, gang: PodGroupInfo) -> str:
        """Returns the sentence about its reservation for the gang's message, if it has one."""
        if not (count := len(self.nodes_of(gang))):
            return ""
        reservation = self._by_gang[gang]
        until = timestamp(reservation.holder.expires)
        note = f". Room on {count} node{'s' * (count > 1)} is reserved for it until {until}"
        if self._placeholders.is_refused(reservation.name):
            note += ", but kube-scheduler may take it, since regang cannot create its placeholders"
        return note

    def has_work(self, now: float) -> bool:
        """Whether `work` has anything to do."""
        return self._replan_due or (bool(self._candidates) and now >= self._paused_until)

    def work(self, now: float) -> Pausable[None]:
        """Plans the reservations again if that is due, or else considers the next candidate."""
        if self._replan_due:
            self._replan_due = False
            for reservation in sorted(self._by_name.values(), key=lambda each: each.rank):
                yield from self._replan(reservation, now)
        else:
            yield from self._consider(self._candidates.pop(), now)

    def _may_reserve(self, gang: PodGroupInfo) -> bool:
        """A steered retry never asked for this scheduler, and its own would keep nothing idle."""
        return self._bounds.enabled and not is_steered_retry(gang)

    def _consider(self, gang: PodGroupInfo, now: float) -> Pausable[None]:
        (demand, version), rows = self._demands[gang], self._cache.table.rows
        if version != gang.version:
            return
        reservation = _waiting(gang, demand.members, now)
        of_use = yield from usable(self._cache.daemon_only, demand)
        competing = [
            each
            for each in self._by_name.values()
            if not each.is_retry and any(of_use[rows[node]] for node in each.nodes if node in rows)
        ]
        outranked = any(each.priority >= demand.priority for each in competing)
        if reservation.name in self._by_name or outranked:
            self._passed_over[gang] = None
            return
        reservation.gang, reservation.version = gang, gang.version
        others = [each for each in self._by_name.values() if each not in competing]
        if not (yield from self._planner.plan(reservation, others, now, now)).plan.complete:
            if any(each.is_retry for each in others):
                self._passed_over[gang] = None
            return
        del self._demands[gang]
        for loser in competing:
            self._release(loser)
        self._add(reservation)
        self._attach(reservation, gang)
        yield from self._replan(reservation, now)

    def _replan(self, reservation: Reservation, now: float) -> Pausable[None]:
        gang, table = reservation.gang, self._cache.table
        if reservation.members is None or (gang and reservation.version != gang.version):
            return
        others = [each for each in self._by_name.values() if each is not reservation]
        guess = reservation.holder.began + self._bounds.after
        planned = yield from self._planner.plan(reservation, others, now, guess)
        if not (planned.plan.complete or reservation.is_retry):
            self._release(reservation)
            return
        before = reservation.nodes, reservation.free
        reservation.complete = planned.plan.complete
        reservation.free = {e.pod.metadata.uid: table.names[e.row] for e in planned.plan.free}
        places = planned.plan.places + self._awaiting_probes(reservation)
        self._nominate(reservation, places, planned.standby, planned.backfill_by)
        self._publish(reservation)
        if gang and before != (reservation.nodes, reservation.free):
            self._activate(gang)
        if planned.provisional:
            self.on_change()

    def _awaiting_probes(self, reservation: Reservation) -> list[PodInfo]:
        """Returns its places on nodes that no plan may use until their probes have been placed.

        A probe outranks a placeholder. Without one, a waiting pod would get there before the probe.
        """
        kept, tiers = self._nominator.by_owner.get(reservation), self._cache.table.health_tier
        places = kept.places if kept else ()
        return [each for each in places if tiers[each.row] == HealthTier.AWAITS_PROBE]

    def _nominate(
        self,
        reservation: Reservation,
        places: list[PodInfo],
        standby: list[PodInfo],
        backfill_by: float = 0.0,
    ) -> None:
        purpose, priority = nominations.Purpose.RESERVATION, reservation.priority
        self._set_rooms(reservation, rooms_of(self._cache.table, places, standby))
        self._nominator.put(reservation, Nomination.of(purpose, priority, places, backfill_by))
        self._nominator.put(Standby(reservation), Nomination.of(purpose, priority, standby))

    def _set_rooms(self, reservation: Reservation, rooms: dict[str, Room]) -> None:
        # To kube-scheduler, a placeholder's end is room coming free.
        for node in reservation.rooms.keys() - rooms.keys() if self._foreign_pods else ():
            self._foreign_pods.note_room(node, self._clock())
        reservation.rooms = rooms

    def _lift(self, reservation: Reservation) -> None:
        self._nominator.put(reservation, None)
        self._nominator.put(Standby(reservation), None)

    def _place_of(self, placeholder: reservations.Placeholder) -> PodInfo:
        place = self._cache.pod_info_for(placeholder.pod, placeholder.record.node)
        requests = dict(place.footprint.requests) | {"pods": placeholder.record.pods}
        place.footprint = place.footprint._replace(requests=tuple(requests.items()))
        place.devices = placeholder.record.devices
        return place

    def _publish(self, reservation: Reservation) -> None:
        rooms, table = reservation.rooms, self._cache.table
        # kube-scheduler would pass a placeholder for a pod of higher priority, but never a claim.
        if (outranked := self._foreign_pods.claim_on(table, reservation.priority)).any():
            rooms = {
                node: room._replace(devices=())
                if node in table.rows and outranked[table.rows[node]]
                else room
                for node, room in rooms.items()
            }
        wanted = Wanted(reservation.holder, reservation.priority_class, rooms)
        self._placeholders.put(reservation.name, wanted)

    def _add(self, reservation: Reservation) -> None:
        self._by_name[reservation.name] = reservation
        self._set_expiry(reservation)

    def _attach(self, reservation: Reservation, gang: PodGroupInfo) -> None:
        self._by_gang[gang], reservation.gang, gang.reserved = reservation, gang, True

    def _detach(self, reservation: Reservation) -> None:
        if gang := reservation.gang:
            del self._by_gang[gang]
            reservation.gang, reservation.version, gang.reserved = None, -1, False

    def _set_expiry(self, reservation: Reservation) -> None:
        holder = reservation.holder
        expires = holder.began + self._bounds.length(holder.purpose) * self._bounds.enabled
        reservation.holder = msgspec.structs.replace(holder, expires=expires)
        if reservation.timer:
            reservation.timer.cancel()
        left = expires - self._clock()
        reservation.timer = self._event_queue.post_later(left, self._expire, reservation)

    def _expire(self, reservation: Reservation) -> None:
        now, gang = self._clock(), reservation.gang
        if self._by_name.get(reservation.name) is not reservation:
            return
        if gang and reservation.is_retry and reservation.complete and self._bounds.enabled:
            # Only other pods are in its way, so it goes on as any waiting gang would.
            holder = reservation.holder
            reservation.holder = msgspec.structs.replace(holder, purpose=Purpose.WAITING, began=now)
            self._set_expiry(reservation)
            self._publish(reservation)
            self._activate(gang)
            return
        if gang and self._bounds.enabled:
            gang.since, gang.reserve_from = now, now + self._bounds.pause
        self._release(reservation)
        self._paused_until = now + _PAUSE
        self._event_queue.post_later(_PAUSE, self._event_queue.wake)

    def _release_if_unclaimed(self, reservation: Reservation) -> None:
        is_live = self._by_name.get(reservation.name) is reservation
        if is_live and not (reservation.gang or reservation.is_retry):
            self._release(reservation)

    def _on_replan_timer(self) -> None:
        self._replan_timed, self._replan_due = False, True

    def _forget_request(self, gang: PodGroupInfo) -> None:
        if self._demands.pop(gang, None):
            self._candidates.discard(gang)
            self._passed_over.pop(gang, None)

    def _release(self, reservation: Reservation) -> None:
        gang = reservation.gang
        del self._by_name[reservation.name]
        self._detach(reservation)
        if reservation.timer:
            reservation.timer.cancel()
        self._lift(reservation)
        self._set_rooms(reservation, {})
        self._placeholders.put(reservation.name, None)
        for candidate in self._passed_over:
            self._candidates.add(candidate)
        self._passed_over.clear()
        if gang:
            self._activate(gang)


def _waiting(gang: PodGroupInfo, members: Members, now: float) -> Reservation:
    first = members.pending[0]
    holder = holder_of(first, since=gang.since, began=now)
    return _new(reservation_name(first), holder, members)


def _new(name: str, holder: Holder, members: Members) -> Reservation:
    least = min(members.pending, key=lambda pod: pod.spec.priority).spec
    return Reservation(
        name=name,
        holder=holder,
        priority=least.priority,
        priority_class=least.priority_class_name,
        members=members,
    )
