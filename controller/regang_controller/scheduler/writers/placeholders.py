"""Creates, renews and deletes the placeholder pods that keep room from kube-scheduler."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from regang.api import names
from regang.api.reservations import Holder, Purpose, Record
from regang.api.resources import JOBS, PODS
from regang.kube.client import ignore_status
from regang.kube.errors import ApiError
from regang.kube.meta import Meta, Object, epoch, timestamp
from regang.kube.pods import Pod, is_device
from regang.removal import delete_job
from regang_controller.context import LeaderContext
from regang_controller.runtime.index import Index
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler import metrics
from regang_controller.scheduler.reservation.rooms import Wanted
from regang_controller.scheduler.writers import placeholder_objects as objects
from regang_controller.scheduler.writers.device_holds import DeviceHolds
from regang_controller.services.stopping import for_each

# How long placeholders outlive us, and how often that time is renewed.
_LIFETIME = 120
_RENEW_AFTER = 40
# A restarted kube-scheduler counts a placeholder only once that is updated. One that has crashed
# waits 15 s for its Lease, so it sees an update before it schedules anything.
_TOUCH_AFTER = 10.0
_TOUCHES_A_SECOND = 20
_HANDOVER = 0.05
_NUDGE_AFTER = 0.2


@dataclass(eq=False)
class _State:
    wanted: Wanted
    job: Meta | None = None
    renewed_at: float = 0.0
    touched_at: float = 0.0
    refused: bool = False
    written: dict[str, str] = field(default_factory=dict)
    """By placeholder, the record that we wrote last, which our copy of the pod may not show yet."""


class Placeholders:
    """Makes the placeholders in regang's namespace match the scheduler's reservations."""

    def __init__(self, leader: LeaderContext, holds: DeviceHolds) -> None:
        self._holds, holds.publish = holds, self.put
        self._client = leader.client
        self._context = leader.context
        self._namespace = leader.context.settings.namespace
        self._queue: WorkQueue[str] = WorkQueue("placeholders", self._reconcile)
        self._nudges: WorkQueue[None] = WorkQueue("nudges", self._nudge)
        self._states: dict[str, _State] = {}
        self._pods: Index[str, Pod] = Index(self._reservation_of)
        self._awaited: dict[str, asyncio.Event] = {}
        self._devices: set[str] = set()

    def put(self, name: str, wanted: Wanted | None) -> None:
        """Sets the placeholders that a reservation should have, or with None removes them."""
        if wanted is None:
            self._states.pop(name, None)
        elif (state := self._states.get(name)) is None:
            self._states[name] = _State(wanted)
        elif state.wanted == wanted:
            return
        else:
            state.wanted = wanted
        self._holds.put(name, wanted)
        self._queue.add(name)
        self._measure()

    def on_pod(self, old: Pod | None, new: Pod | None) -> bool:
        """Takes in a change to any pod, and returns whether that pod is a placeholder."""
        touched = self._pods.update(old, new)
        for name in touched:
            state = self._states.get(name)
            if state and old and (new is None or _lost_nomination(old, new)):
                state.written.pop(old.metadata.name, None)
                self._queue.add(name)
            elif not (old and new):
                self._queue.add(name)
        return bool(touched)

    def nominated(self, name: str) -> set[str]:
        """Returns the nodes on which kube-scheduler counts one of a reservation's placeholders."""
        return {pod.status.nominated_node_name for pod in self._pods[name]} - {""}

    def is_refused(self, name: str) -> bool:
        """Whether the API server has refused to store the reservation."""
        return name in self._states and self._states[name].refused

    def retries(self) -> dict[str, Holder]:
        """Returns the holder of each reservation that is kept for a retry, by its name."""
        holders = {name: state.wanted.holder for name, state in self._states.items()}
        return {name: each for name, each in holders.items() if each.purpose is Purpose.RETRY}

    async def written_for_retry(self, name: str) -> None:
        """Returns when a retry's placeholders have next been nominated, or have been refused."""
        event = self._awaited[name] = asyncio.Event()
        if name in self._states:
            self._queue.add(name)
        try:
            await event.wait()
        finally:
            self._awaited.pop(name, None)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._holds.run())
                tasks.create_task(self._nudges.run(workers=1))
                await self._queue.run(workers=8)
        finally:
            self._states.clear()
            self._measure()

    def _reservation_of(self, pod: Pod) -> str | None:
        meta = pod.metadata
        return meta.labels.get(names.RESERVATION) if meta.namespace == self._namespace else None

    async def _reconcile(self, name: str) -> None:
        if (state := self._states.get(name)) is None:
            if await self._delete(name, self._pods[name]):
                await delete_job(self._client, (self._namespace, name))
            return
        wanted = state.wanted
        nodes = {objects.placeholder_name(name, wanted, node): node for node in wanted.rooms}
        needless = [pod for pod in self._pods[name] if pod.metadata.name not in nodes]
        try:
            await self._store(name, state, nodes)
        except ApiError:
            # One whose replacement is missing has to stay.
            needless = [p for p in needless if p.status.nominated_node_name not in wanted.rooms]
            raise
        finally:
            await self._delete(name, needless)

    async def _store(self, name: str, state: _State, nodes: dict[str, str]) -> None:
        wanted, now = state.wanted, self._context.clock()
        period = max(_TOUCH_AFTER, len(nodes) / _TOUCHES_A_SECOND)
        touch = now >= state.touched_at + period
        records = {each: _record(wanted, node) for each, node in nodes.items()}
        due = [each for each in nodes if touch or state.written.get(each) != records[each]]
        state.written = {each: text for each, text in state.written.items() if each in nodes}

        async def write(each: str) -> None:
            if each not in state.written and not self._context.pods.get(self._namespace, each):
                assert state.job is not None
                await self._create(state.job, wanted, nodes[each], records[each])
            annotations = {names.RESERVED_FOR: records[each], names.RENEWED_AT: timestamp(now)}
            patch = {
                "metadata": {"annotations": annotations},
                "status": {"nominatedNodeName": nodes[each]},
            }
            state.written.pop(each, None)
            await self._client.patch(PODS.path(self._namespace, each, "status"), patch)
            state.written[each] = records[each]

        try:
            await self._renew(name, state, now)
            assert state.job is not None
            job = state.job
            await for_each(due, write)
            self._holds.on_job(name, job)
        except ApiError as error:
            state.job, state.refused = None, error.status in (400, 403, 422)
            if state.refused:
                self._announce(name, wanted)
            raise
        state.refused = False
        if touch:
            state.touched_at = now
        self._announce(name, wanted)
        self._queue.add_after(name, min(state.touched_at + period - now, _RENEW_AFTER))

    def _announce(self, name: str, wanted: Wanted) -> None:
        if wanted.holder.purpose is Purpose.RETRY and name in self._awaited:
            self._awaited[name].set()

    async def _renew(self, name: str, state: _State, now: float) -> None:
        """Creates the Job that owns the placeholders, or moves its deadline on."""
        if state.job and now < state.renewed_at + _RENEW_AFTER:
            return
        left = max(math.ceil(state.wanted.holder.expires - now), 0)
        lifetime = min(_LIFETIME, left + math.ceil(_TOUCH_AFTER))
        path = JOBS.path(self._namespace, name)
        if state.job is None:
            with ignore_status(409):
                reply = await self._client.create(
                    JOBS.path(self._namespace), objects.job(name, lifetime)
                )
                state.job, state.renewed_at = _metadata(reply), self._renewed(now, lifetime)
                return
            state.job = (await self._client.get(path, Object)).metadata
        age = max(math.ceil(now - epoch(state.job.creation_timestamp or "")), 0)
        patch = {"spec": {"activeDeadlineSeconds": age + lifetime}}
        state.job = _metadata(await self._client.patch(path, patch))
        state.renewed_at = self._renewed(now, lifetime)

    @staticmethod
    def _renewed(now: float, lifetime: int) -> float:
        """A deadline that the expiry has cut short is renewed sooner, since expiries can move."""
        return now if lifetime == _LIFETIME else now - _RENEW_AFTER + _TOUCH_AFTER / 2

    async def _create(self, job: Meta, wanted: Wanted, node: str, record: str) -> None:
        path, room = PODS.path(self._namespace), wanted.rooms[node]
        with ignore_status(409):
            reply = await self._client.create(path, objects.placeholder(job, wanted, node, record))
            if room.on_karpenter and not room.standby:
                await self._client.create(path, objects.anchor(_metadata(reply), node))

    async def _delete(self, name: str, pods: list[Pod]) -> bool:
        """Deletes a reservation's placeholders, or returns False and tries again in a moment."""
        # Room that passes to another reservation must not look free in between.
        if self._awaits_placeholder({pod.status.nominated_node_name for pod in pods}, but=name):
            self._queue.add_after(name, _HANDOVER)
            return False
        await for_each(pods, lambda p: self._client.delete(PODS.path(*p.key), uid=p.metadata.uid))
        if pods:
            self._nudges.add_after(None, _NUDGE_AFTER)
        return True

    def _awaits_placeholder(self, nodes: set[str], *, but: str) -> bool:
        """Whether any other reservation still has a placeholder to nominate on these nodes."""
        return any(
            objects.placeholder_name(name, state.wanted, node) not in state.written
            for name, state in self._states.items()
            if name != but and not state.refused
            for node in nodes & state.wanted.rooms.keys()
        )

    async def _nudge(self, _: None) -> None:
        made = _metadata(await self._client.create(PODS.path(self._namespace), objects.nudge()))
        await self._client.delete(PODS.path(self._namespace, made.name), uid=made.uid, grace=0)

    def _measure(self) -> None:
        rooms = [
            room
            for state in self._states.values()
            for room in state.wanted.rooms.values()
            if not room.standby
        ]
        metrics.RESERVED.set(sum(room.pods for room in rooms))
        totals: Counter[str] = Counter()
        for room in rooms:
            totals.update({name: amount for name, amount in room.requests if is_device(name)})
            totals.update(driver for driver, _, _ in room.devices)
        self._devices.update(totals)
        for device in self._devices:
            metrics.RESERVED_DEVICES.labels(device).set(totals[device])


def _record(wanted: Wanted, node: str) -> str:
    room = wanted.rooms[node]
    return Record(
        holder=wanted.holder, node=node, pods=room.pods, standby=room.standby, devices=room.devices
    ).encode()


def _metadata(reply: bytes) -> Meta:
    return msgspec.json.decode(reply, type=Object).metadata


def _lost_nomination(old: Pod, new: Pod) -> bool:
    """kube-scheduler clears it when it preempts on that node for a pod of higher priority."""
    return bool(old.status.nominated_node_name) and not new.status.nominated_node_name
