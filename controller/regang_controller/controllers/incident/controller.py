"""Records the failures of each step or gang, and follows each until its work is over.

It only watches: no other part waits for it, and nothing is decided from an Incident.
"""

import asyncio
import contextlib
import functools

from cachetools import TTLCache
from msgspec.structs import replace

from regang.api import names, resources
from regang.api.gang import GangStatus
from regang.api.incident import Failure, IncidentSpec, Recovery
from regang.api.model import seconds
from regang.api.stored_gang import StoredGang
from regang.argo import held, node_names
from regang.argo.workflow import Workflow
from regang.groups import silent_nodes
from regang.incidents import runs, setbacks
from regang.incidents.recovery import OPEN, Aftermath, merged
from regang.incidents.runs import Run
from regang.incidents.steps import Steps
from regang.kube.cache import Cache
from regang.kube.meta import Key, Owner
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure import scope
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.gang.types import Gang
from regang_controller.controllers.incident.deleted import RecentlyDeleted
from regang_controller.controllers.incident.findings import Findings, Undecided, Work, outcome_of
from regang_controller.controllers.incident.store import IncidentStore
from regang_controller.controllers.incident.upkeep import Upkeep
from regang_controller.runtime.workqueue import WorkQueue

_GATHER = 0.2
_GATHER_A_POD = 0.002
_PODS_A_TURN = 50
# What no pod shows is looked up at first after this many seconds, and then ever more rarely.
_SOONEST, _RAREST = 2.0, 60.0


