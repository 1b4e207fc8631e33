"""One gang's turn: bind it, make room for it, or say why it waits."""

import functools
from collections.abc import Hashable, Mapping

from regang.api import names
from regang.api.membership import Source
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.gangs.wiring import RANK
from regang_controller.scheduler import declarations, endings, provisioning
from regang_controller.scheduler.binds import start_binding
from regang_controller.scheduler.declarations import Declaration, Obstacle
from regang_controller.scheduler.evictions import Evictions
from regang_controller.scheduler.gang import Gang, Roll
from regang_controller.scheduler.holds import Hold, Purpose
from regang_controller.scheduler.planning.demand import Demand, Members, demand_of
from regang_controller.scheduler.planning.diagnosis import Diagnosis, diagnose
from regang_controller.scheduler.planning.placement import place
from regang_controller.scheduler.planning.preemption import Eviction
from regang_controller.scheduler.planning.search import Budget, Outcome
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.trial import Trial
from regang_controller.scheduler.readiness import muster
from regang_controller.scheduler.reporter import Report
from regang_controller.scheduler.state import State
from regang_controller.scheduler.waiting import Shortage, shortage_of

_VOLUMES_WITHIN = 600.0
_UNPROVIDED_NODES = 64
_REFUSED_HALF_BOUND = 10.0
# A nomination hides a pod from autoscalers, so a slow victim keeps the room but not that.
_NOMINATED_FOR = 120.0
_UNWIRED_FOR = 2.0
# On busy nodes one head start follows another, and a rival that is stuck never uses any.
_YIELDS_FOR = 2.0


