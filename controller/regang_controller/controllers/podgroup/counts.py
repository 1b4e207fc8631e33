"""Counts a PodGroup's pods. Its stored status is the record of those that have been deleted."""

from collections import Counter
from typing import Any

from regang.api.gang import Phase
from regang.groups.members import is_live, member_state
from regang.groups.phase import Counts
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.members import CurrentRun, controller_of
from regang_controller.scheduler.sources.pod_group import PodGroup

# A Job waits up to six minutes before it replaces a failed pod.
_REPLACED_WITHIN = 400.0


class PodGroupCounts:
    """Counts one PodGroup's pods by state, including those that have been deleted."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.replaceable_until = 0.0
        self.written: dict[str, Any] = {}
        self.repeats = 0
        """How often in a row that same status had to be written again."""
        self._ended: Counter[str] = Counter()
        """By phase, pods that have since been deleted included."""
        self._unrecorded: Counter[str] = Counter()
        """Those of them that we saw end, which no earlier leader can have counted."""
        self._last_owner = ""
        self._group = ""
        """The uid of the PodGroup whose status has been taken in."""
        self._rerun_at = ""

    def put(self, pod: Pod, now: float) -> None:
        before = self.pods.get(pod.metadata.uid)
        self.pods[pod.metadata.uid] = pod
        if pod.finished and not (before and before.finished):
            phase = _final_phase(pod)
            self._ended[phase] += 1
            self._unrecorded[phase] += before is not None
            self._last_owner = controller_of(pod)
            if self._last_owner and phase == "Failed":
                self.replaceable_until = now + _REPLACED_WITHIN

    def live(self) -> list[Pod]:
        return list(filter(is_live, self.pods.values()))

    def read(self, group: PodGroup, recorded: Phase, now: float) -> tuple[Counts, Phase]:
        """Returns the counts, and the phase from which the next one is decided."""
        record = Counter(Succeeded=group.status.succeeded, Failed=group.status.failed)
        if self._group != group.metadata.uid:
            if self._group:
                self._ended = Counter(_final_phase(p) for p in self.pods.values() if p.finished)
            else:
                record += self._unrecorded
            self._group = group.metadata.uid
            self._ended |= record
        live = self.live()
        if (
            recorded is Phase.SUCCEEDED
            and live
            and not CurrentRun(live).continues(self._last_owner)
        ):
            recorded = Phase.PENDING
            if self._rerun_at != group.metadata.resource_version:
                self._rerun_at = group.metadata.resource_version
                self._ended -= Counter(Succeeded=group.status.succeeded, Failed=group.status.failed)
        running = sum(pod.status.phase == "Running" for pod in live)
        uncreated = max(group.minimum - len(live) - self._ended.total(), 0)
        counts = Counts(
            minimum=group.minimum,
            pending=len(live) - running,
            running=running,
            succeeded=self._ended["Succeeded"],
            failed=self._ended["Failed"],
            due=group.minimum if now < self.replaceable_until else uncreated,
        )
        # Unlike a Gang, a PodGroup can be given new pods at any time.
        revived = recorded.final and live and len(live) + counts.succeeded >= group.minimum
        evicted = recorded is Phase.RUNNING and not (running or counts.succeeded)
        return counts, Phase.SCHEDULING if revived or evicted else recorded


def _final_phase(pod: Pod) -> str:
    return "Succeeded" if member_state(pod).exited_zero else "Failed"
