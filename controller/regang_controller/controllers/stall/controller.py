"""Watches the output of steps and gangs, and stops those that have stalled.

The stall is first stored on one member, as a condition. The members are then stopped from that
record, so a new leader finishes what the last one began.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from prometheus_client import Counter

from regang.api import resources, stall
from regang.api.model import seconds
from regang.argo import held, node_names
from regang.groups import causes, pod_metadata
from regang.groups.membership import GangKey, gang_key, scheduling_key
from regang.groups.pod_metadata import STALL_SETTINGS
from regang.groups.step_members import step_gang
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.dra import ResourceSlice
from regang.kube.inventory import nodes_of
from regang.kube.meta import Condition
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure import scope
from regang_controller.controllers.stall import members, polling, restart
from regang_controller.controllers.stall.log_reader import LogReader
from regang_controller.controllers.stall.silence import Limits, Log, Silence, declared
from regang_controller.runtime.index import Index
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services import status_rewrite, stopping
from regang_controller.services.retry_predictor import RetryPredictor

log = logging.getLogger(__name__)

_STALLS = Counter(
    "regang_stalls",
    "Steps and gangs stopped because they had stalled, by reason: NoProgress or NodeFault.",
    ["reason"],
)

# Changes are gathered for this long, since each reconcile looks at every member.
_GATHER = 1


@dataclass
class _Watch:
    containers: list[tuple[str, str]]
    """The running containers, by pod uid and name. The clock restarts if they change."""
    silence: Silence
    next_check: float = 0


class StallReconciler:
    """Reads no log unless a pod has a stall timeout, or a gang's node has a fault."""

    def __init__(self, leader: LeaderContext, predictor: RetryPredictor) -> None:
        self._leader = leader
        self._context = leader.context
        self._predictor = predictor
        self._queue: WorkQueue[GangKey] = WorkQueue("stalls", self._reconcile)
        self._members: Index[GangKey, Pod] = Index(_group_of)
        self._on_nodes: Index[str, Pod] = Index(_node_of)
        self._watches: dict[GangKey, _Watch] = {}
        self._saw_device_loss: set[str] = set()
        self._scanning = ThreadPoolExecutor(1, "progress-patterns")
        self._reader = LogReader(leader.context, self._scanning)

    async def run(self) -> None:
        context = self._context
        try:
            with (
                context.pods.subscribe(self._on_pod),
                context.nodes.subscribe(self._on_node),
                context.dra.slice_cache.subscribe(self._on_slice),
            ):
                await self._queue.run(workers=16)
        finally:
            self._scanning.shutdown(wait=False, cancel_futures=True)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._members.update(old, new)
        self._on_nodes.update(old, new)
        if old and not new:
            self._saw_device_loss.discard(old.metadata.uid)
        if new and new.status.phase == "Running" and (key := _group_of(new)):
            if stall.recorded(new):
                self._queue.add(key)
            elif _has_settings(new) or self._fault(new):
                self._queue.add_after(key, _GATHER)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        here = self._on_nodes[new.metadata.name] if new else []
        if old and new and members.lost_a_device(old, new):
            self._saw_device_loss.update(pod.metadata.uid for pod in here)
        for pod in filter(self._fault, here):
            self._queue.add_after(scheduling_key(pod), _GATHER)

    def _on_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        for node in {name for each in (old, new) if each for name in nodes_of(each)}:
            for pod in filter(self._fault, self._on_nodes[node]):
                self._queue.add_after(scheduling_key(pod), _GATHER)

    async def _reconcile(self, key: GangKey) -> None:
        pods = self._members[key]
        if stalled := next(filter(stall.recorded, pods), None):
            self._watches.pop(key, None)
            await self._stop(stalled, pods)
            return
        live = self._live(key)
        limits = self._limits(live)
        watch = await self._watch(key, limits, live) if limits else None
        if watch is None:
            self._watches.pop(key, None)
            if limits:
                self._queue.add_after(key, limits.interval)
            return
        clock = self._context.clock
        if clock() >= watch.next_check:
            has_stalled = await polling.has_stalled(watch.silence, self._reader.read, clock)
            watch.next_check = clock() + watch.silence.pause
            if has_stalled:
                await self._record(key, watch)
                watch.silence.restart(clock())
        self._queue.add_after(key, watch.next_check - clock())

    def _live(self, key: GangKey) -> list[Pod]:
        return members.by_rank([pod for pod in self._members[key] if members.is_active(pod)])

    def _limits(self, live: list[Pod]) -> Limits | None:
        """Returns the limits that the pods declare, or else those for a gang on a faulty node."""
        if not live or not scope.is_watched(self._context, live[0]):
            return None
        if not self._context.policies.covers(live[0].metadata.namespace):
            return None
        if any(map(_has_settings, live)):
            given = {item for pod in live for item in pod.metadata.annotations.items()}
            if mistake := pod_metadata.mistake((), (i for i in given if i[0] in STALL_SETTINGS)):
                self._tell(live[0], "InvalidStallSettings", f"{mistake}. No stall will be found")
                return None
            return declared(live)
        timeout = seconds(self._context.policies.current.faulty_node_stall_timeout)
        restarts_whole = live[0].owner("Gang") or step_gang(live[0])
        if timeout and restarts_whole and any(map(self._fault, live)):
            return Limits(timeout, needs_output=True)
        return None

    def _fault(self, pod: Pod) -> str | None:
        if (node := self._context.nodes.get("", pod.spec.node_name)) is None:
            return None
        ignored = self._context.policies.current.quarantine.ignore_signals
        saw_loss = pod.metadata.uid in self._saw_device_loss
        return members.fault(pod, node, ignored, saw_loss=saw_loss, dra=self._context.dra)

    async def _watch(self, key: GangKey, limits: Limits, live: list[Pod]) -> _Watch | None:
        """Returns the watch on these members, or None while there is nothing to watch."""
        if not members.have_all_started(live):
            return None
        watch, containers = self._watches.get(key), _containers(live)
        if watch and (watch.containers, watch.silence.limits) == (containers, limits):
            return watch
        if not (logs := await self._logs(live)):
            return None
        silence = Silence(limits, logs, members.started_at(live), self._context.clock())
        watch = self._watches[key] = _Watch(containers, silence)
        return watch

    async def _logs(self, live: list[Pod]) -> list[Log]:
        """Returns the logs that count: that of `main`, or all in a pod that has no sidecars."""
        logs, is_container_set = [], None
        for pod in live:
            counted = [status.name for status in members.running(pod)]
            has_main = any(container.name == "main" for container in pod.spec.containers)
            if has_main and set(counted) - {"main"}:
                if is_container_set is None:
                    is_container_set = await self._may_be_container_set(pod)
                counted = [name for name in counted if is_container_set or name == "main"]
            logs += [Log(pod.key, pod.metadata.uid, pod.spec.node_name, name) for name in counted]
        return logs

    async def _may_be_container_set(self, pod: Pod) -> bool:
        """A containerSet's `main` may be waiting for the other containers, which do the work."""
        if not node_names.is_step(pod):
            return False
        raw = await self._leader.client.find(resources.PODS.path(*pod.key), dict)
        template = status_rewrite.own_template(raw) if raw else None
        return template is None or template.container_set is not None

    async def _record(self, key: GangKey, watch: _Watch) -> None:
        """Stores the stall on the member with a faulty node, or else the one that wrote last."""
        live, silence = self._live(key), watch.silence
        if _containers(live) != watch.containers or self._limits(live) != silence.limits:
            return
        pod = next(filter(self._fault, live), None) or next(
            each for each in live if each.metadata.uid == silence.followed.uid
        )
        found = _describe(pod, silence, self._fault(pod), self._context.clock())
        # A gang that asked for no timeout may be working in silence, so it must not just end.
        if silence.limits.needs_output and not await restart.is_expected(
            self._context, self._predictor, pod, found
        ):
            self._tell(pod, "Stalled", f"{found.message}. Argo would not retry it, so it runs on")
        elif not self._context.policies.enforces(pod.metadata.namespace):
            self._tell(pod, "Stalled", f"{found.message}. In Enforce mode, regang would stop it")
        else:
            metadata = {"resourceVersion": pod.metadata.resource_version}
            patch = {"metadata": metadata, "status": {"conditions": [found]}}
            with ignore_status(404):
                path = resources.PODS.path(*pod.key, "status")
                await self._leader.client.patch(path, patch, content_type=STRATEGIC)
                _STALLS.labels(found.reason).inc()
                self._tell(pod, "Stalled", f"{found.message}. regang is stopping it")

    async def _stop(self, stalled: Pod, pods: list[Pod]) -> None:
        """Stops the members, and last the one whose record tells a new leader to go on."""
        if held.has_ended(stalled):
            return
        verdict = self._context.classifier.classify_status(stalled)
        # A Gang keeps its cause in its own status.
        failure = causes.of_pod(stalled, verdict, self._context.clock())
        cause = None if stalled.owner("Gang") else failure.cause
        peers = [p for p in pods if p is not stalled and members.running(p)]
        for group in (peers, [stalled]):
            await stopping.for_each(
                filter(members.is_active, group),
                lambda pod: stopping.stop(self._leader.client, pod, cause),
            )

    def _tell(self, pod: Pod, reason: str, message: str) -> None:
        log.info("%s: %s", "/".join(pod.key), message)
        self._leader.events.emit(resources.PODS, pod.metadata, reason, message)


