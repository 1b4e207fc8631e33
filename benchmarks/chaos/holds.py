"""Checks that whatever regang holds room with is gone once it is of no use."""

from collections.abc import Collection

import msgspec

from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.lingering import Lingering
from benchmarks.chaos.promises import Promise
from regang.api import names
from regang.api.reservations import Holder, Purpose, Record
from regang_sandbox.api import Api, Object
from regang_sandbox.nodes.driver import DRA_GPUS
from regang_sandbox.nodes.fleet import SIMULATED

RESERVED = {
    Purpose.WAITING: "placeholders for waiting gangs",
    Purpose.RETRY: "placeholders for retries",
}
# A node's strikes outlast its quarantine, and the others are not regang's.
_HOLD_NOTHING = (names.HEALTH, SIMULATED, DRA_GPUS, "node.alpha.kubernetes.io/ttl")


class Holds:
    """Follows the placeholders in regang's namespace."""

    def __init__(self, api: Api, ledger: Ledger) -> None:
        self._api, self._ledger = api.within(names.NAMESPACE), ledger
        self._holders: dict[str, Holder] = {}
        self._lingering = Lingering(ledger, Promise.NO_HOLD)

    def see_pod(self, pod: Object, exists: bool) -> None:
        """Takes in a change to a pod of regang's. It runs on the sandbox's background loop."""
        name = pod["metadata"]["name"]
        before = self._holders.pop(name, None)
        if exists and (stored := pod["metadata"].get("annotations", {}).get(names.RESERVED_FOR)):
            holder = self._holders[name] = msgspec.json.decode(stored, type=Record).holder
            if before is None or before.purpose != holder.purpose:
                self._ledger.counts[RESERVED[holder.purpose]] += 1

    def patrol(self, running: Collection[str]) -> None:
        """Reports each workflow that has a placeholder although it has long stopped running."""
        ended = {each.workflow for each in self._holders.copy().values()}.difference(running)
        self._lingering.note(f"a placeholder of {workflow}" for workflow in ended)

    def leftovers(self) -> list[str]:
        """Returns regang's pods, its reservations' Jobs, and the nodes' new annotations.

        A probe's Job whose creation got no reply has no pod. It holds nothing, and expires later.
        """
        objects = [*self._api.list("Pod"), *self._api.list("Job", labels=names.RESERVATION)]
        return [f"{each['kind']} {each['metadata']['name']}" for each in objects] + [
            f"annotation {key} on {node['metadata']['name']}"
            for node in self._api.list("Node")
            for key in node["metadata"].get("annotations", {})
            if key not in _HOLD_NOTHING
        ]
