"""What can be wrong with a node. A fault is an annotation, so any process can set it."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from regang_sandbox.api import Api, Object

SIMULATED = "sandbox.regang.io/simulated"
_FAULT = "sandbox.regang.io/fault"
ALLOCATABLE_LAG = 6.0
# Kubernetes waits 50 s from a node's last heartbeat, which came up to 10 s before its death.
NODE_MONITOR_LAG = 40.0

Kind = Literal["none", "unhealthy", "black-hole", "reboot", "shutdown", "dead"]


@dataclass(frozen=True)
class Fault:
    kind: Kind = "none"
    lag: float | None = ALLOCATABLE_LAG
    """Seconds until `allocatable` drops, or a dead node reads Unknown. None is never."""
    healthy: int = 0
    """How many devices an `unhealthy` node has left."""

    @staticmethod
    def of(node: Object) -> Fault:
        return Fault(**json.loads(node["metadata"].get("annotations", {}).get(_FAULT, "{}")))

    def inflict(self, api: Api, node: str) -> None:
        value = None if self.kind == "none" else json.dumps(asdict(self))
        api.patch("Node", node, {"metadata": {"annotations": {_FAULT: value}}})
