"""Summarises nodes for an operator."""

from typing import Literal

from regang.api import health
from regang.api.health import Probe, State, Strike
from regang.cli.views import gpus
from regang.cli.views.verdicts import View
from regang.kube.nodes import Node

_DRIVER = (
    "nvidia.com/cuda.driver-version.full",
    "amd.com/gpu.driver-version",
    "cloud.google.com/gke-gpu-driver-version",
)
_DRIVER_PARTS = [f"nvidia.com/cuda.driver.{part}" for part in ("major", "minor", "rev")]
_SEVERITY = {"Quarantined": 0, "Suspect": 1, "Degraded": 2, "Healthy": 3}


class NodeView(View):
    """One node's health and GPUs, as `regang nodes` lists it."""

    name: str
    health: State | Literal["Degraded"]
    """Degraded if nothing counts against the node, but some or all of its GPUs are gone."""
    reason: str
    until: str | None
    held: bool
    tainted: bool
    ready: bool
    cordoned: bool
    gpus: int
    gpus_healthy: int
    gpus_usable: int
    """The healthy ones, unless the node is quarantined, cordoned or not ready."""
    gpus_in_use: int | None
    """None if the caller may not list pods."""
    product: str
    strikes: tuple[Strike, ...]
    probes: tuple[Probe, ...]

    @property
    def status(self) -> str:
        words = (self.health, not self.ready and "NotReady", self.cordoned and "Cordoned")
        return ",".join(word for word in words if word and word != "Healthy") or "Healthy"

    @property
    def rank(self) -> tuple[int, bool, bool, str]:
        """Returns a sort key that puts the worst nodes first."""
        return _SEVERITY[self.health], self.ready and not self.cordoned, not self.reason, self.name


class Ticket(View):
    """The facts about a node that a cloud's or a vendor's support will ask for."""

    provider_id: str
    instance_type: str
    zone: str
    driver: str
    kernel: str
    os_image: str
    kubelet: str
    boot_id: str


def view(node: Node, in_use: int | None) -> NodeView:
    """Summarises a node. `in_use` is the number of its GPUs that pods hold, if that is known."""
    record, signal, tainted = health.read(node), health.signal(node), health.is_tainted(node)
    state: State | Literal["Degraded"] = record.state
    if tainted or (signal and signal.fatal):
        state = "Quarantined"
    elif signal and state == "Healthy":
        state = "Suspect"
    total = gpus.in_quantities(node.status.capacity)
    healthy = gpus.in_quantities(node.status.allocatable)
    missing = _missing_gpus(node, total, healthy)
    if missing and state == "Healthy":
        state = "Degraded"
    condition = node.condition("Ready")
    ready = condition is not None and condition.status == "True"
    takes_pods = ready and not node.spec.unschedulable and state != "Quarantined"
    reasons = (
        record.hold and f"held by an operator: {record.hold.reason}".removesuffix(": "),
        signal.name if signal else record.signal,
        record.state != "Healthy" and record.strikes and record.strikes[-1].rule,
        record.state == "Suspect" and len(record.unclear) > 1 and "unclear failures of gangs",
        record.probing and "being probed",
        not tainted and record.untainted and f"no taint: {record.untainted}",
        missing,
    )
    return NodeView(
        name=node.metadata.name,
        health=state,
        reason="; ".join(reason for reason in reasons if reason),
        until=None if record.hold or record.state == "Healthy" else record.until,
        held=record.hold is not None,
        tainted=tainted,
        ready=ready,
        cordoned=node.spec.unschedulable,
        gpus=total,
        gpus_healthy=healthy,
        gpus_usable=healthy if takes_pods else 0,
        gpus_in_use=in_use,
        product=node.gpu_product,
        strikes=record.strikes,
        probes=record.probes,
    )


def ticket(node: Node) -> Ticket:
    """Collects the facts for a support ticket."""
    info = node.status.node_info
    in_parts = ".".join(filter(None, (_label(node, part) for part in _DRIVER_PARTS)))
    return Ticket(
        provider_id=node.spec.provider_id,
        instance_type=_label(node, "node.kubernetes.io/instance-type"),
        zone=_label(node, "topology.kubernetes.io/zone"),
        driver=_label(node, _DRIVER[0]) or in_parts or _label(node, *_DRIVER),
        kernel=info.kernel_version,
        os_image=info.os_image,
        kubelet=info.kubelet_version,
        boot_id=info.boot_id,
    )


def _missing_gpus(node: Node, total: int, healthy: int) -> str:
    if total:
        return f"{total - healthy} of {total} GPUs unhealthy" if healthy < total else ""
    # A kubelet that has lost its device plugin sets the capacity to 0, and keeps the resource.
    # Some plugins also advertise 0 on nodes that never had a GPU, but NVIDIA's does not.
    capacity = node.status.capacity
    has_resource = gpus.in_quantities(dict.fromkeys(capacity, 1))
    had_gpus = "nvidia.com/gpu" in capacity or (has_resource and node.gpu_product)
    return "all GPUs are gone: the node no longer advertises any" if had_gpus else ""


def _label(node: Node, *keys: str) -> str:
    return next(filter(None, map(node.metadata.labels.get, keys)), "")
