"""One gang's turn: bind it, make room for it, or say why it waits."""

import functools
from collections.abc import Hashable, Mapping

from regang.api import names
from regang.groups.membership import Source
from regang.groups.rendezvous import RANK
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler import declarations
from regang_controller.scheduler.cache.nominator import Nomination, Purpose
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.declarations import Declaration, Status
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.diagnosis import Diagnosis, diagnose
from regang_controller.scheduler.placement.place import place
from regang_controller.scheduler.placement.pod_sets import Demand, Members, demand_of
from regang_controller.scheduler.placement.search import Budget, Outcome
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.pre_filter import pre_filter
from regang_controller.scheduler.preemption.planner import PreemptionPlanner
from regang_controller.scheduler.preemption.preemption import Eviction
from regang_controller.scheduler.queue.unschedulable import Shortage, shortage_of
from regang_controller.scheduler.state import State
from regang_controller.scheduler.writers import evictor, volume_binder
from regang_controller.scheduler.writers.binds import start_binding
from regang_controller.scheduler.writers.status_updater import Report

_VOLUMES_WITHIN = 600.0
_UNPROVIDED_NODES = 64
_REFUSED_HALF_BOUND = 10.0
# A nomination hides a pod from autoscalers, so a slow victim keeps the room but not that.
_NOMINATED_FOR = 120.0
_UNWIRED_FOR = 2.0
# On busy nodes one head start follows another, and a rival that is stuck never uses any.
_YIELDS_FOR = 2.0


