"""The lines by which drivers, runtimes and file systems report each kind of fault.

They follow the vendors' own lists of errors. A line that a program's bug or settings can also
cause belongs under DEVICE_ERROR, NETWORK_ERROR or STORAGE_ERROR, whose verdicts are unclear.
"""

from regang.verdict import program_errors
from regang.verdict.output import Sign


def _xid(codes: str) -> str:
    """Returns the pattern of the NVIDIA driver's report of one of these Xid codes."""
    return rf"\bXid \(PCI:[\w:.]+\): (?:{codes})\b"


def _with_path(error: str) -> str:
    """Returns the pattern of an errno's text beside a path. A socket's error has no path."""
    return rf"(?i:{error}): b?['\"]|/[^\s:]*: (?i:{error})"


GPU_MEMORY = (
    Sign(
        r"uncorrectable ECC error encountered|CUDA_ERROR_ECC_UNCORRECTABLE"
        rf"|cudaErrorECCUncorrectable|{_xid('48|64|95|140')}"
        # ROCm
        r"|hipErrorECCNotCorrectable|Memory access fault by GPU.*[DS]RAM ECC failure"
        r"|HW Exception by GPU.*reason ?: ?ECC|amdgpu.* [1-9]\d* (?:new )?uncorrectable hardware",
        fatal=True,
    ),
)

ACCELERATOR_MEMORY = (
    Sign(
        # Neuron
        r"NRT_EXEC_HW_ERR_(?:(?:REPAIRABLE_)?HBM|NC)_UE|Uncorrectable memory error is detected"
        # Ascend
        r"|error code is 50705[34]\b|ACL_ERROR_RT_(?:DEVICE_MEM|HBM_MULTI_BIT_ECC)_ERROR"
        r"|\bUCE ERROR\b|reason=\[?device mem error"
        # Gaudi
        r"|device critical error.*\b(?i:ecc|derr)\b|habanalabs.*(?:_DERR\b|[Dd]ouble.bit)"
        # TPU, and the words that all of them use for their memory
        r"|(?i:uncorrectable (?:HBM|SRAM) (?:ECC |memory )?error\b|HBM ECC uncorrectable"
        r"|HBM (?:uncorrectable|(?:multi|double).bit) (?:ECC |memory )?error\b)",
        fatal=True,
    ),
)

ACCELERATOR_HARDWARE = (
    Sign(
        # A halted TPU names the class of its error.
        r"observed errors are: \[[^\]\n]*(?i:hardware|network|power)"
        # Ascend's link between devices
        r"|error code is 507056\b|ACL_ERROR_RT_LINK_ERROR|HCCS LINK ERROR",
        # A chip that a program halts takes its neighbours' links down.
        unless=program_errors.TPU_HALTED_BY_PROGRAM,
        fatal=True,
    ),
)

NVLINK = (
    Sign(
        r"uncorrectable NVLink error\b|CUDA_ERROR_NVLINK_UNCORRECTABLE"
        rf"|cudaErrorNvlinkUncorrectable|{_xid('74|136|155|156')}|{_xid('14[4-9]|150')}.* Fatal\b"
        r"|\bSXid \(PCI:[\w:.]+\): \d+, Fatal"
        # NCCL blames the fabric manager for any code, even for 2, which is a lack of memory.
        r"|Failed to bind NVLink SHARP.*CUDA error (?:401|802)\b"
        r"|nvls\.cc:\d+.*Cuda failure (?:401 |'the operation cannot be performed in the present)",
        fatal=True,
    ),
)

GPU_LOST = (
    Sign(
        r"GPU is lost|(?:GPU|and) has fallen off the bus|NVML_ERROR_(?:GPU_IS_LOST|RESET_REQUIRED)"
        r"|Unable to determine the device handle for (?:GPU|gpu)|GPU requires (?:reset|restart)"
        r"|nvmlDeviceGetHandleBy\w+\(\d*\) failed: Unknown Error"
        rf"|{_xid('62|79|119|120|143')}",
        fatal=True,
    ),
)

_NVML_IS_DEAD = (
    r"(?i:unknown error|driver/library version mismatch|driver not loaded"
    r"|GPU access blocked by the operating system|RM has detected an NVML/RM version mismatch)"
)
# An image that puts the toolkit's stubs on its library path never reaches the driver.
_STUB_LIBRARY = r"stub (?:library|version)|/stubs/lib|CUDA_ERROR_STUB_LIBRARY"
DRIVER_NOT_READY = (
    Sign(
        rf"(?:(?i:failed to initialize NVML):|nvmlInit\w*(?:\(\))? failed:) {_NVML_IS_DEAD}"
        r"|(?i:nvml).*Driver/library version mismatch"
        r"|NVMLError_(?:DriverNotLoaded|LibRmVersionMismatch)"
        r"|NVML_ERROR_(?:DRIVER_NOT_LOADED|LIB_RM_VERSION_MISMATCH)"
        r"|NVIDIA-SMI has failed because it couldn.t communicate with the NVIDIA driver"
        r"|CUDA_ERROR_SYSTEM_NOT_READY|cudaErrorSystemNotReady"
        r"|(?:Error 802|(?i:cuda)).*system not yet init",
        # A script that installs a driver's packages replaces the libraries that the node gave it.
        unless=rf"{_STUB_LIBRARY}|Setting up (?:libnvidia-compute|nvidia-(?:driver|utils))",
    ),
    Sign(r"NVMLError_Unknown", needs=r"nvmlInit"),
    # CUDA_VISIBLE_DEVICES can hide the GPUs from CUDA, but not from NVML.
    Sign(
        r"Can't initialize NVML",
        needs=r"No CUDA GPUs are available|CUDA driver initialization failed",
        unless=_STUB_LIBRARY,
    ),
)

