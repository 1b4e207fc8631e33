"""The status of Coscheduling's and Volcano's PodGroups, for the groups whose pods name us."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Mapping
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
from regang_controller.gangs.phase import decide
from regang_controller.scheduler.declarations import POD_GROUPS, PodGroup
from regang_controller.scheduler.strays import Strays
from regang_controller.scheduler.tally import Tally
from regang_controller.workqueue import WorkQueue

_VOLCANO_JOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
_KUBEFLOW_JOBS = "kubeflow.org/v1"
_GATHER = 0.2
_LONGEST_PAUSE = 300.0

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


class PodGroups:
    def __init__(
        self, term: Term, caches: Mapping[Source, Cache[PodGroup]], binding: Callable[[], bool]
    ) -> None:
        self._term = term
        self._caches = caches
        self._binding = binding
        self._tallies: dict[GangKey, Tally] = {}
        self._strays = Strays()
        self._queue = WorkQueue("pod-groups", self._reconcile)

    async def run(self) -> None:
        with contextlib.ExitStack() as handlers:
            handlers.enter_context(self._term.cluster.pods.subscribe(self._on_pod))
            for source, cache in self._caches.items():
                handlers.enter_context(cache.subscribe(functools.partial(self._on_group, source)))
            await self._queue.run(workers=4)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod, cluster = new or old, self._term.cluster
        if pod and pod.spec.scheduler_name not in cluster.settings.scheduler_names:
            for changed in self._strays.on_pod(old, new):
                if changed in self._tallies:
                    self._queue.add_after(changed, _GATHER)
            return
        was, key = _key(old), _key(new)
        if old and was and was != key:
            del self._tallies[was].pods[old.metadata.uid]
            self._queue.add_after(was, _GATHER)
        if new and key:
            if key not in self._tallies:
                self._tallies[key] = Tally()
            self._tallies[key].put(new, cluster.clock())
            self._queue.add_after(key, _GATHER)

    def _on_group(self, source: Source, old: PodGroup | None, new: PodGroup | None) -> None:
        if group := new or old:
            key = GangKey(group.metadata.namespace, source, group.metadata.name)
            tally = self._tallies.get(key)
            # Against a controller that keeps writing another status, we write ever less often.
            repeats = tally.repeats if tally and old and new and old.spec == new.spec else 0
            self._queue.add_after(key, min(_GATHER * (2**repeats - 1), _LONGEST_PAUSE))

    async def _reconcile(self, key: GangKey) -> None:
        if self._binding():
            await asyncio.sleep(_GATHER)
        group, tally = self._caches[key.source].get(key.namespace, key.name), self._tallies.get(key)
        now = self._term.cluster.clock()
        if tally is None:
            if group and await self._awaits_admission(key, group):
                await self._update(key, group, Tally(), now)
            return
        if group and (tally.live() or not self._strays.of(key)):
            if now < tally.replaceable_until:
                self._queue.add_after(key, tally.replaceable_until - now)
            if await self._update(key, group, tally, now) or now < tally.replaceable_until:
                return
        if not tally.pods:
            del self._tallies[key]

    async def _update(self, key: GangKey, group: PodGroup, tally: Tally, now: float) -> bool:
        """Whether the status had to be written."""
        words = _WORDS[key.source]
        recorded = next((p for p in words if words[p] == group.status.phase), Phase.PENDING)
        counts, previous = tally.read(group, recorded, now)
        if previous is Phase.PENDING and (_volcano_job(group) or _of_kubeflow(key, group)):
            previous = Phase.SCHEDULING
        phase = decide(counts, previous)
        status: dict[str, Any] = {name: getattr(counts, name, words[phase]) for name in _COMPARED}
        if all(getattr(group.status, name) == status[name] for name in _COMPARED):
            return False
        if key.source is Source.COSCHEDULING and phase is not Phase.PENDING:
            status["scheduleStartTime"] = group.status.schedule_start_time or timestamp(now)
        await self._write(key, group, status)
        tally.repeats = min(tally.repeats + 1, 16) if status == tally.written else 0
        tally.written = status
        return True

    async def _awaits_admission(self, key: GangKey, group: PodGroup) -> bool:
        """Volcano's and Kubeflow's jobs make no pods until the scheduler has moved the group on."""
        ours = self._term.cluster.settings.scheduler_names
        if group.status.phase not in ("", "Pending"):
            return False
        if (job := _volcano_job(group)) is None:
            # The name that Kubeflow gives the pods of such a group.
            return "volcano" in ours and _of_kubeflow(key, group)
        found = await self._term.client.find(_VOLCANO_JOBS.path(key.namespace, job), _Job)
        return bool(found and found.spec.scheduler_name in ours)

    async def _write(self, key: GangKey, group: PodGroup, status: dict[str, Any]) -> None:
        client, path = self._term.client, POD_GROUPS[key.source].path(*group.key)
        patch = {"metadata": {"resourceVersion": group.metadata.resource_version}, "status": status}
        with tolerating(404):
            await client.patch(f"{path}/status", patch)
            return
        # Volcano's CRD has no status subresource.
        if key.source is Source.VOLCANO:
            with tolerating(404):
                await client.patch(path, patch)


_COMPARED = ("phase", "running", "succeeded", "failed")


def _volcano_job(group: PodGroup) -> str | None:
    job = group.owner(_VOLCANO_JOBS.kind)
    return job.name if job and job.api_version == _VOLCANO_JOBS.api_version else None


def _of_kubeflow(key: GangKey, group: PodGroup) -> bool:
    owners = group.metadata.owner_references
    return key.source is Source.VOLCANO and any(ref.api_version == _KUBEFLOW_JOBS for ref in owners)


def _key(pod: Pod | None) -> GangKey | None:
    key = gang_key(pod) if pod else None
    return key if key and key.source in POD_GROUPS else None
