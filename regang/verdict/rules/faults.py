"""The rules for faults that show only in what a container printed."""

from regang.verdict import matching, signs
from regang.verdict.output import Sign
from regang.verdict.rules.rule import Blame, Rule


def _rule(
    name: str, blame: Blame, when: str, found: tuple[Sign, ...], what: str, *, device: bool = True
) -> Rule:
    """Builds a rule on a container's output. With `device`, the container must have held one."""
    test = matching.printed(found, needs_device=device, alone=blame is Blame.UNCLEAR)
    summary = f"container {{container}} on node {{node}} exited {{code}} after {what}"
    return Rule(
        name,
        blame,
        f"Output: {when}",
        test,
        summary,
        about_device=device and blame is not Blame.UNCLEAR,
        reads_output=True,
    )


CLEAR_FAULTS = (
    _rule(
        "gpu-ecc-error",
        Blame.NODE_IF_CONFIRMED,
        "an uncorrectable ECC error from CUDA or ROCm, or Xid 48, 64, 95 or 140",
        signs.GPU_MEMORY,
        "an uncorrectable GPU memory error",
    ),
    _rule(
        "accelerator-memory-error",
        Blame.NODE_IF_CONFIRMED,
        "an uncorrectable memory error of a Neuron, TPU, Gaudi or Ascend device",
        signs.ACCELERATOR_MEMORY,
        "an uncorrectable error in its device's memory",
    ),
    _rule(
        "accelerator-hardware-error",
        Blame.NODE_IF_CONFIRMED,
        "a TPU halts for a hardware, network or power error, or a link between Ascend devices "
        "fails",
        signs.ACCELERATOR_HARDWARE,
        "a hardware error of its device",
    ),
    _rule(
        "gpu-nvlink-error",
        Blame.NODE_IF_CONFIRMED,
        "an uncorrectable NVLink error, a fatal Xid of NVLink or SXid of NVSwitch, or a fabric "
        "that refuses NCCL's multicast memory",
        signs.NVLINK,
        "an NVLink or NVSwitch error",
    ),
    _rule(
        "gpu-lost",
        Blame.NODE_IF_CONFIRMED,
        "a GPU is lost, needs a reset, has fallen off the bus or has no device handle, or Xid 62, "
        "79, 119, 120 or 143",
        signs.GPU_LOST,
        "losing a GPU",
    ),
    _rule(
        "gpu-not-ready",
        Blame.NODE_IF_CONFIRMED,
        "NVML cannot start, the driver is not loaded or does not match its libraries, or CUDA "
        "fails with error 802 (no fabric manager)",
        signs.DRIVER_NOT_READY,
        "finding its GPU unusable",
    ),
    _rule(
        "gpu-contained-error",
        Blame.CLUSTER,
        "Xid 94, a memory error that the GPU contained",
        signs.CONTAINED_GPU_ERROR,
        "a contained GPU memory error",
    ),
    _rule(
        "network-adapter-error",
        Blame.NODE_IF_CONFIRMED,
        "an InfiniBand, RoCE or EFA adapter fails, or its port goes down and a peer is then lost",
        signs.NETWORK_ADAPTER,
        "a fault of the node's network adapter",
        device=False,
    ),
    Rule(
        "mount-lost",
        Blame.NODE_IF_CONFIRMED,
        "Output: a path's FUSE, Lustre or SMB mount is disconnected, or a mount point is stale",
        matching.lost_a_mount,
        "container {container} on node {node} exited {code} after losing a mount",
        reads_output=True,
    ),
    _rule(
        "ray-node-preempted",
        Blame.CLUSTER,
        "Ray reports that an actor's node was preempted",
        signs.RAY_NODE_PREEMPTED,
        "the preemption of one of its Ray nodes",
        device=False,
    ),
)

UNCLEAR_FAULTS = (
    _rule(
        "device-error",
        Blame.UNCLEAR,
        "CUDA error 999, a busy or missing device, an unspecified launch failure, a ROCm memory "
        "fault or hang, or another accelerator that halts or does not start",
        signs.DEVICE_ERROR,
        "a device error that the node or the program can cause",
    ),
    _rule(
        "storage-error",
        Blame.UNCLEAR,
        "an I/O error, or a stale handle for a file outside a cache",
        signs.STORAGE_ERROR,
        "a file system error that the storage or the program can cause",
        device=False,
    ),
    _rule(
        "peer-lost",
        Blame.UNCLEAR,
        "a collective timed out, or NCCL, Gloo, MPI, JAX, Ray or a rendezvous lost another "
        "process. In a gang, any other member's failure decides",
        signs.PEER_LOST,
        "losing a peer",
        device=False,
    ),
    _rule(
        "network-error",
        Blame.UNCLEAR,
        "any other RDMA or routing error, which the job's NCCL settings can also cause",
        signs.NETWORK_ERROR,
        "a network error that the fabric or the job's settings can cause",
        device=False,
    ),
)
