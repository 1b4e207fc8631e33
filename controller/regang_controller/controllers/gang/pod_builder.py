"""Builds a Gang's pods. Their namespace, name, owner and scheduler are never the user's to set."""

import copy
from collections.abc import Mapping
from typing import Any

import msgspec

from regang.api import names
from regang.api.gang import GangSpec, Role
from regang.groups import rendezvous
from regang.kube.inventory import NO_DRA, Inventory
from regang_controller.controllers.gang.types import Gang

_HOSTFILE_PATH = "/etc/regang/hostfile"
# With these a pod could pass for one of Argo's, or carry a verdict that we never gave.
_RESERVED = (names.PREFIX, "workflows.argoproj.io/")


def pod_name(gang: Gang, rank: int) -> str:
    return f"{gang.metadata.name[:240].rstrip('.-')}-{rank}"


def creation_order(spec: GangSpec) -> list[int]:
    """Returns the ranks in the order of creation. The first `quorum(spec)` are enough to start."""
    required = _required(spec)
    return sorted(range(spec.size), key=lambda rank: rank not in required)


def quorum(spec: GangSpec) -> int:
    """Returns how many members must exist before the gang can start."""
    return max(spec.minimum, len(_required(spec)))


def _required(spec: GangSpec) -> set[int]:
    """Returns the ranks that a gang needs: 0, which hosts the rendezvous, and `succeedWhen`'s."""
    return {0, *spec.deciding_ranks}


class PodBuilder:
    """Builds the pod for each rank of one Gang."""

    def __init__(self, gang: Gang, spec: GangSpec, dra: Inventory = NO_DRA) -> None:
        self._gang = gang
        self._spec = spec
        self._required = _required(spec)
        self._network = rendezvous.Network(
            namespace=gang.metadata.namespace,
            service=gang.service[1],
            size=spec.size,
            minimum=spec.minimum,
            attempt=sum(gang.attempts) + gang.reruns,
            dra=dra,
        )

    def role(self, rank: int) -> tuple[Role, range]:
        return next(each for each in self._spec.ranked_roles() if rank in each[1])

    def pod(self, rank: int) -> dict[str, Any]:
        role, _ = self.role(rank)
        spec = copy.deepcopy(role.template["spec"])
        spec |= {"restartPolicy": "Never", "schedulerName": names.SCHEDULER}
        if deadline := self._spec.active_deadline_seconds:
            # The kubelet then enforces it while we are down, and the scheduler can plan with it.
            own = spec.get("activeDeadlineSeconds") or deadline
            spec["activeDeadlineSeconds"] = min(own, deadline)
        for container in spec["containers"]:
            rendezvous.add_variables(container, {"REGANG_ROLE": role.name})
        self._network.connect(spec, rank)
        metadata = self._metadata(role, rank)
        if role.name == self._spec.succeed_when:
            metadata["annotations"][names.HOSTFILE] = self._hostfile()
            _mount_hostfile(spec)
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def _metadata(self, role: Role, rank: int) -> dict[str, Any]:
        gang, given = self._gang, role.template.get("metadata") or {}
        labels = _unreserved(given.get("labels")) | {
            names.GANG: gang.metadata.name[:63].rstrip(".-"),
            names.GANG_SIZE: str(max(self._spec.minimum, len(self._required))),
            names.ROLE: role.name,
            names.STEP_KEY: gang.step_key,
            names.SERVICE: gang.service[1],
        }
        if workflow := gang.owner("Workflow"):
            # `argo logs` selects by this. Argo's controller also wants a label that we leave off.
            labels[names.ARGO_WORKFLOW] = workflow.name
        annotations = _unreserved(given.get("annotations")) | {names.RANK: str(rank)}
        if rank in self._required and self._spec.minimum < self._spec.size:
            annotations[names.REQUIRED] = "true"
        if (topology := self._spec.topology) and topology.required:
            annotations[names.TOPOLOGY_REQUIRED] = topology.required
        elif topology and topology.preferred:
            annotations[names.TOPOLOGY_PREFERRED] = topology.preferred
        stall_settings = {
            names.STALL_TIMEOUT: self._spec.stall_timeout,
            names.STALL_INITIAL_DELAY: self._spec.stall_initial_delay,
            names.PROGRESS_PATTERN: self._spec.progress_pattern,
        }
        annotations |= {key: str(value) for key, value in stall_settings.items() if value}
        owner = msgspec.to_builtins(gang.reference)
        return {
            "name": pod_name(gang, rank),
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        }

    def _hostfile(self) -> str:
        """Open MPI's format: the members of the other roles, each with a slot a GPU."""
        lines = []
        for role, ranks in self._spec.ranked_roles():
            if role.name != self._spec.succeed_when:
                spec = role.template["spec"]
                counts = (self._network.gpus_of(spec, each) for each in spec["containers"])
                slots = sum(filter(None, counts)) or 1
                lines += [f"{self._network.address(rank)} slots={slots}\n" for rank in ranks]
        return "".join(lines)


def _unreserved(given: Mapping[str, str] | None) -> dict[str, str]:
    return {key: value for key, value in (given or {}).items() if not key.startswith(_RESERVED)}


def _mount_hostfile(spec: dict[str, Any]) -> None:
    """From the pod's own annotation, so that we need no right to ConfigMaps."""
    folder, _, file = _HOSTFILE_PATH.rpartition("/")
    item = {"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{names.HOSTFILE}']"}}
    volume = {"name": "regang-hostfile", "downwardAPI": {"items": [item]}}
    spec["volumes"] = [*(spec.get("volumes") or ()), volume]
    mount = {"name": volume["name"], "mountPath": folder, "readOnly": True}
    variables: dict[str, object] = {
        "REGANG_HOSTFILE": _HOSTFILE_PATH,
        # Open MPI 4 and 5 would cut each name at its first dot.
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
    }
    for container in spec["containers"] + (spec.get("initContainers") or []):
        container["volumeMounts"] = [*(container.get("volumeMounts") or ()), mount]
        rendezvous.add_variables(container, variables)