CONTAINED_GPU_ERROR = (Sign(_xid("94"), fatal=True),)

_ASYNC_EVENT = r"(?i:async (?:fatal )?event).*"
NETWORK_ADAPTER = (
    Sign(
        rf"{_ASYNC_EVENT}(?:local catastrophic error|DEVICE_FATAL)|status=IBV_WC_FATAL_ERR"
        r"|(?:NET/OFI|libfabric).*Internal (?:QP|queue pair) error",
        fatal=True,
    ),
    # A port that the job does not use can go down without harm.
    Sign(
        rf"{_ASYNC_EVENT}(?:port error|PORT_ERR)",
        needs=f"{program_errors.PEER_LOST}|ncclSystemError",
    ),
)

_DISCONNECTED = (
    r"transport endpoint is not connected|cannot send after transport endpoint shutdown"
    r"|software caused connection abort|host is down"
)
_STALE = r"stale (?:NFS )?file handle"
# How the kubelet and the runtime report a mount that has died.
DEAD_MOUNT_TEXT = rf"(?i:{_DISCONNECTED}|{_STALE})"
_MOUNT_POINT = r"/(?:mnt/)?[\w-]+/?"
DEAD_MOUNT = (
    Sign(_with_path(_DISCONNECTED)),
    # A file goes stale when another client replaces it. A mount point does so with its mount.
    Sign(rf"(?i:{_STALE}): '{_MOUNT_POINT}'|[ ']{_MOUNT_POINT}'?: (?i:{_STALE})"),
)

RAY_NODE_PREEMPTED = (Sign(r"actor's node was preempted"),)

DEVICE_ERROR = (
    Sign(
        # CUDA's errors 999, 46, 719, 702, 226, 3 and 805, and a driver that is out of reach
        r"CUDA unknown error|(?i:(?:cuda|hip) (?:runtime |driver )?(?:error|failure))"
        r"[^a-zA-Z\n]*(?:unknown error|initialization error|999\b)"
        r"|CUDA_ERROR_(?:UNKNOWN|LAUNCH_FAILED|LAUNCH_TIMEOUT|DEVICE_UNAVAILABLE|CONTAINED)"
        r"|cudaError(?:Unknown|DevicesUnavailable|LaunchFailure|Contained)|busy or unavailable"
        r"|unspecified launch failure|launch timed out and was terminated"
        r"|Invalid access of peer GPU memory|MPS client failed to connect"
        r"|CUDA driver initialization failed|Found no NVIDIA driver|^No devices were found"
        r"|cudaGetDeviceCount.*Error (?:101|304|999):|nvmlInit\w*\(\) INTERNAL ASSERT FAILED"
        rf"|NVMLError_(?:Unknown|Timeout)|Failed to bind NVLink SHARP|{_xid('109')}"
        # ROCm
        r"|Memory access fault by GPU|HW Exception by GPU|Unable to open /dev/kfd"
        # Neuron
        r"|NRT_(?:HW_ERROR|EXEC_UNIT_UNRECOVERABLE)|DMA engine.*abort state"
        r"|FATAL-RT-UNDEFINED-STATE.*time(?:d )?out"
        # TPU
        r"|TPU initialization failed|[Cc]ore halted unexpectedly|device halted prematurely"
        # Gaudi
        r"|Synapse detected a device critical error|Device acquire failed"
        # Ascend: a lost heartbeat, and a device that does not start
        r"|error code is 5070(?:10|33)\b",
        unless=rf"{_STUB_LIBRARY}|re-initialize CUDA in forked|CUDA error 2 'out of memory'"
        r"|already in use by (?:another )?process|BoundsCheck"
        r"|initialization error(?s:.*)DataLoader worker|DataLoader worker(?s:.*)initialization err",
    ),
    # Ray hides the GPUs from a task that asked for none.
    Sign(
        r"No (?:CUDA|HIP) GPUs are available|no (?:CUDA|ROCm)-capable device is detected"
        r"|CUDA_ERROR_NO_DEVICE",
        unless=r"RayTaskError|\bray::|_VISIBLE_DEVICES",
    ),
)

PEER_LOST = (Sign(program_errors.PEER_LOST),)

NETWORK_ERROR = (
    Sign(
        r"Call to ibv_(?:modify_qp|open_device|query_port|poll_cq)\b|async fatal event"
        r"|Call to ibv_\w+ failed.*(?:Input/output error|No such device|timed out)"
        r"|NET/OFI.*completed with error|NCCL WARN.*(?:No route to host|Network is unreachable)"
    ),
)

STORAGE_ERROR = (
    Sign(rf"\[Errno 5\] Input/output error|{_with_path('input/output error')}"),
    Sign(
        r"\[Errno 10[78]\]|\(os error (?:5|10[78])\)",
        unless=rf"\bsock|getpeername|{program_errors.PEER_LOST}",
    ),
    # Ranks that share a compiler's or a download's cache replace each other's files.
    Sign(_with_path(_STALE), unless=rf"(?i:{_STALE}.*(?:cache|triton|\.lock)|cache.*{_STALE})"),
)

ANY = "|".join(
    sign.pattern
    for kind in (
        GPU_MEMORY,
        ACCELERATOR_MEMORY,
        ACCELERATOR_HARDWARE,
        NVLINK,
        GPU_LOST,
        DRIVER_NOT_READY,
        CONTAINED_GPU_ERROR,
        NETWORK_ADAPTER,
        DEAD_MOUNT,
        RAY_NODE_PREEMPTED,
        DEVICE_ERROR,
        PEER_LOST,
        NETWORK_ERROR,
        STORAGE_ERROR,
    )
    for sign in kind
)
