"""The rules for pods that a kubelet would not admit."""

from regang.verdict import matching
from regang.verdict.matching import either, kubelet_says
from regang.verdict.rules.rule import Blame, Rule

_REJECTED = "node {node}: {kubelet}"
_ADMISSION = "UnexpectedAdmissionError"

REJECTIONS = (
    Rule(
        "spec-rejected",
        Blame.USER,
        "Rejected for what the spec asks: a forbidden sysctl, AppArmor, another OS, a feature that "
        "the kubelet lacks, CPUs that are not whole cores, or more than one shared GPU",
        either(
            kubelet_says(
                "SysctlForbidden|AppArmor|PodOS.*|InitContainerRestartPolicyForbidden"
                "|.*NotSupported|.*Unsupported"
            ),
            kubelet_says("SMTAlignmentError", "not multiple"),
            kubelet_says(_ADMISSION, "maximum request size|request for .{1,300} too large"),
        ),
        _REJECTED,
    ),
    Rule(
        "no-healthy-devices",
        Blame.NODE,
        "Rejected because the node's devices, of any vendor, are unhealthy or unregistered",
        kubelet_says(_ADMISSION, "cannot allocate (?:unhealthy devices|unregistered device)"),
        _REJECTED,
        about_device=True,
    ),
    Rule(
        "devices-unavailable",
        Blame.NODE_IF_CONFIRMED,
        "Rejected because fewer devices were free than the scheduler saw: stale state in the "
        "kubelet, or a race with another pod",
        kubelet_says(_ADMISSION, "requested number of devices unavailable"),
        _REJECTED,
        about_device=True,
    ),
    Rule(
        "device-plugin-failed",
        Blame.NODE,
        "Rejected because the device plugin died, or cannot reach a GPU or NVML",
        kubelet_says(
            _ADMISSION,
            r"GetPreferredAllocation rpc failed|code = (?:Unavailable|DeadlineExceeded)"
            r"|(?i:nvml)|GPU is lost|(?i:unknown device plugin)",
        ),
        _REJECTED,
        about_device=True,
    ),
    Rule(
        "devices-vanished",
        Blame.NODE,
        "`OutOf<device>`, and the node now has fewer in all than the pod asks for",
        matching.devices_vanished,
        _REJECTED,
        about_device=True,
    ),
    Rule(
        "admission-race",
        Blame.CLUSTER,
        "Rejected because the node changed after scheduling: `OutOf<resource>`, `NodeAffinity`, "
        "`TaintToleration`, `NodePorts`, or its limit of attached volumes",
        kubelet_says("OutOf.+|NodeAffinity|TaintToleration|NodePorts|VolumeAttachmentLimit.*"),
        _REJECTED,
    ),
    Rule(
        "cannot-align",
        Blame.CLUSTER,
        "Rejected because the node's free CPUs, memory or devices are not on suitable NUMA nodes "
        "or cores, which no scheduler sees",
        either(
            kubelet_says("TopologyAffinityError|SMTAlignmentError"),
            kubelet_says(_ADMISSION, "not enough cpus available|memorymanager|NUMA"),
        ),
        _REJECTED,
    ),
    Rule(
        "rejected-in-shutdown",
        Blame.CLUSTER,
        "Rejected because the node is shutting down",
        kubelet_says("NodeShutdown"),
        _REJECTED,
    ),
    Rule(
        "rejected-under-pressure",
        Blame.NODE_NO_STRIKE,
        "Rejected because the node is short of disk, memory or process ids",
        kubelet_says("Evicted", "The node had condition"),
        _REJECTED,
    ),
    Rule(
        "allocation-failed",
        Blame.NODE_IF_CONFIRMED,
        "Any other `Allocate failed`: a device plugin's refusal, which a request may provoke",
        kubelet_says(_ADMISSION, "Allocate failed"),
        _REJECTED,
        about_device=True,
    ),
    Rule(
        "kubelet-error",
        Blame.NODE_IF_CONFIRMED,
        "Rejected for an error inside the kubelet",
        kubelet_says(f"{_ADMISSION}|InvalidNodeInfo|UnknownReason|UnexpectedPredicateFailureType"),
        _REJECTED,
    ),
)
