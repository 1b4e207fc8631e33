"""The device filter, which allocates the ResourceClaims of a whole gang, or none of them."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import cachetools

from regang.api import resources
from regang.kube.dra import (
    DeviceClaim,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from regang.kube.meta import Key, Object
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_usage import NodeUsage, PodInfo
from regang_controller.scheduler.filters.devices import binding, extended, needs, writes
from regang_controller.scheduler.filters.devices.claims import Claims, Tracked, devices_of
from regang_controller.scheduler.filters.devices.constraint import DeviceConstraint, Sources, Uses
from regang_controller.scheduler.filters.devices.inventory import Inventory
from regang_controller.scheduler.filters.devices.other_schedulers import OtherSchedulers
from regang_controller.scheduler.filters.devices.supply import Supply
from regang_controller.scheduler.filters.interface import (
    Affected,
    Constraint,
    Filter,
    Held,
    PreBind,
    Write,
)
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.status import Status

_SUPPLIES_KEPT = 64
_SHAPES_COMPARED = 8


class _BetaRule(DeviceTaintRule):
    """A rule as Kubernetes 1.36 serves it."""


class _AlphaRule(DeviceTaintRule):
    """A rule as Kubernetes 1.34 and 1.35 serve it."""


class DeviceFilter(Filter):
    """Does the work of kube-scheduler's DynamicResources plugin, for a whole gang at once."""

    name = needs.FILTER_NAME
    plans_retries = True
    watches_after = resources.DEVICE_CLASSES
    watches = {
        resources.DEVICE_CLASSES: DeviceClass,
        resources.DEVICE_TAINT_RULES: DeviceTaintRule,
        replace(resources.DEVICE_TAINT_RULES, api_version="resource.k8s.io/v1beta2"): _BetaRule,
        replace(resources.DEVICE_TAINT_RULES, api_version="resource.k8s.io/v1alpha3"): _AlphaRule,
        resources.RESOURCE_SLICES: ResourceSlice,
        resources.RESOURCE_CLAIM_TEMPLATES: ResourceClaimTemplate,
        resources.RESOURCE_CLAIMS: ResourceClaim,
    }

    def __init__(self, usage: NodeUsage, namespace: str) -> None:
        super().__init__(usage, namespace)
        self.inventory = Inventory(usage.table)
        self.claims = Claims(self.inventory, namespace)
        self._templates: dict[Key, ResourceClaimTemplate] = {}
        self._resolver = needs.Resolver(self.inventory, self.claims, self._templates)
        self._others = OtherSchedulers()
        self._supplies: cachetools.LRUCache[Hashable, Supply] = cachetools.LRUCache(_SUPPLIES_KEPT)

    def on_object(self, old: Object | None, new: Object | None) -> Affected:
        exists = new is not None
        match new or old:
            case ResourceClaim() as claim:
                return self._on_claim(claim, exists=exists)
            case ResourceSlice() as part:
                self.inventory.on_slice(part, exists=exists)
            case DeviceClass() as kind:
                self.inventory.on_class(kind.metadata.name, kind if exists else None)
                return Affected(nodes=True)
            case DeviceTaintRule() as rule:
                self.inventory.on_rule(rule, exists=exists)
            case ResourceClaimTemplate() as template:
                self._templates.pop(template.key, None)
                if exists:
                    self._templates[template.key] = template
        return Affected()

    def on_pod(self, uid: str, pod: Pod | None, *, ours: bool) -> None:
        concerned = pod is not None and self._concerns(pod)
        if concerned or self.claims.users or self.inventory.classes:
            self.claims.on_pod(uid, pod)
            foreign = pod if concerned and not ours else None
            self._others.on_pod(uid, foreign, ended=pod is None or not pod.awaits_node)

    def held_by(self, pod: Pod) -> Held | None:
        if not (pod.spec.resource_claims or pod.status.extended_resource_claim_status):
            return None
        keys = [(pod.metadata.namespace, name) for name in pod.claim_names()]
        found = filter(None, map(self.claims.by_key.get, keys))
        devices = tuple(device for each in found for device in devices_of(each.claim))
        return Held(tuple(map(Uses, keys)), devices=devices)

    def precheck(self, pod: Pod) -> Status | None:
        return self._resolver.problem(pod) if self._concerns(pod) else None

    def key(self, pod: Pod) -> Hashable:
        if not self._concerns(pod):
            return ()
        needed = self._resolver.needs(pod)
        made = needed.resources and extended.claim_for(
            pod, needed.resources, self.inventory.class_for
        )
        asked = made and needs.shape_of(made.claim)
        return *(need.key() for need in needed.claims), needed.resources, asked

    def constraints(
        self, gang: Hashable, pending: Sequence[Pod], bound: Sequence[Pod]
    ) -> Pausable[Mapping[Hashable, Constraint]]:
        sources = Sources(self.usage, self.inventory, self.claims, self._resolver, self._supply_for)
        found: dict[Hashable, DeviceConstraint] = {}
        for pod in pending:
            if (key := self.key(pod)) and key not in found:
                found[key] = DeviceConstraint(sources, pod, self._resolver.needs(pod))
                yield from found[key].prepare()
            yield
        allocating = [each for each in found.values() if each.allocates][:_SHAPES_COMPARED]
        for each in allocating:
            each.others = [other for other in allocating if other is not each]
        return found

    def pre_bind(
        self, placed: Sequence[PodInfo], constraints: Sequence[Constraint], now: float
    ) -> PreBind | None:
        return binding.plan(self.claims, self._others, placed, now)

    def has_taken(self, pod: Pod) -> bool:
        return pod.metadata.uid in self.claims.reserved_for

    def give_back(self, pods: Collection[Pod]) -> Iterable[Write]:
        uids = {pod.metadata.uid for pod in pods}
        reserved = (each for uid in uids for each in self.claims.reserved_for.get(uid, {}).values())
        due = [tracked for tracked in dict.fromkeys(reserved) if not tracked.undoing]
        for tracked in due:
            tracked.undone_at = tracked.claim.metadata.resource_version
        return [writes.undo(tracked.claim, uids) for tracked in due]

    def conflict(self, pod: Pod) -> str | None:
        for tracked in self.claims.reserved_for.get(pod.metadata.uid, {}).values():
            if self.claims.overlapping(tracked.claim):
                name = tracked.claim.metadata.name
                return f"another scheduler gave out a device of the ResourceClaim {name} again"
        return None

    def _concerns(self, pod: Pod) -> bool:
        return bool(
            pod.spec.resource_claims
            or pod.status.extended_resource_claim_status
            or extended.served_by_classes(pod, self.inventory.class_for)
        )

    def _on_claim(self, claim: ResourceClaim, *, exists: bool) -> Affected:
        claims = self.claims
        before = claims.by_key.get(claim.key) or Tracked(ResourceClaim())
        had, was_pinned, overlaps = before.claim, before.pinned, claims.overlapping(before.claim)
        claims.on_claim(claim, exists=exists)
        if claims.is_hold(claim):
            return Affected(anyone=False)
        keys = [claim.key, *(each.claim.key for each in overlaps + claims.overlapping(claim))]
        pods = [pod for key in keys for pod in claims.users.get(key, {}).values()]
        released = had.results and not (exists and claim.results)
        freed = bool(released or (was_pinned and not before.pinned))
        return Affected(self.usage.marked(Uses(claim.key)), pods, anyone=freed)

    def _supply_for(self, asked: Sequence[DeviceClaim]) -> Supply:
        key = tuple(map(needs.shape_of, asked))
        supply = self._supplies.get(key)
        if supply is None or supply.version != self.inventory.version:
            supply = self._supplies[key] = Supply(self.usage, self.inventory, self.claims, asked)
        return supply
