"""Gets volumes for the claims that wait for their first consumer, once the gang has its nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from regang_controller.scheduler.cache.node_table import NodeTable
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.filters.interface import ApiWriter, Constraint, PreBind, Write
from regang_controller.scheduler.filters.volumes import precheck
from regang_controller.scheduler.filters.volumes.constraint import VolumeConstraint
from regang_controller.scheduler.filters.volumes.types import (
    CLAIMS,
    SELECTED_NODE,
    VOLUMES,
    Claim,
    Storage,
    Volume,
    claims_of,
)
from regang_controller.scheduler.filters.volumes.wait_for_first_consumer import Pick
from regang_controller.scheduler.status import Status


class _Progress(Enum):
    WAITING = auto()
    BOUND = auto()
    FAILED = auto()


@dataclass(eq=False)
class ProvisionRequest:
    """Binds the claim to that volume or, with none, has one provisioned for that node."""

    namespace: str
    claim: str
    uid: str
    node: str
    volume: str
    version: str
    """The resourceVersion of the object to write. If it has changed, the plan is made again."""
    written: bool = False

    async def write(self, client: ApiWriter) -> None:
        metadata: dict[str, object] = {"resourceVersion": self.version}
        patch: dict[str, object] = {"metadata": metadata}
        if self.volume:
            path = VOLUMES.path("", self.volume)
            metadata["annotations"] = {"pv.kubernetes.io/bound-by-controller": "yes"}
            claim = {"namespace": self.namespace, "name": self.claim, "uid": self.uid}
            patch["spec"] = {"claimRef": {"apiVersion": "v1", "kind": CLAIMS.kind, **claim}}
        else:
            path = CLAIMS.path(self.namespace, self.claim)
            metadata["annotations"] = {SELECTED_NODE: self.node}
        await client.patch(path, patch)
        self.written = True


class VolumeBinding(PreBind):
    """Asks for one gang's volumes and waits for them. A volume that was made is never undone."""

    timeout = 600.0

    def __init__(self, storage: Storage, requests: list[ProvisionRequest]) -> None:
        self._storage = storage
        self._requests = requests

    def writes(self) -> Iterable[Write]:
        return [request.write for request in self._requests]

    def waiting(self, now: float) -> Status | None:
        progress = {request: self._progress(request) for request in self._requests}
        left = [request for request in progress if progress[request] is _Progress.WAITING]
        if not left or _Progress.FAILED in progress.values():
            return None
        others = f" and {len(left) - 1} more" if len(left) > 1 else ""
        return precheck.waiting(f"waiting for a volume for the claim {left[0].claim}{others}")

    def failed_nodes(self) -> Iterable[str]:
        asked = (request for request in self._requests if request.written and not request.volume)
        return [request.node for request in asked if self._progress(request) is _Progress.FAILED]

    def _progress(self, request: ProvisionRequest) -> _Progress:
        claim = self._storage.get(Claim, request.claim, request.namespace)
        if claim is None or claim.metadata.uid != request.uid:
            return _Progress.FAILED
        if claim.bound:
            return _Progress.BOUND
        if not request.volume:
            # A provisioner that gives up removes the annotation.
            asked = claim.metadata.annotations.get(SELECTED_NODE) == request.node
            version = claim.metadata.resource_version
        elif volume := self._storage.get(Volume, request.volume):
            asked = volume.spec.claim_ref is not None and volume.spec.claim_ref.uid == request.uid
            version = volume.metadata.resource_version
        else:
            return _Progress.FAILED
        return _Progress.WAITING if asked or version == request.version else _Progress.FAILED


def requests_for(
    table: NodeTable, storage: Storage, placed: Sequence[PodInfo], constraints: Sequence[Constraint]
) -> list[ProvisionRequest]:
    """Returns one request for each unbound claim of the placed pods."""
    unbound = {
        offer.claim.metadata.name: offer.claim
        for constraint in constraints
        if isinstance(constraint, VolumeConstraint)
        for offer in constraint.offers
    }
    requests = []
    for pod_info in placed if unbound else ():
        picked = {mark.claim: mark.volume for mark in pod_info.marks if isinstance(mark, Pick)}
        for name in claims_of(pod_info.pod):
            if claim := unbound.pop(name, None):
                volume, node = picked.get(name, ""), table.names[pod_info.row]
                version = (storage.get(Volume, volume) or claim).metadata.resource_version
                requests.append(
                    ProvisionRequest(*claim.key, claim.metadata.uid, node, volume, version)
                )
    return requests