def _has_settings(pod: Pod) -> bool:
    return any(map(pod.metadata.annotations.get, STALL_SETTINGS))


def _group_of(pod: Pod) -> GangKey | None:
    """Returns the pod's gang, or a gang of one for a lone pod that has asked to be watched."""
    if pod.finished:
        return None
    return scheduling_key(pod) if _has_settings(pod) or stall.recorded(pod) else gang_key(pod)


def _node_of(pod: Pod) -> str | None:
    return pod.spec.node_name if pod.status.phase == "Running" and _group_of(pod) else None


def _containers(live: list[Pod]) -> list[tuple[str, str]]:
    return [(pod.metadata.uid, status.name) for pod in live for status in members.running(pod)]


def _describe(pod: Pod, silence: Silence, fault: str | None, now: float) -> Condition:
    node, limits = pod.spec.node_name, silence.limits
    who = "the gang" if gang_key(pod) else f"the step on node {node}"
    what = "no line that matches its progress pattern" if limits.pattern else "no output"
    when = f"for {limits.timeout:.10g} s" if silence.has_written else "since it started"
    message = f"{who} stalled: it has written {what} {when}"
    if fault:
        return stall.condition(stall.Reason.NODE_FAULT, f"{message}, and node {node} {fault}", now)
    return stall.condition(stall.Reason.NO_PROGRESS, message, now)
