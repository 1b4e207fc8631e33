"""Keeps a reservation's DRA devices from kube-scheduler, which counts no placeholder for them.

It does count any allocated claim. So each device gets a claim in regang's namespace, called a hold
here, which the reservation's Job owns and takes along when it expires.

kube-scheduler keeps a plain set of the devices in use, and drops a device when any claim releases
it. So a hold never overlaps another claim: it is allocated just after that claim has gone. In the
moment between, the chart's admission policy refuses the device to other schedulers.

For the same reason, kube-scheduler forgets a device that was given out twice as soon as either
claim releases it. A hold then reminds it, for as long as the other claim has the device.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from regang.api import names
from regang.api.reservations import Holder, Purpose
from regang.api.resources import JOBS, RESOURCE_CLAIMS
from regang.kube import dra
from regang.kube.client import Client, ignore_status
from regang.kube.dra import DeviceId, ResourceClaim
from regang.kube.meta import Meta, Owner
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler.filters.devices import writes
from regang_controller.scheduler.filters.devices.claims import Claims
from regang_controller.scheduler.reservation.rooms import Wanted

_REQUEST = "device"
# No scheduler ever allocates a hold, so its class need not exist.
_ASKED = dra.DeviceRequest(_REQUEST, dra.DeviceSubRequest(device_class_name="regang.invalid"))
_WHILE_ALLOCATING = 0.2
# The reminders have a Job as a reservation does, but no placeholders and no end of their own.
_REMINDERS = "devices-in-use"
_NO_GANG = Holder(namespace="", gang="", purpose=Purpose.WAITING, since=0, began=0, expires=2**40)


@dataclass(eq=False)
class _Kept:
    devices: set[DeviceId]
    job: Meta | None = None


class DeviceHolds:
    """Makes the holds in regang's namespace match the devices that reservations keep."""

    def __init__(self, client: Client, namespace: str, claims: Claims) -> None:
        self._client = client
        self._namespace = namespace
        self._claims = claims
        self._queue: WorkQueue[str] = WorkQueue("device-holds", self._reconcile)
        self._by_reservation: dict[str, _Kept] = {}
        self._keepers: dict[DeviceId, list[_Kept]] = {}
        self._by_name: dict[str, DeviceId] = {}
        self._forgotten: set[DeviceId] = set()
        self._void: dict[str, str] = {}
        """By name, the uid of each hold that kube-scheduler no longer counts."""
        self.publish: Callable[[str, Wanted | None], None] = self.put
        """Stores a reservation, and in doing so calls `put` and `on_job`."""
        claims.on_devices, claims.on_hold = self._on_devices, self._queue.add
        claims.on_released = self._on_released

    def put(self, reservation: str, wanted: Wanted | None) -> None:
        """Sets the devices that a reservation keeps, or with None gives them back."""
        rooms = wanted.rooms.values() if wanted else ()
        devices = {device for room in rooms for device in room.devices}
        devices.update(self._forgotten if reservation == _REMINDERS else ())
        kept = self._by_reservation.pop(reservation, None) or _Kept(set())
        before, kept.devices = kept.devices, devices
        if wanted:
            self._by_reservation[reservation] = kept
        for device in devices - before:
            self._keepers.setdefault(device, []).append(kept)
            self._by_name[writes.hold_name(device)] = device
        for device in before - devices:
            self._keepers[device].remove(kept)
            if not self._keepers[device]:
                del self._keepers[device], self._by_name[writes.hold_name(device)]
        for device in before | devices:
            self._queue.add(writes.hold_name(device))

    def on_job(self, reservation: str, job: Meta) -> None:
        """Notes the Job that is to own a reservation's holds."""
        if kept := self._by_reservation.get(reservation):
            kept.job = job
            self._on_devices(kept.devices)

    async def run(self) -> None:
        await self._queue.run(workers=16)

    def _on_devices(self, devices: Iterable[DeviceId]) -> None:
        for device in filter(self._keepers.__contains__, devices):
            self._queue.add(writes.hold_name(device))

    def _on_released(self, device: DeviceId) -> None:
        claims = self._claims
        if claims.holds and (hold := claims.holds.get(writes.hold_name(device))) and hold.results:
            self._void[hold.metadata.name] = hold.metadata.uid
            self._queue.add(hold.metadata.name)
        if (device in claims.naming) != (device in self._forgotten):
            self._forgotten ^= {device}
            wanted = Wanted(_NO_GANG, "", {}) if self._forgotten else None
            self.put(_REMINDERS, wanted)
            self.publish(_REMINDERS, wanted)

    async def _reconcile(self, name: str) -> None:
        hold, device = self._claims.holds.get(name), self._by_name.get(name)
        if hold and hold.metadata.uid == self._void.get(name):
            await writes.delete_unnoticed(self._client, hold)
            return
        self._void.pop(name, None)
        if device in self._claims.allocating:
            # A gang that takes the device removes the hold itself, just before its own write.
            self._queue.add_after(name, _WHILE_ALLOCATING)
        elif device is not None:
            with ignore_status(404, 409):
                await self._keep(name, device, hold)
        elif hold and not hold.metadata.deletion_timestamp:
            await self._client.delete(RESOURCE_CLAIMS.path(*hold.key), uid=hold.metadata.uid)

    async def _keep(self, name: str, device: DeviceId, hold: ResourceClaim | None) -> None:
        kept = self._keepers[device][-1]
        in_use = device in self._claims.naming and device not in self._forgotten
        if kept.job is None or in_use:
            return
        owner = Owner(JOBS.api_version, JOBS.kind, kept.job.name, kept.job.uid)
        metadata = {"labels": {names.RESERVATION: owner.name}, "ownerReferences": [owner]}
        if hold is None:
            # With the finalizer, the end of a hold is a deallocation, which wakes the waiting pods.
            made = {"name": name, "finalizers": [dra.FINALIZER]} | metadata
            body = writes.claim_body(made, dra.ResourceClaimSpec(dra.DeviceClaim((_ASKED,))))
            await self._client.create(RESOURCE_CLAIMS.path(self._namespace), body)
        elif hold.metadata.deletion_timestamp:
            return
        elif hold.owner(JOBS.kind) != owner:
            await self._client.patch(RESOURCE_CLAIMS.path(*hold.key), {"metadata": metadata})
        elif not hold.results:
            results = dra.DeviceResults((dra.DeviceResult(_REQUEST, *device),))
            status = {"allocation": dra.AllocationResult(results)}
            await writes.patch_status(self._client, hold, status)
