"""Runs the probes: it creates their pods, reads their results and deletes them."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from regang import removal
from regang.api import health, resources
from regang.api.health import Probing, Record
from regang.kube.errors import ApiError
from regang.kube.meta import Object, epoch, timestamp
from regang.kube.nodes import Node
from regang.kube.pods import Pod, is_device
from regang.kube.requests import amounts, requests_of
from regang_controller.context import LeaderContext
from regang_controller.controllers.nodehealth import probe_claim, probe_pod, probe_result, probes
from regang_controller.controllers.nodehealth.probe_result import Limits, Result, no_result
from regang_controller.runtime.events import warnings_about
from regang_controller.runtime.index import Index

# Lets the schedulers see the node's record or taint, and each other's latest bindings.
_SETTLE = 2
# A creation that hangs holds up every other node's record.
_RETRY_CREATION_FOR = 60
_KUBE_SCHEDULER = "default-scheduler"


@dataclass
class _Created:
    """A pod that this leader created, which the node's record may not name yet."""

    probing: Probing
    contested: bool = False


class Prober:
    """Takes a probe from its entry in the node's record to its result.

    kube-scheduler places the pod, so it cannot take room that kube-scheduler gave to another. Our
    own scheduler avoids the node from the moment that the record shows the probe until then.
    """

    def __init__(
        self,
        leader: LeaderContext,
        is_binding_to: Callable[[str], bool],
        wake: Callable[[str], None],
    ) -> None:
        self._client = leader.client
        self._context = leader.context
        self._namespace = leader.context.settings.namespace
        self._is_binding_to = is_binding_to
        self._wake = wake
        self._leading_since = timestamp(leader.context.clock())
        self._created: dict[str, _Created] = {}
        self._pods: Index[str, Pod] = Index(lambda pod: probe_pod.node_of(pod, self._namespace))

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        probed, pod = self._pods.update(old, new), new or old
        for node in probed:
            self._wake(node)
        if (
            pod
            and not probed
            and (created := self._created.get(pod.spec.node_name))
            and _wants_devices(pod)
        ):
            came_or_went = not (old and new and old.spec.node_name and old.finished == new.finished)
            created.contested |= came_or_went

    async def advance(self, node: Node, record: Record, now: float) -> Record:
        """Returns the record after the next step of the probe that it shows."""
        assert record.probing
        policy = self._context.policies.current.quarantine
        limits = Limits.of(policy, tainted=health.is_tainted(node))
        age = now - epoch(record.probing.at)
        if record.probing.uid:
            step = await self._follow(node, record.probing, age, limits)
        else:
            step = await self._start(node, record, age, limits)
        if isinstance(step, Result):
            return probes.finish(record, node, step, policy, now)
        return replace(record, probing=step)

    async def sweep(self, name: str, probing: Probing | None) -> None:
        """Deletes the node's probe pods, except that of the probe under way."""
        created = self._created_for(name, probing)
        if created is None:
            self._created.pop(name, None)
        current = created.probing if created else probing
        node_is_gone = self._context.nodes.get("", name) is None
        for pod in self._pods[name]:
            uid = pod.metadata.uid
            # No kubelet may be there to end a pod that never started, and it holds devices.
            at_once = node_is_gone or pod.status.phase == "Pending"
            if not (current and current.uid == uid) and (
                at_once or not pod.metadata.deletion_timestamp
            ):
                await removal.delete_probe(self._client, pod.key, uid, at_once=at_once)

    def _created_for(self, name: str, probing: Probing | None) -> _Created | None:
        created = self._created.get(name)
        return created if created and probing and created.probing.at == probing.at else None

    async def _start(
        self, node: Node, record: Record, age: float, limits: Limits
    ) -> Probing | Result:
        assert record.probing
        name, probing = node.metadata.name, record.probing
        if created := self._created_for(name, probing):
            return created.probing
        if probing.at < self._leading_since:
            # The time without a leader must not count against the probe.
            return replace(probing, at=timestamp(self._context.clock()))
        if age < _SETTLE:
            return probing
        if not health.is_tainted(node) and (scheduler := self._third_scheduler()):
            return no_result(f"it could have raced {scheduler}, which has pods waiting for devices")
        late = age >= limits.to_schedule
        if self._is_binding_to(name):
            return no_result("other pods were still being bound to the node") if late else probing
        try:
            pod = await self._create(node, probes.device_for(record, node))
        except ApiError as error:
            if error.transient and not late and age < _RETRY_CREATION_FOR:
                return probing
            return no_result(f"its pod could not be created: {error}")
        probing = replace(probing, pod="/".join(pod.key), uid=pod.metadata.uid)
        self._created[name] = _Created(probing)
        return probing

    async def _create(self, node: Node, device: str | None) -> Object:
        custom = self._context.policies.current.quarantine.probe.template
        template = probe_pod.choose_template(custom, self._context.settings.image, node, device)
        # If none is free, the pod waits for the first that is.
        devices = {device: max(self._free(node, device), 1)} if device and is_device(device) else {}
        pod = probe_pod.build(template, node, devices)
        reply = await self._client.create(
            resources.JOBS.path(self._namespace),
            probe_pod.owner_for(pod),
            params={"fieldValidation": "Strict"},
        )
        job = msgspec.json.decode(reply, type=Object)
        try:
            owned = probe_pod.owned_by(pod, job.metadata)
            if device and not devices and probe_claim.is_wanted(owned):
                # The Job owns the claim too, which therefore goes with the pod.
                spec = probe_claim.spec(node.metadata.name, device, self._context.dra)
                claims = resources.RESOURCE_CLAIMS.path(self._namespace)
                await self._client.create(claims, {"metadata": owned["metadata"], "spec": spec})
                owned = probe_claim.used_by(owned, job.metadata.name)
            reply = await self._client.create(resources.PODS.path(self._namespace), owned)
        except ApiError:
            await removal.delete_job(self._client, job.key)
            raise
        return msgspec.json.decode(reply, type=Object)

    async def _follow(
        self, node: Node, probing: Probing, age: float, limits: Limits
    ) -> Probing | Result:
        name = node.metadata.name
        pod = next((each for each in self._pods[name] if each.metadata.uid == probing.uid), None)
        if pod is None:
            # The cache may not show it yet.
            path = resources.PODS.path(self._namespace, probing.pod.rpartition("/")[2])
            found = await self._client.find(path, Pod)
            pod = found if found and found.metadata.uid == probing.uid else None
        is_late = pod is not None and pod.status.phase == "Pending" and age >= limits.to_start
        events = await warnings_about(self._client, pod.metadata) if pod and is_late else []
        # A new leader cannot know which pods came and went before its time.
        created = self._created_for(name, probing)
        contested = created is None or created.contested
        result = probe_result.read(pod, age, limits, contested=contested, events=events)
        return result or replace(probing, scheduled=bool(pod and pod.spec.node_name))

    def _free(self, node: Node, device: str) -> int:
        in_use = sum(
            dict(requests_of(pod)).get(device, 0)
            for pod in self._context.pods.items.values()
            if pod.spec.node_name == node.metadata.name and not pod.finished
        )
        return amounts(node.status.allocatable)[device] - in_use

    def _third_scheduler(self) -> str | None:
        """Names a scheduler that has pods waiting for devices, and that only a taint keeps off."""
        known = {_KUBE_SCHEDULER, *self._context.settings.scheduler_names}
        pods = self._context.pods.items.values()
        waiting = (pod for pod in pods if pod.awaits_node and _wants_devices(pod))
        return next(
            (p.spec.scheduler_name for p in waiting if p.spec.scheduler_name not in known), None
        )


def _wants_devices(pod: Pod) -> bool:
    return bool(pod.has_claims or pod.devices())
