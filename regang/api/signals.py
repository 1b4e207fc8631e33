"""What health agents say of a node. Each has its own polarity."""

import re
from dataclasses import dataclass

from regang.kube.nodes import Node


@dataclass(frozen=True)
class Signal:
    name: str
    fatal: bool
    """A fatal signal quarantines the node. Any other only makes it a last choice."""

    @property
    def about_devices(self) -> bool:
        return bool(re.search("gpu|xid|nv|accelerated|iblink", self.name, re.IGNORECASE))


_NVSENTINEL_WATCHES = "Mem Thermal Pcie Power Inforom Sm Nvlink Mcu Pmu Driver Cpuset"

_FATAL_WHEN_TRUE = {
    "node-problem-detector": "KernelDeadlock ReadonlyFilesystem XfsShutdown CperHardwareErrorFatal "
    "DiskBadBlock ContainerRuntimeUnhealthy KubeletUnhealthy",
    "NVSentinel": "SysLogsXIDError SysLogsSXIDError SysLogsGPUFallenOff NVSwitchFatalError "
    "NVSwitchDown " + " ".join(f"Gpu{part}Watch" for part in _NVSENTINEL_WATCHES.split()),
    "GKE": "XidCriticalError",
    "AKS": "GPUMissing XIDErrors NVLinkStatusInactive IBLinkFlapping UnhealthyNvidiaDevicePlugin",
    "Nebius": "NebiusGPUError NebiusBootDiskIOError",
}
_WARNING_WHEN_TRUE = {
    "node-problem-detector": "FrequentKubeletRestart FrequentContainerdRestart "
    "FrequentDockerRestart",
    "AKS": "GPUClockThrottling VMEventScheduled",
}
_FATAL_WHEN_FALSE = {
    "EKS": "AcceleratedHardwareReady ContainerRuntimeReady KernelReady NetworkingReady StorageReady"
}

_CONDITIONS = {
    (kind, status): Signal(f"{agent}: {kind}={status}", fatal)
    for table, status, fatal in (
        (_FATAL_WHEN_TRUE, "True", True),
        (_WARNING_WHEN_TRUE, "True", False),
        (_FATAL_WHEN_FALSE, "False", True),
    )
    for agent, kinds in table.items()
    for kind in kinds.split()
}

_LABELS = {
    "autopilot.ibm.com/gpuhealth": {
        "EVICT": Signal("Autopilot: gpuhealth=EVICT", fatal=True),
        "ERR": Signal("Autopilot: gpuhealth=ERR", fatal=True),
        # Its test runs as a pod on that node, which a taint would keep out.
        "TESTING": Signal("Autopilot: gpuhealth=TESTING", fatal=False),
        "WARN": Signal("Autopilot: gpuhealth=WARN", fatal=False),
    },
    "cloud.google.com/active-node-maintenance": {
        "ONGOING": Signal("GKE: active-node-maintenance=ONGOING", fatal=True)
    },
}


def worst(node: Node) -> Signal | None:
    found = [_CONDITIONS.get((each.type, each.status)) for each in node.status.conditions]
    found += [values.get(node.metadata.labels.get(key, "")) for key, values in _LABELS.items()]
    return max(filter(None, found), key=lambda signal: signal.fatal, default=None)
