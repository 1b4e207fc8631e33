"""Writes the status of Coscheduling's and Volcano's PodGroups whose pods name our scheduler."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from regang.api.gang import Phase
from regang.groups.membership import GangKey, Source, gang_key
from regang.groups.phase import decide
from regang.kube.backoff import exponential
from regang.kube.cache import Cache
from regang.kube.client import ignore_status
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.podgroup.counts import PodGroupCounts
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler.cache.foreign_members import ForeignMembers
from regang_controller.scheduler.sources import volcano
from regang_controller.scheduler.sources.adapters import POD_GROUP_APIS
from regang_controller.scheduler.sources.pod_group import PodGroup

_GATHER = 0.2
_LONGEST_PAUSE = 300.0
_COMPARED = ("phase", "running", "succeeded", "failed")


class PodGroupReconciler:
    """Keeps each PodGroup's phase and counts in step with its pods."""

    def __init__(
        self,
        leader: LeaderContext,
        caches: Mapping[Source, Cache[PodGroup]],
        binding: Callable[[], bool],
    ) -> None:
        self._leader = leader
        self._caches = caches
        self._binding = binding
        self._members: dict[GangKey, PodGroupCounts] = {}
        self._foreign_members = ForeignMembers()
        self._queue = WorkQueue("pod-groups", self._reconcile)

    async def run(self) -> None:
        for cache in self._caches.values():
            await cache.synced()
        with contextlib.ExitStack() as handlers:
            handlers.enter_context(self._leader.context.pods.subscribe(self._on_pod))
            for source, cache in self._caches.items():
                handlers.enter_context(cache.subscribe(functools.partial(self._on_group, source)))
            await self._queue.run(workers=4)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod, context = new or old, self._leader.context
        if pod and pod.spec.scheduler_name not in context.settings.scheduler_names:
            for changed in self._foreign_members.on_pod(old, new):
                if changed in self._members:
                    self._queue.add_after(changed, _GATHER)
            return
        was, key = _key(old), _key(new)
        if old and was and was != key:
            del self._members[was].pods[old.metadata.uid]
            self._queue.add_after(was, _GATHER)
        if new and key:
            if key not in self._members:
                self._members[key] = PodGroupCounts()
            self._members[key].put(new, context.clock())
            self._queue.add_after(key, _GATHER)

    def _on_group(self, source: Source, old: PodGroup | None, new: PodGroup | None) -> None:
        if group := new or old:
            key = GangKey(group.metadata.namespace, source, group.metadata.name)
            members = self._members.get(key)
            # Against a controller that keeps writing another status, we write ever less often.
            repeats = members.repeats if members and old and new and old.spec == new.spec else 0
            pause = exponential(repeats, base=_GATHER, cap=_LONGEST_PAUSE + _GATHER) - _GATHER
            self._queue.add_after(key, pause)

    async def _reconcile(self, key: GangKey) -> None:
        if self._binding():
            await asyncio.sleep(_GATHER)
        group, members = (
            self._caches[key.source].get(key.namespace, key.name),
            self._members.get(key),
        )
        now = self._leader.context.clock()
        if members is None:
            if group and await self._awaits_admission(key, group):
                await self._update(key, group, PodGroupCounts(), now)
            return
        if group and (members.live() or not self._foreign_members.of(key)):
            if now < members.replaceable_until:
                self._queue.add_after(key, members.replaceable_until - now)
            if await self._update(key, group, members, now) or now < members.replaceable_until:
                return
        if not members.pods:
            del self._members[key]

    async def _update(
        self, key: GangKey, group: PodGroup, members: PodGroupCounts, now: float
    ) -> bool:
        """Writes the group's status if it has changed, and returns whether it had."""
        words = POD_GROUP_APIS[key.source].phases
        recorded = next((p for p in words if words[p] == group.status.phase), Phase.PENDING)
        counts, previous = members.read(group, recorded, now)
        if previous is Phase.PENDING and (volcano.job_of(group) or _of_kubeflow(key, group)):
            previous = Phase.SCHEDULING
        phase = decide(counts, previous)
        status: dict[str, Any] = {name: getattr(counts, name, words[phase]) for name in _COMPARED}
        if all(getattr(group.status, name) == status[name] for name in _COMPARED):
            return False
        if key.source is Source.COSCHEDULING and phase is not Phase.PENDING:
            status["scheduleStartTime"] = group.status.schedule_start_time or timestamp(now)
        await self._write(key, group, status)
        members.repeats = members.repeats + 1 if status == members.written else 0
        members.written = status
        return True

    async def _awaits_admission(self, key: GangKey, group: PodGroup) -> bool:
        """Returns whether the group's job is waiting for us to admit it.

        Volcano's and Kubeflow's jobs make no pods until the scheduler has moved the group on.
        """
        ours = self._leader.context.settings.scheduler_names
        if group.status.phase not in ("", "Pending"):
            return False
        if (job := volcano.job_of(group)) is None:
            # The name that Kubeflow gives the pods of such a group.
            return "volcano" in ours and _of_kubeflow(key, group)
        found = await self._leader.client.find(volcano.JOBS.path(key.namespace, job), volcano.Job)
        return bool(found and found.spec.scheduler_name in ours)

    async def _write(self, key: GangKey, group: PodGroup, status: dict[str, Any]) -> None:
        client, path = self._leader.client, POD_GROUP_APIS[key.source].resource.path(*group.key)
        patch = {"metadata": {"resourceVersion": group.metadata.resource_version}, "status": status}
        with ignore_status(404):
            await client.patch(f"{path}/status", patch)
            return
        # Volcano's CRD has no status subresource.
        if key.source is Source.VOLCANO:
            with ignore_status(404):
                await client.patch(path, patch)


def _of_kubeflow(key: GangKey, group: PodGroup) -> bool:
    return key.source is Source.VOLCANO and volcano.is_kubeflows(group)


def _key(pod: Pod | None) -> GangKey | None:
    key = gang_key(pod) if pod else None
    return key if key and key.source in POD_GROUP_APIS else None