class Cycle:
    def __init__(self, state: State, gang: PodGroupInfo) -> None:
        self._state = state
        self._gang = gang
        self._now = state.clock()
        self._yielded, gang.yielding = gang.yielding, None
        self._alarms: list[float] = []
        self._message = ""
        self._nomination: Nomination | None = None

    def take(self) -> Pausable[None]:
        state, gang = self._state, self._gang
        if gang.binding:
            return
        if not gang.active:
            gang.partially_bound, gang.partial_since = False, None
            state.forget(gang)
            return
        state.reservations.review(gang, self._now)
        group, succeeded = state.groups.get(gang.key), state.succeeded.get(gang.key.owner, 0)
        declared = declarations.declare(gang.key, gang.active.values(), group, succeeded)
        if isinstance(declared, Status):
            self._obstructed(declared)
        else:
            member_counts = gang.member_counts(declared, state.cache.pod_infos)
            partial = (
                bool(member_counts.bound)
                and member_counts.short > 0
                and bool(gang.unbound or gang.partially_bound)
            )
            gang.partial_since = (gang.partial_since or self._now) if partial else None
            gang.partially_bound &= partial
            if not member_counts.pending and not partial:
                state.forget(gang)
                return
            if (yield from self._attempt(declared, member_counts)):
                return
            self._enforce_deadlines(declared, member_counts)
        state.nominator.put(gang, self._nomination)
        state.activate_at(gang, min(self._alarms, default=None))

    def _attempt(self, declared: Declaration, member_counts: MemberCounts) -> Pausable[bool]:
        state, gang = self._state, self._gang
        self._alarms += [
            each.retry_at for each in gang.refusals.values() if each.retry_at > self._now
        ]
        if self._awaits_volumes() or self._awaits_wiring(member_counts):
            return False
        members = yield from pre_filter(state, gang, declared, member_counts, self._now)
        if isinstance(members, Status):
            self._obstructed(members)
            return False
        demand = yield from demand_of(state.cache.usage, state.cache.storage, members)
        simulation = Simulation(state.cache.usage, demand)
        if state.nominator.by_owner:
            yield from state.nominator.lift(functools.partial(self._gives_way, members, demand))
        outcome = yield from place(simulation, Budget())
        bound = False
        if outcome is not Outcome.FITS:
            if not self._hands_back(members):
                yield from self._no_room(simulation, member_counts, outcome)
        elif state.foreign_pods and (yield from self._lets_rivals_go_first(simulation)):
            self._nomination = state.nominator.by_owner.get(gang)
        elif provision_requests := volume_binder.requests_for(simulation, state.cache.storage):
            yield from self._provision(simulation, provision_requests)
        else:
            bound = True
        yield from state.nominator.restore()
        if bound:
            start_binding(state, gang, simulation.placed, member_counts)
        return bound

    def _gives_way(
        self, members: Members, demand: Demand, owner: Hashable, nomination: Nomination
    ) -> bool:
        if owner is self._gang or nomination.priority < demand.priority:
            return True
        reservations = self._state.reservations
        return nomination.purpose is Purpose.RESERVATION and reservations.gives_way(
            owner, nomination, self._gang, members.pending, self._now
        )

    @property
    def _nominated(self) -> bool:
        nomination = self._state.nominator.by_owner.get(self._gang)
        return nomination is not None and nomination.purpose is Purpose.NOMINATION

    def _hands_back(self, members: Members) -> bool:
        """A retry that waited here behind every rival would be worse off than with stock Argo."""
        state, pod = self._state, members.pending[0]
        if self._gang.key.source is not Source.ALONE or names.STEERED not in pod.metadata.labels:
            return False
        state.retries[self._gang] = None
        if (
            self._nominated
            or not pod.owner("Workflow")
            or not state.foreign_pods.want(pod.devices())
        ):
            return False
        state.forget(self._gang)
        state.fallback.queue.add((pod.key, pod.metadata.uid))
        return True

    def _lets_rivals_go_first(self, simulation: Simulation) -> Pausable[bool]:
        """Not on room that we have cleared, nor for pods that we would only have to evict."""
        foreign_pods, cache = self._state.foreign_pods, self._state.cache
        since = {p.row: (self._yielded or {}).get(p.row, self._now) for p in simulation.placed}
        ends = {
            row: min(foreign_pods.head_start_on(cache.table.names[row]), began + _YIELDS_FOR)
            for row, began in since.items()
        }
        rows = [row for row, end in ends.items() if end > self._now]
        if not rows or self._nominated:
            return False
        moves = yield from simulation.undo()
        if (yield from foreign_pods.fit_on(cache.usage, rows, simulation.demand.priority)):
            self._gang.yielding = since
            self._alarms.append(min(ends[row] for row in rows))
            return True
        yield from simulation.redo(moves)
        return False

    def _no_room(
        self, simulation: Simulation, member_counts: MemberCounts, outcome: Outcome
    ) -> Pausable[None]:
        state, gang, demand = self._state, self._gang, simulation.demand
        shortage = yield from shortage_of(state.cache, demand)
        diagnosis = yield from diagnose(simulation)
        message = _headline(gang, member_counts, demand, diagnosis, outcome)
        nominated: Mapping[str, str] = {}
        evictions = PreemptionPlanner(state, gang, simulation, self._now)
        if shortage is None and (eviction := (yield from evictions.plan())):
            nominated = yield from self._evict(simulation, evictions, eviction)
            message += ". Pods of lower priority are being evicted to make room"
        else:
            yield from self._keep_room(demand, shortage)
        note = state.reservations.note(gang)
        blocker = diagnosis.blockers, outcome, bool(note), frozenset(nominated.items())
        self._report(declarations.UNSCHEDULABLE, message + note, blocker, nominated)
        claims = any(pod_set.volumes.marks for pod_set in demand.pod_sets)
        state.waiting.add(gang, shortage, depends_on_pods=simulation.order_matters, claims=claims)

    def _keep_room(self, demand: Demand, shortage: Shortage | None) -> Pausable[None]:
        state, gang = self._state, self._gang
        if shortage is None or shortage.unresolvable:
            state.active_queue.note_futile(gang.key.namespace)
        if shortage and shortage.unresolvable:
            state.reservations.withdraw(gang)
        elif gang.partial_since is not None:
            state.reservations.withdraw(gang)
            places = yield from state.reservations.room_for(gang, demand)
            self._nomination = Nomination.of(Purpose.RESERVATION, demand.priority, places)
        elif again := state.reservations.apply(gang, demand, self._now):
            self._alarms.append(again)

    def _evict(
        self, simulation: Simulation, evictions: PreemptionPlanner, eviction: Eviction
    ) -> Pausable[dict[str, str]]:
        state = self._state
        victims = [each.pod for each in eviction.victims]
        state.end(
            victims, evictor.PREEMPTED, "regang: preempted to make room for pods of higher priority"
        )
        awaited = [evictions.gone_by(each.pod) for each in eviction.victims + eviction.leaving]
        self._alarms += filter(None, awaited)
        yield from simulation.redo(eviction.moves)
        nomination = self._nomination = Nomination.of(
            Purpose.NOMINATION, simulation.demand.priority, simulation.placed
        )
        yield from simulation.undo()
        began = min(
            _began_leaving(each.pod, self._now) for each in eviction.victims + eviction.leaving
        )
        if self._now >= began + _NOMINATED_FOR:
            return {}
        self._alarms.append(began + _NOMINATED_FOR)
        return {
            each.pod.metadata.uid: state.cache.table.names[each.row] for each in nomination.places
        }

    def _provision(
        self, simulation: Simulation, provision_requests: list[volume_binder.ProvisionRequest]
    ) -> Pausable[None]:
        state, gang = self._state, self._gang
        for provision_request in provision_requests:
            state.volume_binder.request(provision_request)
        state.provision_requests[gang] = (
            provision_requests,
            gang.version,
            self._now + _VOLUMES_WITHIN,
        )
        self._nomination = Nomination.of(
            Purpose.VOLUMES, simulation.demand.priority, simulation.placed
        )
        yield from simulation.undo()
        self._wait_for_volumes(provision_requests, self._now + _VOLUMES_WITHIN)

    def _awaits_volumes(self) -> bool:
        state, gang = self._state, self._gang
        if gang not in state.provision_requests:
            return False
        provision_requests, version, until = state.provision_requests[gang]
        current = version == gang.version and self._now < until
        if current and (left := volume_binder.under_way(provision_requests, state.cache.storage)):
            self._nomination = state.nominator.by_owner.get(gang)
            self._wait_for_volumes(left, until)
            return True
        failed = dict.fromkeys(volume_binder.given_up(provision_requests, state.cache.storage))
        earlier = (node for node in gang.provisioning_failed_on if node not in failed)
        gang.provisioning_failed_on = (*earlier, *failed)[-_UNPROVIDED_NODES:]
        del state.provision_requests[gang]
        return False

    def _wait_for_volumes(
        self, provision_requests: list[volume_binder.ProvisionRequest], until: float
    ) -> None:
        others = f" and {len(provision_requests) - 1} more" if len(provision_requests) > 1 else ""
        text = f"waiting for a volume for the claim {provision_requests[0].claim}{others}"
        self._obstructed(Status(declarations.WAITING_FOR_VOLUMES, text))
        self._alarms.append(until)

    def _awaits_wiring(self, member_counts: MemberCounts) -> bool:
        """A step that missed the creation webhook is about to be replaced by one that did not."""
        until = self._gang.seen_at + _UNWIRED_FOR
        if self._gang.key.source is not Source.LABELS or self._now >= until:
            return False
        notes = (pod.metadata.annotations for pod in member_counts.pending)
        unwired = any(names.ARGO_NODE_NAME in each and RANK not in each for each in notes)
        self._alarms += [until] * unwired
        return unwired

    def _obstructed(self, obstacle: Status) -> None:
        self._state.reservations.withdraw(self._gang)
        blocker = "".join(letter for letter in obstacle.text if not letter.isdigit())
        self._report(obstacle.reason, self._gang.title + obstacle.text, blocker, {})
        if obstacle.reason == declarations.WAITING_FOR_VOLUMES:
            self._state.waiting.add_for_claims(self._gang)

    def _report(
        self, reason: str, message: str, blocker: Hashable, nominated: Mapping[str, str]
    ) -> None:
        placed = self._state.cache.pod_infos
        pods = {
            uid: pod.key
            for uid, pod in self._gang.active.items()
            if uid not in placed and not pod.spec.scheduling_gates
        }
        self._message = message
        self._state.status_updater.waits(
            self._gang, Report(reason, message, (reason, blocker), pods, nominated)
        )

    def _enforce_deadlines(self, declared: Declaration, member_counts: MemberCounts) -> None:
        state, gang = self._state, self._gang
        why = self._message.removeprefix(gang.title)
        if gang.partial_since is not None:
            patience = state.settings.half_bound_timeout
            if gang.refusals:
                patience = min(patience, _REFUSED_HALF_BOUND)
            if self._passed(gang.partial_since + patience):
                text = f"{gang.title}could not bind all of its pods within {patience:g} s: {why}"
                state.end(member_counts.bound, evictor.HALF_BOUND, text)
        elif (
            declared.timeout
            and member_counts.short > 0
            and member_counts.pending[0].owner("Gang") is None
            and self._passed(min(map(_created, member_counts.pending)) + declared.timeout)
        ):
            text = f"{gang.title}not scheduled within {declared.timeout:g} s: {why}"
            state.end(list(gang.active.values()), evictor.TIMED_OUT, text)

    def _passed(self, deadline: float) -> bool:
        if self._now < deadline:
            self._alarms.append(deadline)
        return self._now >= deadline


