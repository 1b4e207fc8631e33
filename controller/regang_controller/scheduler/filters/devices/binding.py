"""Takes a gang's devices before any of its pods is bound.

Nothing in the API server stops two schedulers from giving out one device. But an allocation can be
undone and a bind cannot, so the claims are written first and then watched for an overlap.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence

from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.filters.devices import writes
from regang_controller.scheduler.filters.devices.claims import Claims
from regang_controller.scheduler.filters.devices.constraint import Planned
from regang_controller.scheduler.filters.devices.needs import waiting
from regang_controller.scheduler.filters.devices.other_schedulers import OtherSchedulers
from regang_controller.scheduler.filters.devices.writes import ClaimWrite
from regang_controller.scheduler.filters.interface import ApiWriter, PreBind, Write
from regang_controller.scheduler.status import Status

# kube-scheduler chooses devices first and writes them later. These bound our wait for such a write:
# for a pod that it had given up on, and for one that it has yet to finish with.
_AFTER_UNSCHEDULABLE = 1.0
_AFTER_ACTIVE = 5.0
_POLL = 0.05


def plan(
    claims: Claims, others: OtherSchedulers, placed: Sequence[PodInfo], now: float
) -> PreBind | None:
    """Returns the next step that the placement needs before it can be bound."""
    by_key: dict[Key, ClaimWrite] = {}
    misnamed = []
    for pod_info in placed:
        pod, keys = pod_info.pod, []
        for mark in (each for each in pod_info.marks if isinstance(each, Planned)):
            if mark.tracked:
                key = mark.tracked.claim.key
            else:
                assert mark.extended is not None
                key = pod.metadata.namespace, writes.extended_claim_name(pod, mark.extended)
            write = by_key.setdefault(key, ClaimWrite(claims, key, mark.allocation, mark.extended))
            write.pods.append(pod)
            keys.append(key[1])
        named = pod.status.extended_resource_claim_status
        if named and named.resource_claim_name not in keys:
            misnamed.append(pod)
    if misnamed:
        return _Unnaming(misnamed)
    clearing = _Clearing(claims, others, placed[0].pod, list(by_key.values()))
    if clearing.waiting(now):
        return clearing
    others.stop_yielding(placed[0].pod.metadata.uid)
    return _Allocation(claims, others, list(by_key.values()))


class _Unnaming(PreBind):
    """Makes pods forget an earlier plan's claim for their extended resources."""

    timeout = 30.0
    brief = True

    def __init__(self, pods: list[Pod]) -> None:
        self._left = {pod.metadata.uid: pod for pod in pods}

    def writes(self) -> Iterable[Write]:
        return [functools.partial(self._unname, uid) for uid in self._left]

    def waiting(self, now: float) -> Status | None:
        self.recheck_at = now + _POLL
        return waiting("allocating devices") if self._left else None

    def cancel(self) -> None:
        self._left.clear()

    async def _unname(self, uid: str, client: ApiWriter) -> None:
        if pod := self._left.get(uid):
            await writes.name_extended_claim(client, pod, None)
            self._left.pop(uid, None)


class _Clearing(PreBind):
    """Waits for ended pods to release the devices, and for other schedulers to finish."""

    timeout = 30.0
    brief = True

    def __init__(
        self, claims: Claims, others: OtherSchedulers, first: Pod, planned: list[ClaimWrite]
    ):
        self._claims = claims
        self._others = others
        self._first = first.metadata.uid
        tracked = [(write, claims.by_key.get(write.key)) for write in planned]
        new = (write for write, each in tracked if not (each and each.claim.status.allocation))
        self._devices = [device for write in new for device in write.devices()]

    def writes(self) -> Iterable[Write]:
        return ()

    def waiting(self, now: float) -> Status | None:
        naming, self.recheck_at = self._claims.naming, None
        holders = [each for device in self._devices for each in naming.get(device, {}).values()]
        if holders and all(each.releasing for each in holders):
            return waiting("waiting for ended pods' devices to be released", on_any_change=True)
        if self._devices and self._others.go_first(self._first, now):
            self.recheck_at = now + _POLL
            return waiting("waiting for another scheduler to allocate its devices")
        return None


class _Allocation(PreBind):
    """Writes the claims, and waits until no other scheduler can be about to do the same."""

    timeout = 60.0
    brief = True

    def __init__(self, claims: Claims, others: OtherSchedulers, planned: list[ClaimWrite]) -> None:
        self._claims = claims
        self._others = others
        self._planned = planned
        self._unseen = [write for write in planned if not self._is_seen(write)]
        self._sent: list[ClaimWrite] = []
        self._started = False
        self._seen_at: float | None = None
        self._active: set[str] = set()

    def writes(self) -> Iterable[Write]:
        self._sent, self._started = list(self._unseen), True
        self._claims.allocating.update(each for write in self._sent for each in write.devices())
        return [write.send for write in self._sent]

    def waiting(self, now: float) -> Status | None:
        # A failed write causes no event that would wake the gang.
        self.recheck_at = now + 10 * _POLL
        self._unseen = [write for write in self._unseen if not self._is_seen(write)]
        if self._started and any(map(self._has_failed, self._unseen or self._planned)):
            return None
        if self._unseen:
            return waiting("allocating devices")
        tracked = [self._claims.by_key[write.key] for write in self._planned]
        if not all(each.checked for each in tracked) and self._others_may_write(now):
            self.recheck_at = now + _POLL
            return waiting("checking that no other scheduler takes the same devices")
        for each in tracked:
            each.checked = True
        return None

    def refusals(self) -> Mapping[str, str]:
        refused = (write for write in self._sent if write.refusal)
        return {
            pod.metadata.uid: f"its ResourceClaim {write.key[1]}: {write.refusal}"
            for write in refused
            for pod in write.pods
        }

    def cancel(self) -> None:
        allocating = self._claims.allocating
        for write in self._sent:
            write.cancelled = True
            for device in write.devices():
                allocating[device] -= 1
                if not allocating[device]:
                    del allocating[device]
        self._sent = []

    def _is_seen(self, write: ClaimWrite) -> bool:
        tracked = self._claims.by_key.get(write.key)
        return tracked is not None and all(map(tracked.is_reserved_for, write.pods))

    def _has_failed(self, write: ClaimWrite) -> bool:
        if (tracked := self._claims.by_key.get(write.key)) is None:
            return write.failed or not (write.extended and self._unseen)
        claim = tracked.claim
        return write.failed or not write.agrees_with(claim) or bool(self._claims.overlapping(claim))

    def _others_may_write(self, now: float) -> bool:
        """A scheduler that chose devices before it saw our claims writes them within the wait."""
        if self._seen_at is None:
            self._seen_at, self._active = now, set(self._others.active)
        waited = now - self._seen_at
        self._active &= self._others.active
        return (bool(self._active) and waited < _AFTER_ACTIVE) or (
            bool(self._others.unschedulable) and waited < _AFTER_UNSCHEDULABLE
        )