class Turn:
    def __init__(self, state: State, gang: Gang) -> None:
        self._state = state
        self._gang = gang
        self._now = state.clock()
        self._yielded, gang.yielding = gang.yielding, None
        self._alarms: list[float] = []
        self._message = ""
        self._hold: Hold | None = None

    def take(self) -> Steps[None]:
        state, gang = self._state, self._gang
        if gang.binding:
            return
        if not gang.active:
            gang.broken, gang.partial_since = False, None
            state.settle(gang)
            return
        state.reservations.review(gang, self._now)
        group, succeeded = state.groups.get(gang.key), state.succeeded.get(gang.key.owner, 0)
        declared = declarations.declare(gang.key, gang.active.values(), group, succeeded)
        if isinstance(declared, Obstacle):
            self._obstructed(declared)
        else:
            roll = gang.roll(declared, state.snapshot.residents)
            partial = bool(roll.bound) and roll.short > 0 and bool(gang.unbound or gang.broken)
            gang.partial_since = (gang.partial_since or self._now) if partial else None
            gang.broken &= partial
            if not roll.pending and not partial:
                state.settle(gang)
                return
            if (yield from self._attempt(declared, roll)):
                return
            self._enforce_deadlines(declared, roll)
        state.holds.put(gang, self._hold)
        state.wake_at(gang, min(self._alarms, default=None))

    def _attempt(self, declared: Declaration, roll: Roll) -> Steps[bool]:
        state, gang = self._state, self._gang
        self._alarms += [
            each.retry_at for each in gang.refusals.values() if each.retry_at > self._now
        ]
        if self._awaits_volumes() or self._awaits_wiring(roll):
            return False
        members = yield from muster(state, gang, declared, roll, self._now)
        if isinstance(members, Obstacle):
            self._obstructed(members)
            return False
        demand = yield from demand_of(state.snapshot.occupancy, state.snapshot.storage, members)
        trial = Trial(state.snapshot.occupancy, demand)
        if state.holds.by_owner:
            yield from state.holds.lift(functools.partial(self._gives_way, members, demand))
        outcome = yield from place(trial, Budget())
        bound = False
        if outcome is not Outcome.FITS:
            if not self._hands_back(members):
                yield from self._no_room(trial, roll, outcome)
        elif state.rivals and (yield from self._lets_rivals_go_first(trial)):
            self._hold = state.holds.by_owner.get(gang)
        elif errands := provisioning.errands_of(trial, state.snapshot.storage):
            yield from self._provision(trial, errands)
        else:
            bound = True
        yield from state.holds.restore()
        if bound:
            start_binding(state, gang, trial.placed, roll)
        return bound

    def _gives_way(self, members: Members, demand: Demand, owner: Hashable, hold: Hold) -> bool:
        if owner is self._gang or hold.priority < demand.priority:
            return True
        reservations = self._state.reservations
        return hold.purpose is Purpose.RESERVATION and reservations.gives_way(
            owner, hold, self._gang, members.pending, self._now
        )

    @property
    def _nominated(self) -> bool:
        hold = self._state.holds.by_owner.get(self._gang)
        return hold is not None and hold.purpose is Purpose.NOMINATION

    def _hands_back(self, members: Members) -> bool:
        """A retry that waited here behind every rival would be worse off than with stock Argo."""
        state, pod = self._state, members.pending[0]
        if self._gang.key.source is not Source.ALONE or names.STEERED not in pod.metadata.labels:
            return False
        state.retries[self._gang] = None
        if self._nominated or not pod.owner("Workflow") or not state.rivals.want(pod.devices()):
            return False
        state.settle(self._gang)
        state.handing_back.queue.add((pod.key, pod.metadata.uid))
        return True

    def _lets_rivals_go_first(self, trial: Trial) -> Steps[bool]:
        """Not on room that we have cleared, nor for pods that we would only have to evict."""
        rivals, snapshot = self._state.rivals, self._state.snapshot
        since = {p.row: (self._yielded or {}).get(p.row, self._now) for p in trial.placed}
        ends = {
            row: min(rivals.head_start_on(snapshot.table.names[row]), began + _YIELDS_FOR)
            for row, began in since.items()
        }
        rows = [row for row, end in ends.items() if end > self._now]
        if not rows or self._nominated:
            return False
        moves = yield from trial.undo()
        if (yield from rivals.fit_on(snapshot.occupancy, rows, trial.demand.priority)):
            self._gang.yielding = since
            self._alarms.append(min(ends[row] for row in rows))
            return True
        yield from trial.redo(moves)
        return False

    def _no_room(self, trial: Trial, roll: Roll, outcome: Outcome) -> Steps[None]:
        state, gang, demand = self._state, self._gang, trial.demand
        shortage = yield from shortage_of(state.snapshot, demand)
        diagnosis = yield from diagnose(trial)
        message = _headline(gang, roll, demand, diagnosis, outcome)
        nominated: Mapping[str, str] = {}
        evictions = Evictions(state, gang, trial, self._now)
        if shortage is None and (eviction := (yield from evictions.plan())):
            nominated = yield from self._evict(trial, evictions, eviction)
            message += ". Pods of lower priority are being evicted to make room"
        else:
            yield from self._keep_room(demand, shortage)
        note = state.reservations.note(gang)
        blocker = diagnosis.blockers, outcome, bool(note), frozenset(nominated.items())
        self._report(declarations.UNSCHEDULABLE, message + note, blocker, nominated)
        claims = any(batch.volumes.marks for batch in demand.batches)
        state.waiting.add(gang, shortage, sociable=trial.order_matters, claims=claims)

    def _keep_room(self, demand: Demand, shortage: Shortage | None) -> Steps[None]:
        state, gang = self._state, self._gang
        if shortage is None or shortage.for_good:
            state.ready.note_futile(gang.key.namespace)
        if shortage and shortage.for_good:
            state.reservations.withdraw(gang)
        elif gang.partial_since is not None:
            state.reservations.withdraw(gang)
            places = yield from state.reservations.room_for(gang, demand)
            self._hold = Hold.of(Purpose.RESERVATION, demand.priority, places)
        elif again := state.reservations.apply(gang, demand, self._now):
            self._alarms.append(again)

    def _evict(
        self, trial: Trial, evictions: Evictions, eviction: Eviction
    ) -> Steps[dict[str, str]]:
        state = self._state
        victims = [each.pod for each in eviction.victims]
        state.end(
            victims, endings.PREEMPTED, "regang: preempted to make room for pods of higher priority"
        )
        awaited = [evictions.gone_by(each.pod) for each in eviction.victims + eviction.leaving]
        self._alarms += filter(None, awaited)
        yield from trial.redo(eviction.moves)
        hold = self._hold = Hold.of(Purpose.NOMINATION, trial.demand.priority, trial.placed)
        yield from trial.undo()
        began = min(
            _began_leaving(each.pod, self._now) for each in eviction.victims + eviction.leaving
        )
        if self._now >= began + _NOMINATED_FOR:
            return {}
        self._alarms.append(began + _NOMINATED_FOR)
        return {each.pod.metadata.uid: state.snapshot.table.names[each.row] for each in hold.places}

    def _provision(self, trial: Trial, errands: list[provisioning.Errand]) -> Steps[None]:
        state, gang = self._state, self._gang
        for errand in errands:
            state.provisioning.request(errand)
        state.errands[gang] = errands, gang.version, self._now + _VOLUMES_WITHIN
        self._hold = Hold.of(Purpose.VOLUMES, trial.demand.priority, trial.placed)
        yield from trial.undo()
        self._wait_for_volumes(errands, self._now + _VOLUMES_WITHIN)

    def _awaits_volumes(self) -> bool:
        state, gang = self._state, self._gang
        if gang not in state.errands:
            return False
        errands, version, until = state.errands[gang]
        current = version == gang.version and self._now < until
        if current and (left := provisioning.under_way(errands, state.snapshot.storage)):
            self._hold = state.holds.by_owner.get(gang)
            self._wait_for_volumes(left, until)
            return True
        failed = dict.fromkeys(provisioning.given_up(errands, state.snapshot.storage))
        earlier = (node for node in gang.unprovided if node not in failed)
        gang.unprovided = (*earlier, *failed)[-_UNPROVIDED_NODES:]
        del state.errands[gang]
        return False

    def _wait_for_volumes(self, errands: list[provisioning.Errand], until: float) -> None:
        others = f" and {len(errands) - 1} more" if len(errands) > 1 else ""
        text = f"waiting for a volume for the claim {errands[0].claim}{others}"
        self._obstructed(Obstacle(declarations.WAITING_FOR_VOLUMES, text))
        self._alarms.append(until)

    def _awaits_wiring(self, roll: Roll) -> bool:
        """A step that missed the creation webhook is about to be replaced by one that did not."""
        until = self._gang.seen_at + _UNWIRED_FOR
        if self._gang.key.source is not Source.LABELS or self._now >= until:
            return False
        notes = (pod.metadata.annotations for pod in roll.pending)
        unwired = any(names.ARGO_NODE_NAME in each and RANK not in each for each in notes)
        self._alarms += [until] * unwired
        return unwired

    def _obstructed(self, obstacle: Obstacle) -> None:
        self._state.reservations.withdraw(self._gang)
        blocker = "".join(letter for letter in obstacle.text if not letter.isdigit())
        self._report(obstacle.reason, self._gang.title + obstacle.text, blocker, {})
        if obstacle.reason == declarations.WAITING_FOR_VOLUMES:
            self._state.waiting.add_for_claims(self._gang)

    def _report(
        self, reason: str, message: str, blocker: Hashable, nominated: Mapping[str, str]
    ) -> None:
        placed = self._state.snapshot.residents
        pods = {
            uid: pod.key
            for uid, pod in self._gang.active.items()
            if uid not in placed and not pod.spec.scheduling_gates
        }
        self._message = message
        self._state.reporter.waits(
            self._gang, Report(reason, message, (reason, blocker), pods, nominated)
        )

    def _enforce_deadlines(self, declared: Declaration, roll: Roll) -> None:
        state, gang = self._state, self._gang
        why = self._message.removeprefix(gang.title)
        if gang.partial_since is not None:
            patience = state.settings.half_bound_timeout
            if gang.refusals:
                patience = min(patience, _REFUSED_HALF_BOUND)
            if self._passed(gang.partial_since + patience):
                text = f"{gang.title}could not bind all of its pods within {patience:g} s: {why}"
                state.end(roll.bound, endings.HALF_BOUND, text)
        elif (
            declared.timeout
            and roll.short > 0
            and roll.pending[0].owner("Gang") is None
            and self._passed(min(map(_created, roll.pending)) + declared.timeout)
        ):
            text = f"{gang.title}not scheduled within {declared.timeout:g} s: {why}"
            state.end(list(gang.active.values()), endings.TIMED_OUT, text)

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


def _headline(gang: Gang, roll: Roll, demand: Demand, found: Diagnosis, outcome: Outcome) -> str:
    if gang.key.source is Source.ALONE:
        return f"The pod fits on no node. {found.nodes}"
    fitting = min(found.fitting, demand.needed - 1)
    if roll.short <= 0:
        count = len(roll.pending)
        head = f"it has its minimum, but {count} more pod{'s do' if count > 1 else ' does'} not fit"
    elif roll.bound:
        head = f"{len(roll.bound)} bound, and {fitting} of the other {demand.needed} pods fit"
    else:
        head = f"{fitting} of {demand.needed} pods fit"
    if shared := next((uses for each in demand.batches for uses in each.volumes.one_node), None):
        head += f" on one node, as they share the ReadWriteOnce claim {shared.claim}"
    if demand.topology and demand.topology.required:
        head += f" within one {demand.topology.key} (a rule that autoscalers cannot see)"
    if outcome is Outcome.GAVE_UP:
        head += "; the search for a better arrangement gave up at its limit"
    return f"{gang.title}{head}. {found.nodes}"
