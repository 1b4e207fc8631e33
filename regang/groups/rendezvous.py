"""Gives members what they need to find each other: DNS names, ranks and launchers' variables."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

from regang.api import names
from regang.kube.pods import Pod

PORT = 29500
# Every member holds the list of all, so a gang's lists grow with the square of its size.
MOST_PEERS = 256


def digest(*parts: str) -> str:
    """Returns a short hash of these parts, fit for a name or a label's value."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:20]


@functools.lru_cache(maxsize=1024)
def service_name(*identity: str) -> str:
    """Returns a gang's Service name. It is a hash, so no user can capture another's traffic."""
    return f"gang-{digest(*identity)}"


def number(text: str | None) -> int | None:
    """Parses a whole number of up to nine digits. Returns None for any other text."""
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 10 else None


def rank_of(pod: Pod) -> int | None:
    return number(pod.metadata.annotations.get(names.RANK))


@dataclass(frozen=True, kw_only=True)
class Network:
    """The addresses and environment variables of one attempt's members."""

    namespace: str
    service: str
    size: int
    minimum: int
    attempt: int

    @property
    def domain(self) -> str:
        return f"{self.service}.{self.namespace}.svc"

    def address(self, rank: int) -> str:
        return f"rank-{rank}.{self.domain}"

    @functools.cached_property
    def peers(self) -> str:
        return ",".join(map(self.address, range(self.size)))

    def connect(self, spec: dict[str, Any], rank: int) -> None:
        """Gives a member's spec its host name and variables, in place."""
        spec["hostname"], spec["subdomain"] = f"rank-{rank}", self.service
        # On the host's network, ClusterFirst falls back to the node's resolver.
        if spec.get("hostNetwork") and spec.get("dnsPolicy") in (None, "ClusterFirst"):
            spec["dnsPolicy"] = "ClusterFirstWithHostNet"
        for container in spec["containers"] + (spec.get("initContainers") or []):
            variables = self._variables(rank, gpus(container))
            # Argo's own `init` and `wait` containers would triple what the list costs.
            if self.size <= MOST_PEERS and (container.get("command") or [""])[0] != "argoexec":
                variables["REGANG_PEERS"] = self.peers
            add_variables(container, variables)

    def _variables(self, rank: int, gpus: int) -> dict[str, object]:
        variables: dict[str, object] = {
            "REGANG_RANK": rank,
            "REGANG_SIZE": self.size,
            "REGANG_ATTEMPT": self.attempt,
            "REGANG_DOMAIN": self.domain,
            "MASTER_ADDR": self.address(0),
            "MASTER_PORT": PORT,
            "PET_NNODES": self.size,
            "PET_NODE_RANK": rank,
            "PET_NPROC_PER_NODE": gpus or 1,
            "PET_MASTER_ADDR": self.address(0),
            "PET_MASTER_PORT": PORT,
        }
        if self.minimum < self.size:
            # torchrun's default rendezvous waits for a fixed number of nodes.
            variables |= {
                "PET_NNODES": f"{self.minimum}:{self.size}",
                "PET_RDZV_BACKEND": "c10d",
                "PET_RDZV_ENDPOINT": f"{self.address(0)}:{PORT}",
                "PET_RDZV_ID": self.service,
                "PET_RDZV_CONF": f"is_host={int(rank == 0)}",
                "PET_LOCAL_ADDR": self.address(rank),
            }
        return variables


def gpus(container: dict[str, Any]) -> int:
    """Counts the GPUs in a container's limits."""
    limits = (container.get("resources") or {}).get("limits") or {}
    return sum(number(str(count)) or 0 for name, count in limits.items() if name.endswith("/gpu"))


def add_variables(container: dict[str, Any], variables: dict[str, object]) -> None:
    """Adds environment variables to a container.

    The container's own values win. Ours come first, so that its values can refer to them.
    """
    own = container.get("env") or []
    taken = {entry.get("name") for entry in own}
    ours = [{"name": k, "value": str(v)} for k, v in variables.items() if k not in taken]
    container["env"] = ours + own
