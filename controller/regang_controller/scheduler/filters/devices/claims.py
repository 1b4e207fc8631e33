"""The cluster's ResourceClaims, the pods that use them, and the devices that they keep in use."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from regang.api import names
from regang.kube.dra import FINALIZER, DeviceId, ResourceClaim
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.scheduler.filters.devices.inventory import Inventory


@dataclass(eq=False, slots=True)
class Tracked:
    """One claim, with what is known about it beyond its own fields."""

    claim: ResourceClaim
    departed: set[str] = field(default_factory=set)
    """The uids of the pods for which it is reserved, but which have ended."""
    pinned: tuple[DeviceId, ...] = ()
    checked: bool = False
    """No other scheduler can still be about to give out its devices."""
    undone_at: str = ""
    """The resourceVersion against which we have sent an undo."""

    @property
    def undoing(self) -> bool:
        return self.undone_at == self.claim.metadata.resource_version

    @property
    def releasing(self) -> bool:
        """Whether kube-controller-manager is about to deallocate or delete it."""
        claim, consumers = self.claim, self.claim.status.reserved_for
        generated = claim.owner("Pod")
        if not consumers:
            return generated is not None and generated.uid in self.departed
        return (generated is not None or FINALIZER in claim.metadata.finalizers) and all(
            each.uid in self.departed for each in consumers
        )

    def is_reserved_for(self, pod: Pod) -> bool:
        return any(each.uid == pod.metadata.uid for each in self.claim.status.reserved_for)


class Claims:
    """Indexes the claims by name, by pod and by device.

    A bound pod holds its claims' devices in `NodeUsage`, so that preemption can free them. The
    devices of any other allocated claim are pinned here, unless the claim is about to be released.
    """

    def __init__(self, inventory: Inventory, namespace: str) -> None:
        self._inventory = inventory
        self._namespace = namespace
        self.by_key: dict[Key, Tracked] = {}
        self.users: dict[Key, dict[str, Pod]] = {}
        """The pods that name each claim and have not ended, by uid."""
        self.reserved_for: dict[str, dict[Key, Tracked]] = {}
        self.naming: dict[DeviceId, dict[Key, Tracked]] = {}
        """The claims that each device is allocated to, apart from holds."""
        self.holds: dict[str, ResourceClaim] = {}
        """The claims with which regang keeps devices from kube-scheduler, by name."""
        self.pinned: Counter[DeviceId] = Counter()
        self.allocating: Counter[DeviceId] = Counter()
        """The devices for which a gang's claims are being written."""
        self.on_devices: Callable[[Iterable[DeviceId]], None] = lambda _: None
        """Is told of the devices whose claim, or whose claim's pod, has changed."""
        self.on_released: Callable[[DeviceId], None] = lambda _: None
        """Is told of each device that a claim or a hold has let go of."""
        self.on_hold: Callable[[str], None] = lambda _: None
        self._names: dict[str, list[Key]] = {}

    def get(self, namespace: str, name: str) -> Tracked | None:
        return self.by_key.get((namespace, name))

    def is_hold(self, claim: ResourceClaim) -> bool:
        meta = claim.metadata
        return meta.namespace == self._namespace and names.RESERVATION in meta.labels

    def on_claim(self, claim: ResourceClaim, *, exists: bool) -> None:
        if self.is_hold(claim):
            before = self.holds.pop(claim.metadata.name, None)
            if exists:
                self.holds[claim.metadata.name] = claim
            self.on_hold(claim.metadata.name)
        else:
            tracked = self.by_key.pop(claim.key, None) or Tracked(ResourceClaim())
            before = tracked.claim
            self._track(tracked, claim, exists=exists)
        for result in before.results if before else ():
            is_exclusive = not (result.admin_access or result.share_id)
            if is_exclusive and not (exists and result in claim.results):
                self.on_released(result.id)

    def _track(self, tracked: Tracked, claim: ResourceClaim, *, exists: bool) -> None:
        key = claim.key
        self.on_devices(devices_of(tracked.claim))
        for device in set(devices_of(tracked.claim)):
            _discard(self.naming, device, key)
        for consumer in tracked.claim.status.reserved_for:
            _discard(self.reserved_for, consumer.uid, key)
        tracked.claim = claim if exists else ResourceClaim()
        if exists:
            self.by_key[key] = tracked
        for device in devices_of(tracked.claim):
            self.naming.setdefault(device, {})[key] = tracked
        for consumer in tracked.claim.status.reserved_for:
            self.reserved_for.setdefault(consumer.uid, {})[key] = tracked
        if tracked.claim.status.allocation is None:
            tracked.checked = False
            tracked.departed.clear()
        self._pin(tracked)

    def on_pod(self, uid: str, pod: Pod | None) -> None:
        ended = pod is None or pod.finished
        before = self._names.pop(uid, [])
        for key in before:
            _discard(self.users, key, uid)
        if pod and not ended and (used := pod.claim_names()):
            self._names[uid] = [(pod.metadata.namespace, name) for name in used]
            for key in self._names[uid]:
                self.users.setdefault(key, {})[uid] = pod
        for tracked in self.reserved_for.get(uid, {}).values():
            if ended:
                tracked.departed.add(uid)
            self.on_devices(devices_of(tracked.claim))
            self._pin(tracked)

    def of_pod(self, pod: Pod) -> list[Tracked]:
        """Returns the claims that the pod names, and any other that is reserved for it."""
        named = (self.get(pod.metadata.namespace, name) for name in pod.claim_names())
        reserved = self.reserved_for.get(pod.metadata.uid, {}).values()
        return list(dict.fromkeys([*filter(None, named), *reserved]))

    def overlapping(self, claim: ResourceClaim) -> list[Tracked]:
        """Returns the other claims that have been given one of this claim's devices."""
        own = (each.id for each in claim.results if not (each.admin_access or each.share_id))
        found = (item for device in own for item in self.naming.get(device, {}).items())
        return [tracked for key, tracked in dict(found).items() if key != claim.key]

    def _pin(self, tracked: Tracked) -> None:
        claim = tracked.claim
        users, consumers = self.users.get(claim.key, {}), claim.status.reserved_for
        staying = [each.uid for each in consumers if each.uid not in tracked.departed]
        held = staying and all(uid in users and users[uid].spec.node_name for uid in staying)
        pinned = () if held or tracked.releasing else devices_of(claim)
        if pinned == tracked.pinned:
            return
        self.pinned.update(pinned)
        self.pinned.subtract(tracked.pinned)
        for device in {*pinned, *tracked.pinned}:
            if not self.pinned[device]:
                del self.pinned[device]
            self._inventory.touch(device)
        tracked.pinned = pinned


def devices_of(claim: ResourceClaim) -> tuple[DeviceId, ...]:
    """Returns the devices that a claim keeps from others."""
    return tuple(each.id for each in claim.results if not each.admin_access)


def _discard(index: dict[Any, dict[Any, Any]], key: Hashable, member: Hashable) -> None:
    del index[key][member]
    if not index[key]:
        del index[key]
