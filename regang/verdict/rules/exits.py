"""Containers that ran and failed."""

from regang.verdict import containers, matching
from regang.verdict.matching import ended, kubelet_says, printed
from regang.verdict.rules.rule import STOPPED, Blame, Rule


def _gpu_fault(name: str, blame: Blame, when: str, pattern: str, what: str) -> Rule:
    summary = f"container {{container}} on node {{node}} exited {{code}} after {what}"
    return Rule(name, blame, when, printed(pattern), summary, about_device=True, reads_output=True)


def _xid(codes: str) -> str:
    return rf"\bXid \(PCI:[\w:.]{{1,20}}\): (?:{codes})\b"


EXITS = (
    Rule(
        "out-of-memory",
        Blame.USER,
        "A container was `OOMKilled`",
        ended("OOMKilled"),
        "container {container} on node {node} ran out of memory (OOMKilled)",
    ),
    Rule(
        "node-restarted",
        Blame.NODE,
        "The runtime lost a running container (`Unknown`, exit 255): a hard reboot, or its crash",
        ended(containers.ORPHANED),
        "node {node} or its container runtime restarted under container {container}",
    ),
    Rule(
        "device-unhealthy",
        Blame.NODE,
        "A container failed, and the kubelet reports one of its devices as `Unhealthy`",
        matching.device_unhealthy,
        "container {container} exited {code}, and node {node} reports its device as unhealthy",
        about_device=True,
    ),
    _gpu_fault(
        "gpu-ecc-error",
        Blame.NODE_IF_CONFIRMED,
        "Output: an uncorrectable ECC error, or Xid 48, 64, 95 or 140",
        r"uncorrectable ECC error encountered|CUDA_ERROR_ECC_UNCORRECTABLE"
        rf"|cudaErrorECCUncorrectable|hipErrorECCNotCorrectable|{_xid('48|64|95|140')}",
        "an uncorrectable GPU memory error",
    ),
    _gpu_fault(
        "gpu-nvlink-error",
        Blame.NODE_IF_CONFIRMED,
        "Output: an uncorrectable NVLink error, or Xid 74",
        r"uncorrectable NVLink error\b|CUDA_ERROR_NVLINK_UNCORRECTABLE"
        rf"|cudaErrorNvlinkUncorrectable|{_xid('74')}",
        "an uncorrectable NVLink error",
    ),
    _gpu_fault(
        "gpu-lost",
        Blame.NODE_IF_CONFIRMED,
        "Output: a GPU is lost, has fallen off the bus or has no device handle, or Xid 79, 119, "
        "120 or 143",
        r"GPU is lost|GPU has fallen off the bus"
        r"|NVML_ERROR_GPU_IS_LOST|Unable to determine the device handle for (?:GPU|gpu)"
        rf"|{_xid('79|119|120|143')}",
        "losing a GPU",
    ),
    _gpu_fault(
        "gpu-not-ready",
        Blame.NODE_IF_CONFIRMED,
        "Output: NVML fails with `Unknown Error`, or CUDA with error 802 (no fabric manager)",
        r"Failed to initialize NVML: Unknown Error|CUDA_ERROR_SYSTEM_NOT_READY"
        r"|cudaErrorSystemNotReady"
        r"|(?:Error 802|(?i:cuda) (?:error|failure)).{1,8}system not yet init",
        "finding its GPU unusable",
    ),
    _gpu_fault(
        "gpu-contained-error",
        Blame.CLUSTER,
        "Output: Xid 94, a memory error that the GPU contained",
        _xid("94"),
        "a contained GPU memory error",
    ),
    Rule(
        "deleted",
        Blame.USER,
        "Deleted with no sign of a disruption: a person, `argo terminate` or another controller",
        matching.deleted,
        "the pod on node {node} was deleted",
    ),
    _gpu_fault(
        "device-error",
        Blame.UNCLEAR,
        "Output: CUDA error 999, a busy device, an unspecified launch failure, or a ROCm memory "
        "fault or hang",
        r"CUDA unknown error|CUDA error: unknown error|CUDA_ERROR_UNKNOWN|cudaErrorUnknown"
        r"|busy or unavailable|unspecified launch failure|CUDA_ERROR_LAUNCH_FAILED"
        r"|Memory access fault by GPU|HW Exception by GPU",
        "a device error that the node or the program can cause",
    ),
    Rule(
        "peer-lost",
        Blame.UNCLEAR,
        "Output: NCCL, Gloo, MPI or a rendezvous lost another process. In a gang, that other "
        "member's verdict decides",
        matching.peer_lost,
        "container {container} on node {node} exited {code} after losing a peer",
        reads_output=True,
    ),
    Rule(
        "container-lost",
        Blame.NODE,
        "A container vanished (`ContainerStatusUnknown`), and nothing above explains it",
        lambda case: ended(containers.LOST)(case) and not case.pod.status.reason,
        "node {node} lost its record of container {container}",
    ),
    Rule(
        "failed-before-disruption",
        Blame.USER,
        "A container had failed before the eviction, preemption or shutdown came",
        lambda case: case.failed and case.failed_before_disruption,
        "container {container} on node {node} had exited {code} before the pod was disrupted",
    ),
    Rule(
        "kubelet-refused",
        Blame.USER,
        "The kubelet gave a reason that no rule knows, so Argo decides as it would alone",
        kubelet_says(".+"),
        STOPPED,
    ),
    Rule(
        "executor-failed",
        Blame.USER,
        "Only Argo's `init`, `wait` or `supervisor` failed, as for a missing output",
        lambda case: bool(case.failed and case.first and case.first.executor),
        "Argo's container {container} on node {node} exited {code}",
    ),
    Rule(
        "exit-code",
        Blame.USER,
        "Any other exit: CUDA out of memory, an assert, a bad command (64), a bare 137 or 143",
        lambda case: case.failed and case.first is not None,
        "container {container} on node {node} exited {code}",
    ),
    Rule(
        "unexplained",
        Blame.USER,
        "The pod failed, and its status does not say why",
        lambda case: case.failed,
        "the pod failed on node {node}: {kubelet}",
    ),
)
