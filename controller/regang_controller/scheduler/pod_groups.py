"""The status of Coscheduling's and Volcano's PodGroups, for the groups whose pods name us."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from regang.api.gang import Phase
from regang.api.membership import GangKey, Source, gang_key
from regang.kube.cache import Cache
from regang.kube.client import tolerating
from regang.kube.meta import Object, Slim, timestamp
from regang.kube.pods import Pod
from regang.kube.resources import Resource
from regang_controller.cluster import Term
from regang_controller.gangs.phase import Counts, decide
from regang_controller.scheduler.declarations import POD_GROUPS, PodGroup
from regang_controller.workqueue import WorkQueue

_VOLCANO_JOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
# A Job waits up to six minutes before it replaces a failed pod.
_REPLACED_WITHIN = 400.0
_GATHER = 0.2

_WORDS = {
    Source.COSCHEDULING: {
        Phase.PENDING: "Pending",
        Phase.SCHEDULING: "Scheduling",
        Phase.RUNNING: "Running",
        Phase.SUCCEEDED: "Finished",
        Phase.FAILED: "Failed",
    },
    Source.VOLCANO: {
        Phase.PENDING: "Pending",
        Phase.SCHEDULING: "Inqueue",
        Phase.RUNNING: "Running",
        Phase.SUCCEEDED: "Completed",
        # Volcano has no word for a failure; this is its word for a group below its minimum.
        Phase.FAILED: "Unknown",
    },
}


class _JobSpec(Slim):
    scheduler_name: str = ""


class _Job(Object):
    spec: _JobSpec = msgspec.field(default_factory=_JobSpec)


@dataclass
class _Tally:
    pods: dict[str, Pod] = field(default_factory=dict)
    ended: Counter[str] = field(default_factory=Counter)
    """By phase, pods that have since been deleted included."""
    replaceable_until: float = 0.0
    group: str = ""
    """The uid of the PodGroup whose status `ended` has taken in."""

    def counts(self, group: PodGroup, now: float) -> Counts:
        if self.group != group.metadata.uid:
            if self.group:
                self.ended = Counter(p.status.phase for p in self.pods.values() if p.finished)
            self.group = group.metadata.uid
            self.ended |= Counter(Succeeded=group.status.succeeded, Failed=group.status.failed)
        live = Counter(
            pod.status.phase == "Running"
            for pod in self.pods.values()
            if not pod.finished and not pod.metadata.deletion_timestamp
        )
        uncreated = max(group.minimum - live.total() - self.ended.total(), 0)
        return Counts(
            minimum=group.minimum,
            pending=live[False],
            running=live[True],
            succeeded=self.ended["Succeeded"],
            failed=self.ended["Failed"],
            due=group.minimum if now < self.replaceable_until else uncreated,
        )


class PodGroups:
    def __init__(
        self, term: Term, caches: Mapping[Source, Cache[PodGroup]], binding: Callable[[], bool]
    ) -> None:
        self._term = term
        self._caches = caches
        self._binding = binding
        self._tallies: dict[GangKey, _Tally] = {}
        self._queue = WorkQueue("pod-groups", self._reconcile)

    async def run(self) -> None:
        with contextlib.ExitStack() as handlers:
            handlers.enter_context(self._term.cluster.pods.subscribe(self._on_pod))
            for source, cache in self._caches.items():
                handlers.enter_context(cache.subscribe(functools.partial(self._on_group, source)))
            await self._queue.run(workers=4)

    def _key(self, pod: Pod | None) -> GangKey | None:
        if (
            pod is None
            or pod.spec.scheduler_name not in self._term.cluster.settings.scheduler_names
        ):
            return None
        key = gang_key(pod)
        return key if key and key.source in POD_GROUPS else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        was, key = self._key(old), self._key(new)
        if old and was and was != key:
            del self._tallies[was].pods[old.metadata.uid]
            self._queue.add_after(was, _GATHER)
        if new and key:
            tally = self._tallies.setdefault(key, _Tally())
            before = tally.pods.get(new.metadata.uid)
            tally.pods[new.metadata.uid] = new
            if new.finished and not (before and before.finished):
                tally.ended[new.status.phase] += 1
                owned = any(ref.controller for ref in new.metadata.owner_references)
                if owned and new.status.phase == "Failed":
                    tally.replaceable_until = self._term.cluster.clock() + _REPLACED_WITHIN
            self._queue.add_after(key, _GATHER)

    def _on_group(self, source: Source, old: PodGroup | None, new: PodGroup | None) -> None:
        if group := new or old:
            self._queue.add(GangKey(group.metadata.namespace, source, group.metadata.name))

    async def _reconcile(self, key: GangKey) -> None:
        if self._binding():
            await asyncio.sleep(_GATHER)
        group, tally = self._caches[key.source].get(key.namespace, key.name), self._tallies.get(key)
        if group is None:
            if tally and not tally.pods:
                del self._tallies[key]
            return
        if tally is None:
            if not await self._awaits_admission(key, group):
                return
            tally = _Tally()
        now = self._term.cluster.clock()
        if now < tally.replaceable_until:
            self._queue.add_after(key, tally.replaceable_until - now)
        status = _status(key.source, group, tally.counts(group, now), now)
        if any(getattr(group.status, name) != status[name] for name in _COMPARED):
            await self._write(key, group, status)

    async def _awaits_admission(self, key: GangKey, group: PodGroup) -> bool:
        """A Volcano Job makes no pods until its scheduler has moved the group on."""
        if (job := _volcano_job(group)) is None or group.status.phase not in ("", "Pending"):
            return False
        found = await self._term.client.find(_VOLCANO_JOBS.path(key.namespace, job), _Job)
        return bool(
            found and found.spec.scheduler_name in self._term.cluster.settings.scheduler_names
        )

    async def _write(self, key: GangKey, group: PodGroup, status: dict[str, Any]) -> None:
        client, path = self._term.client, POD_GROUPS[key.source].path(*group.key)
        patch = {"metadata": {"resourceVersion": group.metadata.resource_version}, "status": status}
        with tolerating(404):
            await client.patch(f"{path}/status", patch)
            return
        # Volcano's older CRDs have no status subresource.
        if key.source is Source.VOLCANO:
            with tolerating(404):
                await client.patch(path, patch)


_COMPARED = ("phase", "running", "succeeded", "failed")


def _volcano_job(group: PodGroup) -> str | None:
    job = group.owner(_VOLCANO_JOBS.kind)
    return job.name if job and job.api_version == _VOLCANO_JOBS.api_version else None


def _status(source: Source, group: PodGroup, counts: Counts, now: float) -> dict[str, Any]:
    words = _WORDS[source]
    previous = {word: phase for phase, word in words.items()}.get(group.status.phase, Phase.PENDING)
    live = counts.pending + counts.running
    if previous.final and live and live + counts.succeeded >= counts.minimum:
        # Unlike a Gang, a PodGroup can be given new pods at any time.
        previous = Phase.SCHEDULING
    if previous is Phase.PENDING and _volcano_job(group):
        previous = Phase.SCHEDULING
    phase = decide(counts, previous)
    status: dict[str, Any] = {name: getattr(counts, name, words[phase]) for name in _COMPARED}
    if source is Source.COSCHEDULING and phase is not Phase.PENDING:
        status["scheduleStartTime"] = group.status.schedule_start_time or timestamp(now)
    return status
