"""Reads the conditions and labels through which health agents report a node's faults."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from regang.kube.meta import Condition
from regang.kube.nodes import Node


@dataclass(frozen=True)
class Signal:
    """A fault that a health agent reports on a node."""

    source: str
    """The condition's type or the label's key, by which `quarantine.ignoreSignals` names it."""
    name: str
    fatal: bool
    """A fatal signal quarantines the node. Any other only makes it a last choice."""

    @property
    def about_devices(self) -> bool:
        return bool(re.search("gpu|xid|nv|accelerated|iblink", self.name, re.IGNORECASE))


_FATAL_WHEN_TRUE = {
    "node-problem-detector": "KernelDeadlock ReadonlyFilesystem XfsShutdown CperHardwareErrorFatal "
    "DiskBadBlock ContainerRuntimeUnhealthy KubeletUnhealthy",
    "NVSentinel": "SysLogsXIDError SysLogsSXIDError SysLogsGPUFallenOff NVSwitchFatalError "
    "NVSwitchDown",
    "GKE": "XidCriticalError",
    "AKS": "GPUMissing XIDErrors NVLinkStatusInactive IBLinkFlapping UnhealthyNvidiaDevicePlugin "
    "KubeletProblem ContainerRuntimeProblem FilesystemCorruptionProblem",
    "Nebius": "NebiusGPUError NebiusBootDiskIOError NebiusContainerRuntimeError "
    "HardwareIssuesSuspected",
}
_WARNING_WHEN_TRUE = {
    "node-problem-detector": "FrequentKubeletRestart FrequentContainerdRestart "
    "FrequentDockerRestart",
    "NVSentinel": "GpuNvswitchNonfatalWatch",
    "AKS": "GPUClockThrottling VMEventScheduled",
    "Nebius": "NebiusMaintenanceScheduled",
}
_FATAL_WHEN_FALSE = {
    "EKS": "AcceleratedHardwareReady ContainerRuntimeReady KernelReady NetworkingReady StorageReady"
}

# By type: the agent, the status that raises the signal, and whether it is fatal.
_CONDITIONS = {
    kind: (agent, status, fatal)
    for table, status, fatal in (
        (_FATAL_WHEN_TRUE, "True", True),
        (_WARNING_WHEN_TRUE, "True", False),
        (_FATAL_WHEN_FALSE, "False", True),
    )
    for agent, kinds in table.items()
    for kind in kinds.split()
}
# NVSentinel makes a condition of each of DCGM's health watches, and DCGM keeps adding watches.
_DCGM_WATCH = re.compile(r"Gpu[A-Za-z0-9]+Watch")
# NVSentinel's message is a list of findings, each like "ErrorCode:X ... Recommended Action=Y;".
_FINDING = re.compile(r"(?=\w)(.*?)(?:Recommended Action=(\w+)|$)", re.DOTALL)

# By key: the agent, and whether each value that raises the signal is fatal.
_LABELS = {
    # Autopilot's test runs as a pod on the node, which a taint would keep out.
    "autopilot.ibm.com/gpuhealth": (
        "Autopilot",
        {"EVICT": True, "ERR": True, "TESTING": False, "WARN": False},
    ),
    "cloud.google.com/active-node-maintenance": ("GKE", {"ONGOING": True}),
}


def is_known(source: str) -> bool:
    """Says whether regang reads a signal from that condition type or label key."""
    return source in _LABELS or _meaning(source) is not None


def raised(node: Node) -> list[Signal]:
    """Returns every signal that the node shows, whatever the policy says of it."""
    found = []
    for condition in node.status.conditions:
        if (meaning := _meaning(condition.type)) is None:
            continue
        agent, status, fatal = meaning
        if condition.status == status:
            name = f"{agent}: {condition.type}={status}"
            found.append(Signal(condition.type, name, fatal and not _false_alarm(condition, node)))
    for key, (agent, values) in _LABELS.items():
        if (value := node.metadata.labels.get(key, "")) in values:
            found.append(Signal(key, f"{agent}: {key.partition('/')[2]}={value}", values[value]))
    return found


def worst(node: Node, ignored: Collection[str]) -> Signal | None:
    """Returns the node's most serious signal, leaving out those from the `ignored` sources."""
    heeded = (signal for signal in raised(node) if signal.source not in ignored)
    return max(heeded, key=lambda signal: signal.fatal, default=None)


def _meaning(kind: str) -> tuple[str, str, bool] | None:
    if kind not in _CONDITIONS and _DCGM_WATCH.fullmatch(kind):
        return "NVSentinel", "True", True
    return _CONDITIONS.get(kind)


def _false_alarm(condition: Condition, node: Node) -> bool:
    """Says whether all that the condition reports is known to appear on healthy nodes."""
    # DCGM finds IMEX unhealthy wherever its daemon is not needed. EKS gives that code by number.
    if condition.reason == "DCGMHealthCode122":
        return True
    harmless = {"DCGM_FR_IMEX_UNHEALTHY"}
    if "pcie" in node.metadata.labels.get("nvidia.com/gpu.product", "").lower():
        # The links of a PCIe card are down unless a bridge is fitted.
        harmless.add("DCGM_FR_NVLINK_DOWN")
    findings = _FINDING.findall(condition.message)
    return bool(findings) and all(
        action == "NONE" or set(re.findall(r"ErrorCode:(\S+)", text) or [""]) <= harmless
        for text, action in findings
    )
