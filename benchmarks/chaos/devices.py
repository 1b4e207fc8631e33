"""Checks that no device of a DRA gang is shared, or stays allocated to a pod that cannot use it."""

from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.lingering import Lingering
from benchmarks.chaos.programs import DRA, TEMPLATE
from benchmarks.chaos.promises import Promise
from regang_sandbox.api import Object
from regang_sandbox.nodes import slices
from regang_sandbox.nodes.driver import devices_in
from regang_sandbox.workspace import Workspace

ALLOCATED = "claims that regang allocated"


def _pod_of(claim: Object) -> str:
    return str(claim["metadata"]["ownerReferences"][0]["name"])


def _is_ours(claim: Object) -> bool:
    return _pod_of(claim).startswith(DRA)


class Devices:
    """Follows the workflows' claims. Its methods run on the sandbox's background loop."""

    def __init__(self, stage: Workspace, ledger: Ledger) -> None:
        self._api, self._ledger = stage.api, ledger
        self._refusals = stage.sandbox.simulator.double_allocations
        self._allocated: dict[str, str] = {}
        """The pod of each claim that regang has allocated."""
        self._lingering = Lingering(ledger, Promise.DEVICES)

    def install(self) -> None:
        self._api.create(slices.claim_template(TEMPLATE, 4))

    def see_claim(self, claim: Object, exists: bool) -> None:
        name = claim["metadata"]["name"]
        before = self._allocated.pop(name, None)
        if exists and devices_in(claim) and _is_ours(claim):
            self._allocated[name] = _pod_of(claim)
            self._ledger.counts[ALLOCATED] += before is None

    def patrol(self) -> None:
        while self._refusals:
            _, late, early = self._refusals.pop()
            if _is_ours(late) and _is_ours(early):
                breach = f"{_pod_of(late)} was given a device of {_pod_of(early)}"
                self._ledger.broken[Promise.DEVICES].append(breach)
            else:
                loser = "regang" if _is_ours(late) else "kube-scheduler"
                self._ledger.counts[f"devices in use that a node refused to {loser}"] += 1
        live = self._ledger.live
        self._lingering.note(
            f"{claim} stayed allocated"
            for claim, pod in self._allocated.items()
            if pod not in live or "nodeName" not in live[pod]["spec"]
        )

    def leftovers(self) -> list[str]:
        """Returns the claims of every namespace, those of probes and reservations among them."""
        claims = self._api.list("ResourceClaim", "")
        return [f"ResourceClaim {each['metadata']['name']}" for each in claims]
