"""Claims that wait for their first consumer get a volume only once a scheduler asks for one."""

from dataclasses import dataclass

from regang.api.resources import Resource
from regang.kube.client import Client, ignore_status
from regang.kube.pods import Pod
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler.filters.volumes.types import (
    SELECTED_NODE,
    Claim,
    Storage,
    Volume,
    claims_of,
)
from regang_controller.scheduler.filters.volumes.wait_for_first_consumer import Pick
from regang_controller.scheduler.placement.simulation import Simulation

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")


@dataclass(eq=False)
class ProvisionRequest:
    """Binds the claim to that volume or, with none, has one provisioned for that node."""

    namespace: str
    claim: str
    uid: str
    node: str
    volume: str
    version: str
    """Of the object to write. If that has changed since, the plan is made again."""
    written: bool = False


def requests_for(simulation: Simulation, storage: Storage) -> list[ProvisionRequest]:
    offers = {
        o.claim.metadata.name: o.claim for b in simulation.demand.pod_sets for o in b.volumes.offers
    }
    provision_requests = []
    for pod_info in simulation.placed if offers else ():
        picked = {mark.claim: mark.volume for mark in pod_info.marks if isinstance(mark, Pick)}
        for name in claims_of(pod_info.pod):
            if claim := offers.pop(name, None):
                volume, node = picked.get(name, ""), simulation.usage.table.names[pod_info.row]
                version = (storage.get(Volume, volume) or claim).metadata.resource_version
                provision_requests.append(
                    ProvisionRequest(*claim.key, claim.metadata.uid, node, volume, version)
                )
    return provision_requests


def under_way(
    provision_requests: list[ProvisionRequest], storage: Storage
) -> list[ProvisionRequest]:
    """Those whose claim is still to be bound; none, if one has failed."""
    states = {
        provision_request: _state(provision_request, storage)
        for provision_request in provision_requests
    }
    if "failed" in states.values():
        return []
    return [provision_request for provision_request, state in states.items() if state == "waiting"]


def given_up(provision_requests: list[ProvisionRequest], storage: Storage) -> list[str]:
    """The nodes for which a provisioner was asked in vain."""
    asked = (
        provision_request
        for provision_request in provision_requests
        if provision_request.written and not provision_request.volume
    )
    return [
        provision_request.node
        for provision_request in asked
        if _state(provision_request, storage) == "failed"
    ]


def on_its_way(storage: Storage, pod: Pod) -> str | None:
    """A claim for many nodes names one of them until it is bound, which is no lack of room."""
    for name in claims_of(pod):
        claim = storage.get(Claim, name, pod.metadata.namespace)
        asked = claim and not claim.bound and SELECTED_NODE in claim.metadata.annotations
        if claim and asked and any(mode.endswith("Many") for mode in claim.spec.access_modes):
            return f"waiting for a volume for the claim {name}"
    return None


def _state(provision_request: ProvisionRequest, storage: Storage) -> str:
    claim = storage.get(Claim, provision_request.claim, provision_request.namespace)
    if claim is None or claim.metadata.uid != provision_request.uid:
        return "failed"
    if claim.bound:
        return "bound"
    if not provision_request.volume:
        # A provisioner that gives up removes the annotation.
        asked = claim.metadata.annotations.get(SELECTED_NODE) == provision_request.node
        return (
            "waiting"
            if asked or claim.metadata.resource_version == provision_request.version
            else "failed"
        )
    if (volume := storage.get(Volume, provision_request.volume)) is None:
        return "failed"
    asked = volume.spec.claim_ref is not None and volume.spec.claim_ref.uid == provision_request.uid
    return (
        "waiting"
        if asked or volume.metadata.resource_version == provision_request.version
        else "failed"
    )


class VolumeBinder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue = WorkQueue("scheduler-volumes", self._carry_out)
        self.request = self._queue.add

    async def run(self) -> None:
        await self._queue.run(workers=8)

    async def _carry_out(self, provision_request: ProvisionRequest) -> None:
        metadata: dict[str, object] = {"resourceVersion": provision_request.version}
        patch: dict[str, object] = {"metadata": metadata}
        if provision_request.volume:
            path = VOLUMES.path("", provision_request.volume)
            metadata["annotations"] = {"pv.kubernetes.io/bound-by-controller": "yes"}
            claim = {
                "namespace": provision_request.namespace,
                "name": provision_request.claim,
                "uid": provision_request.uid,
            }
            patch["spec"] = {"claimRef": {"apiVersion": "v1", "kind": CLAIMS.kind, **claim}}
        else:
            path = CLAIMS.path(provision_request.namespace, provision_request.claim)
            metadata["annotations"] = {SELECTED_NODE: provision_request.node}
        with ignore_status(404, 409):
            await self._client.patch(path, patch)
            provision_request.written = True
