"""A gang's members, and how many more of them must be bound."""

import asyncio
import itertools
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from regang.groups.members import is_live, member_state
from regang.groups.membership import GangKey, Source
from regang.kube.backoff import exponential
from regang.kube.meta import epoch
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.members import CurrentRun, controller_of
from regang_controller.scheduler.sources.declaration import LARGEST_GANG, Declaration
from regang_controller.scheduler.sources.volcano import role_of

_LONGEST_BACKOFF = 120.0


class Success(NamedTuple):
    """Records when a member succeeded, with its controller's uid and its role."""

    at: str
    owner: str
    role: str


class BindFailure(NamedTuple):
    """Records the API server's refusals to bind one pod, and when to try again."""

    text: str
    count: int  # type: ignore[assignment]
    retry_at: float
    nodes: tuple[str, ...]


class MemberCounts(NamedTuple):
    """A gang's members, sorted by how far they have got."""

    bound: list[Pod]
    pending: list[Pod]
    """Those that may be bound now."""
    gated: int
    done: list[Success]
    short: int
    """How many more make the minimum. Zero or less once the gang has it."""


@dataclass(eq=False, slots=True)
class PodGroupInfo:
    """All that the scheduler remembers about one gang between its cycles."""

    key: GangKey
    seen_at: float
    since: float = 0.0
    """When it began to wait, which sets its place in the queue."""
    order: int = field(default_factory=itertools.count().__next__)
    """Breaks ties, since Kubernetes tells the time in whole seconds."""
    members: set[str] = field(default_factory=set)
    """Uids, of finished and terminating pods too."""
    active: dict[str, Pod] = field(default_factory=dict)
    """By uid: those that are neither. They keep their order, so the first made are bound first."""
    unbound: int = 0
    priority: int = 0
    successes: dict[str, Success] = field(default_factory=dict)
    """By pod name. They outlast their pods, so that a later replacement is not left waiting."""
    earlier_runs: set[str] = field(default_factory=set)
    minimum: int = 0
    version: int = 0
    binding: int = 0
    """Binds that have yet to be answered."""
    partially_bound: bool = False
    """We bound some of it and failed to bind the rest."""
    partial_since: float | None = None
    refusals: dict[str, BindFailure] = field(default_factory=dict)
    provisioning_failed_on: tuple[str, ...] = ()
    """The nodes for which a filter's writes before the bind failed."""
    reserved: bool = False
    reserve_from: float = 0.0
    """It gets no reservation before then, because its last one has expired."""
    yielding: dict[int, float] | None = None
    """By row: since when it has had room there, but left the first move to other schedulers."""
    timer: asyncio.TimerHandle | None = None

    @property
    def title(self) -> str:
        return "" if self.key.source is Source.ALONE else f"gang {self.key.name}: "

    def put(self, pod: Pod, now: float) -> None:
        """Takes in a new or changed member."""
        meta = pod.metadata
        self.members.add(meta.uid)
        if not is_live(pod):
            self.deactivate(meta.uid)
            if member_state(pod).exited_zero:
                self._note_success(pod)
        else:
            if (before := self.active.get(meta.uid)) and not before.spec.node_name:
                self.unbound -= 1
            if self.successes.pop(meta.name, None):
                self.earlier_runs.discard(meta.name)
            if not pod.spec.node_name:
                self._note_unbound(pod, now, known=before is not None)
            elif self.refusals:
                self.refusals.pop(meta.uid, None)
            self.active[meta.uid] = pod

    def drop(self, uid: str) -> None:
        self.members.discard(uid)
        self.refusals.pop(uid, None)
        self.deactivate(uid)

    def note_refusal(self, uid: str, text: str, now: float, node: str = "") -> None:
        """Backs off from a pod whose bind, or a write before it, the API server has refused."""
        before = self.refusals.get(uid) or BindFailure("", 0, now, ())
        others = (each for each in before.nodes[-15:] if each != node)
        retry_at = now + exponential(before.count, base=1, cap=_LONGEST_BACKOFF)
        nodes = tuple(filter(None, (*others, node)))
        self.refusals[uid] = BindFailure(text[:600], before.count + 1, retry_at, nodes)

    def deactivate(self, uid: str) -> None:
        """Stops counting a member that has ended or is about to."""
        if (pod := self.active.pop(uid, None)) and not pod.spec.node_name:
            self.unbound -= 1

    def member_counts(self, declared: Declaration, placed: Container[str]) -> MemberCounts:
        """Sorts the members, and works out how many more must be bound."""
        self.minimum = declared.minimum
        bound, pending, gated = [], [], 0
        for uid, pod in self.active.items():
            if uid in placed:
                bound.append(pod)
            elif pod.spec.scheduling_gates:
                gated += 1
            else:
                pending.append(pod)
        done = self._successes_that_count(declared.minimum)
        on_record = declared.succeeded - len(self.successes)
        if on_record < 0 or declared.succeeded >= declared.minimum:
            on_record = 0
        short = declared.minimum - len(bound) - len(done) - on_record
        if bound and 0 < len(pending) < short and not gated and self._replacing(bound, pending):
            short = len(pending)
        return MemberCounts(bound, pending, gated, done, short)

    def track_partial_binding(self, counts: MemberCounts, now: float) -> None:
        """Notes since when the gang has had some pods bound, but fewer than its minimum."""
        partial = bool(counts.bound and counts.short > 0 and (self.unbound or self.partially_bound))
        self.partial_since = (self.partial_since or now) if partial else None
        self.partially_bound &= partial

    def _note_unbound(self, pod: Pod, now: float, *, known: bool) -> None:
        created = pod.metadata.creation_timestamp
        if not self.unbound:
            self.priority = pod.spec.priority
            if not (self.reserved or known):
                self.since = min(epoch(created), now) if created else now
        self.priority = min(self.priority, pod.spec.priority)
        self.unbound += 1

    def _note_success(self, pod: Pod) -> None:
        states = (each.state.terminated for each in pod.status.container_statuses)
        ends = [state.finished_at for state in states if state and state.finished_at]
        at = max(ends, default=pod.metadata.creation_timestamp or "")
        self.successes[pod.metadata.name] = Success(at, controller_of(pod), role_of(pod))
        if len(self.successes) > LARGEST_GANG:
            oldest = next(iter(self.successes))
            del self.successes[oldest]
            self.earlier_runs.discard(oldest)
        if not self.active and 0 < self.minimum <= len(self.successes) - len(self.earlier_runs):
            self.earlier_runs.update(self.successes)

    def _successes_that_count(self, minimum: int) -> list[Success]:
        """Returns this run's successes. An earlier run's do not count."""
        if not self.successes:
            return []
        first = min(pod.metadata.creation_timestamp or "" for pod in self.active.values())
        before = [
            name
            for name, success in self.successes.items()
            if success.at < first and name not in self.earlier_runs
        ]
        if len(before) >= minimum:
            self.earlier_runs.update(before)
        run = CurrentRun(self.active.values())
        return [
            success
            for name, success in self.successes.items()
            if name not in self.earlier_runs
            or (run.continues(success.owner) and len(self.active) < minimum)
        ]

    def _replacing(self, bound: list[Pod], pending: list[Pod]) -> bool:
        """Whether the gang had started before these were made, and has lost pods unseen."""
        conditions = (pod.condition("PodScheduled") for pod in bound)
        times = [each.last_transition_time for each in conditions if each and each.status == "True"]
        started = min(filter(None, times), default=None)
        return (
            started is not None
            and not self.partially_bound
            and len(self.members) == len(self.active)
            and all((pod.metadata.creation_timestamp or "") > started for pod in pending)
        )