class IncidentReconciler:
    """Reconciles all attempts at one step or gang together."""

    def __init__(
        self, leader: LeaderContext, attribution: NodeAttribution, deleted: RecentlyDeleted
    ) -> None:
        self._leader = leader
        self._context = leader.context
        self._deleted = deleted
        self._findings = Findings(leader, attribution, deleted)
        self._gangs = Cache(leader.client, resources.GANGS.path(), StoredGang)
        self._store = IncidentStore(leader, self._wake_if_open)
        self._queue: WorkQueue[Key] = WorkQueue("incidents", self._reconcile)
        self._pods: dict[Key, dict[str, Pod]] = {}
        self._enabled = False
        self._step_of: dict[str, Key] = {}
        self._judged: dict[Key, set[tuple[str, int, bool]]] = {}
        self._workflows: TTLCache[str, Steps | None] = TTLCache(16, _SOONEST / 2)

    async def run(self) -> None:
        store, caches = self._store, (self._gangs, self._store.cache)
        with contextlib.ExitStack() as subscriptions:
            async with asyncio.TaskGroup() as tasks:
                for cache in caches:
                    tasks.create_task(cache.run())
                subscriptions.enter_context(store.cache.subscribe(store.on_incident))
                for cache in caches:
                    await cache.synced()
                subscriptions.enter_context(self._context.pods.subscribe(self._on_pod))
                subscriptions.enter_context(self._gangs.subscribe(self._on_gang))
                self._context.policies.listeners.append(self._on_policy)
                subscriptions.callback(self._context.policies.listeners.remove, self._on_policy)
                self._on_policy()
                tasks.create_task(store.queue.run(workers=2))
                tasks.create_task(Upkeep(self._leader, store.cache).run())
                await self._queue.run(workers=4)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) is None:
            return
        uid = pod.metadata.uid
        if (step := self._step_of.get(uid)) is None:
            if not (new and scope.is_watched(self._context, new)):
                return
            step = self._step_of[uid] = new.metadata.namespace, runs.step_key(new)
        if new:
            self._pods.setdefault(step, {})[uid] = new
        else:
            del self._step_of[uid], self._pods[step][uid]
            if not self._pods[step]:
                del self._pods[step]
        has_ended = new is None or held.has_ended(new) or silent_nodes.was_evicted(new)
        may_have_failed = has_ended and pod.status.phase != "Succeeded"
        if may_have_failed or names.GANG_CAUSE in pod.metadata.annotations:
            self._wake(step)
        else:
            self._wake_if_open(step)

    def _on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        if (gang := new or old) and isinstance(gang.status, dict) and gang.status.get("outcome"):
            step = gang.metadata.namespace, Gang(gang.metadata).step_key
            (self._wake if gang.status.get("cause") else self._wake_if_open)(step)

    def _wake(self, step: Key) -> None:
        """Queues a reconcile after a pause, in which a large gang's changes are gathered."""
        self._queue.add_after(step, _GATHER + _GATHER_A_POD * len(self._pods.get(step, ())))

    def _on_policy(self) -> None:
        """Looks at the pods that are gone, as soon as failures are to be recorded."""
        was_enabled = self._enabled
        self._enabled = self._context.policies.current.incidents.enabled
        if self._enabled and not was_enabled:
            for step in self._deleted.steps():
                self._wake(step)

    def _wake_if_open(self, step: Key) -> None:
        if any(each.recovery in OPEN for each in self._store.failures(step).values()):
            self._wake(step)

    async def _reconcile(self, step: Key) -> None:
        work = await self._work(step)
        if self._enabled:
            await self._record(step, work)
        failures = self._store.failures(step)
        for failure in failures.values():
            if (later := await self._follow(step, failure, work, failures)) != failure:
                self._store.update(step[0], later)
            await asyncio.sleep(0)
        if step not in self._pods:
            # The deleted pods are judged again if the step is ever woken, to the same result.
            self._judged.pop(step, None)

    async def _work(self, step: Key) -> Work:
        pods: list[tuple[Pod, float | None]] = [(p.pod, p.at) for p in self._deleted.pods(step)]
        pods += [(pod, None) for pod in self._pods.get(step, {}).values()]
        found: list[Run] = []
        workflow: Owner | None = None
        gang_of = functools.cache(functools.partial(self._gang, step[0]))
        for pod, gone_at in pods:
            owner = pod.owner("Gang")
            gang, status = gang_of(owner.name, owner.uid) if owner else (None, None)
            workflow = workflow or (gang or pod).owner("Workflow")
            found.append(runs.read(pod, gone_at=gone_at, gang=gang, status=status))
            if len(found) % _PODS_A_TURN == 0:
                await asyncio.sleep(0)
        return Work(step[1], workflow, found)

    def _gang(
        self, namespace: str, name: str, uid: str
    ) -> tuple[StoredGang, GangStatus] | tuple[None, None]:
        gang = self._gangs.get(namespace, name)
        return (gang, gang.read_status()) if gang and gang.metadata.uid == uid else (None, None)

    async def _record(self, step: Key, work: Work) -> None:
        """Judges each setback once, or again if it has grown."""
        judged = self._judged.setdefault(step, set())
        oldest = self._context.clock() - seconds(self._context.policies.current.incidents.max_age)
        for setback in setbacks.find(work.runs):
            first = setback.failed[0]
            mark = first.uid, len(setback.failed), setback.whole
            if mark in judged or (first.failed or 0) < oldest:
                continue
            spec = await self._findings.of(setback, work)
            if isinstance(spec, Undecided):
                self._look_again(step, first.failed or 0)
                continue
            if spec and not await self._was_called_off(step[0], spec, first):
                self._add(step, spec, setback)
            judged.add(mark)

    async def _was_called_off(self, namespace: str, spec: IncidentSpec, first: Run) -> bool:
        """Returns whether a gang's members were deleted along with their owner."""
        if spec.rule != "deleted":
            return False
        (failure,) = spec.failures
        if not failure.workflow:
            return first.status is None
        steps = await self._steps(namespace, failure, fresh=True)
        return steps is None or steps.called_off

    def _add(self, step: Key, spec: IncidentSpec, setback: setbacks.Setback) -> None:
        (new,), known = spec.failures, self._store.failures(step)
        if same := known.get(new.id):
            if (grown := merged(same, new)) != same:
                self._store.update(step[0], grown)
        elif not any(_covers(each, new, setback) for each in known.values()):
            # defaultRetry runs a step again under the same name.
            reruns = sum(each.step == new.step for each in known.values() if new.step)
            counted = replace(new, attempt=new.attempt + reruns)
            self._store.add(step[0], replace(spec, failures=(counted,)))

    async def _follow(
        self, step: Key, failure: Failure, work: Work, failures: dict[str, Failure]
    ) -> Failure:
        """Returns the failure with what has since become of its work."""
        if not failure.outcome:
            own = (outcome_of(run) for run in work.runs if run.uid == failure.id)
            failure = replace(failure, outcome=next(own, ""))
        if failure.recovery not in OPEN and failure.stopped_at:
            return failure
        aftermath = Aftermath(failure, work.runs, failures.values())
        failure, now = aftermath.from_pods(), self._context.clock()
        at, may_change = failure.failed_at.timestamp(), failure.recovery == Recovery.WAITING
        if aftermath.needs_more_than_pods(failure) and now > at + _SOONEST:
            if failure.workflow:
                steps = await self._steps(step[0], failure)
                failure = aftermath.from_workflow(failure, steps)
                may_change = steps is not None and not steps.completed
            else:
                failure = aftermath.without_workflow(failure, now)
        if may_change and aftermath.needs_more_than_pods(failure):
            self._look_again(step, at)
        return failure

    def _look_again(self, step: Key, since: float) -> None:
        age = self._context.clock() - since
        self._queue.add_after(step, min(max(age / 4, _SOONEST), _RAREST))

    async def _steps(
        self, namespace: str, failure: Failure, *, fresh: bool = False
    ) -> Steps | None:
        """Fetches a failure's Workflow. One read serves all the steps that failed together."""
        uid = failure.workflow_uid
        with contextlib.suppress(KeyError):
            if not fresh:
                return self._workflows[uid]
        path = resources.WORKFLOWS.path(namespace, failure.workflow)
        found = await self._leader.client.find(path, Workflow)
        self._workflows[uid] = steps = Steps(found) if found and found.metadata.uid == uid else None
        return steps


def _covers(known: Failure, new: Failure, setback: setbacks.Setback) -> bool:
    """Returns whether a gang's setback is on record already, under a pod that is now forgotten."""
    if not known.gang:
        return False
    if any(run.uid == known.id for run in setback.failed):
        return True
    at, restart = known.failed_at.timestamp(), known.restarted_at
    were_there = all(run.created < at for run in setback.failed)
    before_restart = restart is None or new.failed_at < restart
    follows = new.failed_at >= known.failed_at or new.pod == known.pod
    is_same_gang = node_names.attempts(known.step) == node_names.attempts(new.step)
    both_whole = known.members > 1 and setback.whole
    return both_whole and is_same_gang and were_there and before_restart and follows
