"""Claims that wait for their first consumer get a volume only once a scheduler asks for one."""

from dataclasses import dataclass

from regang.kube.client import Client, tolerating
from regang.kube.pods import Pod
from regang.kube.resources import Resource
from regang_controller.scheduler.planning.late_binding import Pick
from regang_controller.scheduler.planning.storage import (
    SELECTED_NODE,
    Claim,
    Storage,
    Volume,
    claims_of,
)
from regang_controller.scheduler.planning.trial import Trial
from regang_controller.workqueue import WorkQueue

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")


@dataclass(eq=False)
class Errand:
    """Binds the claim to that volume or, with none, has one provisioned for that node."""

    namespace: str
    claim: str
    uid: str
    node: str
    volume: str
    version: str
    """Of the object to write. If that has changed since, the plan is made again."""
    written: bool = False


def errands_of(trial: Trial, storage: Storage) -> list[Errand]:
    offers = {
        o.claim.metadata.name: o.claim for b in trial.demand.batches for o in b.volumes.offers
    }
    errands = []
    for resident in trial.placed if offers else ():
        picked = {mark.claim: mark.volume for mark in resident.marks if isinstance(mark, Pick)}
        for name in claims_of(resident.pod):
            if claim := offers.pop(name, None):
                volume, node = picked.get(name, ""), trial.occupancy.table.names[resident.row]
                version = (storage.get(Volume, volume) or claim).metadata.resource_version
                errands.append(Errand(*claim.key, claim.metadata.uid, node, volume, version))
    return errands


def under_way(errands: list[Errand], storage: Storage) -> list[Errand]:
    """Those whose claim is still to be bound; none, if one has failed."""
    states = {errand: _state(errand, storage) for errand in errands}
    if "failed" in states.values():
        return []
    return [errand for errand, state in states.items() if state == "waiting"]


def given_up(errands: list[Errand], storage: Storage) -> list[str]:
    """The nodes for which a provisioner was asked in vain."""
    asked = (errand for errand in errands if errand.written and not errand.volume)
    return [errand.node for errand in asked if _state(errand, storage) == "failed"]


def on_its_way(storage: Storage, pod: Pod) -> str | None:
    """A claim for many nodes names one of them until it is bound, which is no lack of room."""
    for name in claims_of(pod):
        claim = storage.get(Claim, name, pod.metadata.namespace)
        asked = claim and not claim.bound and SELECTED_NODE in claim.metadata.annotations
        if claim and asked and any(mode.endswith("Many") for mode in claim.spec.access_modes):
            return f"waiting for a volume for the claim {name}"
    return None


def _state(errand: Errand, storage: Storage) -> str:
    claim = storage.get(Claim, errand.claim, errand.namespace)
    if claim is None or claim.metadata.uid != errand.uid:
        return "failed"
    if claim.bound:
        return "bound"
    if not errand.volume:
        # A provisioner that gives up removes the annotation.
        asked = claim.metadata.annotations.get(SELECTED_NODE) == errand.node
        return "waiting" if asked or claim.metadata.resource_version == errand.version else "failed"
    if (volume := storage.get(Volume, errand.volume)) is None:
        return "failed"
    asked = volume.spec.claim_ref is not None and volume.spec.claim_ref.uid == errand.uid
    return "waiting" if asked or volume.metadata.resource_version == errand.version else "failed"


class Provisioning:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue = WorkQueue("scheduler-volumes", self._carry_out)
        self.request = self._queue.add

    async def run(self) -> None:
        await self._queue.run(workers=8)

    async def _carry_out(self, errand: Errand) -> None:
        metadata: dict[str, object] = {"resourceVersion": errand.version}
        patch: dict[str, object] = {"metadata": metadata}
        if errand.volume:
            path = VOLUMES.path("", errand.volume)
            metadata["annotations"] = {"pv.kubernetes.io/bound-by-controller": "yes"}
            claim = {"namespace": errand.namespace, "name": errand.claim, "uid": errand.uid}
            patch["spec"] = {"claimRef": {"apiVersion": "v1", "kind": CLAIMS.kind, **claim}}
        else:
            path = CLAIMS.path(errand.namespace, errand.claim)
            metadata["annotations"] = {SELECTED_NODE: errand.node}
        with tolerating(404, 409):
            await self._client.patch(path, patch)
            errand.written = True
