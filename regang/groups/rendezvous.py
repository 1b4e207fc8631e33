"""Gives members what they need to find each other: DNS names, ranks and launchers' variables."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import msgspec

from regang.api import names
from regang.kube import gpus
from regang.kube.dra import CLASS_RESOURCE_PREFIX
from regang.kube.inventory import NO_DRA, Inventory
from regang.kube.meta import Meta
from regang.kube.pods import Pod
from regang.kube.podspec import Container, PodResourceClaim, PodSpec, Resources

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
    dra: Inventory = NO_DRA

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
            variables = self._variables(rank, self.gpus_of(spec, container))
            # Argo's own `init` and `wait` containers would triple what the list costs.
            if self.size <= MOST_PEERS and (container.get("command") or [""])[0] != "argoexec":
                variables["REGANG_PEERS"] = self.peers
            add_variables(container, variables)

    def gpus_of(self, spec: dict[str, Any], container: dict[str, Any]) -> int | None:
        """Counts the GPUs of a member's container, or returns None if only its node can tell."""
        resources = container.get("resources") or {}
        limits = resources.get("limits") or {}
        count = sum(number(str(n)) or 0 for name, n in limits.items() if _is_whole_gpu(name))
        if count or not resources.get("claims"):
            return count
        try:
            entries = msgspec.convert(spec.get("resourceClaims"), tuple[PodResourceClaim, ...])
            used = msgspec.convert({"claims": resources["claims"]}, Resources)
        except msgspec.ValidationError:
            # The API server will refuse the pod, and say why.
            return 0
        pod = Pod(Meta(namespace=self.namespace), PodSpec(resource_claims=entries))
        return gpus.of_container(pod, Container(resources=used), self.dra)

    def _variables(self, rank: int, processes: int | None) -> dict[str, object]:
        variables: dict[str, object] = {
            "REGANG_RANK": rank,
            "REGANG_SIZE": self.size,
            "REGANG_ATTEMPT": self.attempt,
            "REGANG_DOMAIN": self.domain,
            "MASTER_ADDR": self.address(0),
            "MASTER_PORT": PORT,
            "PET_NNODES": self.size,
            "PET_NODE_RANK": rank,
            # With "gpu", torchrun counts them itself.
            "PET_NPROC_PER_NODE": "gpu" if processes is None else processes or 1,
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


def _is_whole_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource.startswith(f"{CLASS_RESOURCE_PREFIX}gpu.")


def add_variables(container: dict[str, Any], variables: dict[str, object]) -> None:
    """Adds environment variables to a container.

    The container's own values win. Ours come first, so that its values can refer to them.
    """
    own = container.get("env") or []
    taken = {entry.get("name") for entry in own}
    ours = [{"name": k, "value": str(v)} for k, v in variables.items() if k not in taken]
    container["env"] = ours + own