def _created(pod: Pod) -> float:
    return epoch(pod.metadata.creation_timestamp or "")


def _began_leaving(pod: Pod, now: float) -> float:
    meta = pod.metadata
    if meta.deletion_timestamp is None:
        return now
    return epoch(meta.deletion_timestamp) - (meta.deletion_grace_period_seconds or 0)


def _headline(
    gang: PodGroupInfo,
    member_counts: MemberCounts,
    demand: Demand,
    found: Diagnosis,
    outcome: Outcome,
) -> str:
    if gang.key.source is Source.ALONE:
        return f"The pod fits on no node. {found.nodes}"
    fitting = min(found.fitting, demand.needed - 1)
    if member_counts.short <= 0:
        count = len(member_counts.pending)
        head = f"it has its minimum, but {count} more pod{'s do' if count > 1 else ' does'} not fit"
    elif member_counts.bound:
        head = (
            f"{len(member_counts.bound)} bound, and {fitting} of the other {demand.needed} pods fit"
        )
    else:
        head = f"{fitting} of {demand.needed} pods fit"
    if shared := next((uses for each in demand.pod_sets for uses in each.volumes.one_node), None):
        head += f" on one node, as they share the ReadWriteOnce claim {shared.claim}"
    if demand.topology and demand.topology.required:
        head += f" within one {demand.topology.key} (a rule that autoscalers cannot see)"
    if outcome is Outcome.GAVE_UP:
        head += "; the search for a better arrangement gave up at its limit"
    return f"{gang.title}{head}. {found.nodes}"
