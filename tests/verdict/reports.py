"""How each kind of fault prints, and the user's look-alikes, by the rule that should match.

The lines are rebuilt from the vendors' lists of errors and from public bug reports. The verdicts
are model-labelled.
"""

IB = "w-0:7:9 [1] NCCL WARN NET/IB : mlx5_2:1 "
RETRIES_EXCEEDED = (
    "NET/IB: Got completion from peer 192.0.2.7<41> with status=IBV_WC_RETRY_EXC_ERR(12)\n"
)
NVLS = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error "
NO_GPUS = "RuntimeError: No CUDA GPUs are available\n"
TPU = "async_driver.cc:827] !!!! FATAL ERROR !!!! observed errors are: [{}]. Now taking a dump\n"
HALTED = "XlaRuntimeError: INTERNAL: Accelerator device halted prematurely\n"
GAUDI = "Synapse detected a device critical error that requires a restart. Killing process in 5 "
NPU = "RuntimeError: NPU function error: AclrtSynchronizeStream, error code is "
NEURON = "ERROR  TDRV:exec_consume_infer_status_notifications (FATAL-RT-UNDEFINED-STATE) "
ROCM = "Memory access fault by GPU node-5 (Agent handle: 0x1) on address (nil). Reason: "
ACTOR_DIED = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing.\n"
PEER = "[rank3]: RuntimeError: Connection closed by peer [192.0.2.7]:4100\n"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
PROGRESS = "step 120 | loss 2.31\n" * 80

OUTPUT = {
    "gpu-ecc-error": [
        ROCM + "DRAM ECC failure.\nFatal Python error: Aborted",
        "HW Exception by GPU node-1 (Agent handle: 0x1) reason :ECC",
        "ValueError: INTERNAL: could not synchronize: CUDA_ERROR_ECC_UNCORRECTABLE",
        ECC + PROGRESS + PEER,
    ],
    "accelerator-memory-error": [
        NEURON + "[ND 0][NC 0] Uncorrectable memory error is detected, metadata: 0x16.",
        "RuntimeError: nrt_execute status=1205 NRT_EXEC_HW_ERR_REPAIRABLE_HBM_UE",
        NPU + "507054\n[ERROR] ERR00100 PTA call acl api failed",
        "RuntimeError: UCE ERROR.",
        NEURON + "Uncorrectable HBM memory error is detected.\n"
        "RuntimeError: Failed to execute the model status=1201",
        "rtStreamSynchronize execute failed, reason=[hbm Multi-bit ECC error]",
        GAUDI + "seconds (hl: 2) [ECC error]",
        "tpu_driver: HBM ECC uncorrectable\n" + HALTED,
    ],
    "accelerator-hardware-error": [
        TPU.format("HARDWARE") + HALTED,
        TPU.format("USER, HARDWARE"),
        TPU.format("Power"),
        NPU + "507056",
    ],
    "gpu-nvlink-error": [
        "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
        "NVRM: Xid (PCI:0008:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 00",
        NVLS + "802 'system not yet initialized'.",
        "transport/nvls.cc:158 NCCL WARN Cuda failure 401 'the operation cannot be performed'",
    ],
    "gpu-lost": [
        "pynvml.NVMLError_ResetRequired: GPU requires reset",
        "NCCL WARN nvmlDeviceGetHandleByIndex(3) failed: Unknown Error",
    ],
    "gpu-not-ready": [
        "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
        "NCCL WARN nvmlInit_v2() failed: Driver/library version mismatch\nDistBackendError: NCCL",
        "    nvmlInit()\npynvml.NVMLError_Unknown: Unknown Error",
        "Error 802: system not yet init\n    assert torch.cuda.is_available()\nAssertionError",
        "pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded",
        "UserWarning: Can't initialize NVML\n" + NO_GPUS,
        "Failed to initialize NVML: Unknown Error\n"
        "MisconfigurationException: No supported gpu backend found!",
    ],
    "network-adapter-error": [
        IB + "async fatal event: local catastrophic error",
        IB + "Got non-fatal async event: port error(10)\n" + RETRIES_EXCEEDED,
        "NCCL WARN NET/OFI Request completed with error. Error: 2 (Internal QP error (local))",
    ],
    "mount-lost": [
        "ls: cannot access '/data/train': Transport endpoint is not connected",
        "Error: open /mnt/s3/part-1: transport endpoint is not connected",
        "BrokenPipeError: [Errno 108] Cannot send after transport endpoint shutdown: '/fsx/a'",
        "ConnectionAbortedError: [Errno 103] Software caused connection abort: '/gcs/a'",
        "OSError: [Errno 112] Host is down: '/share/a'",
        "OSError: [Errno 116] Stale file handle: '/data'",
        "df: /mnt/nfs: Stale file handle",
    ],
    "ray-node-preempted": [ACTOR_DIED + "\tthe actor's node was preempted: spot instance"],
    "device-error": [
        "NCCL WARN Cuda failure 999 'unknown error'\n" + PEER,
        "torch.AcceleratorError: CUDA error: Invalid access of peer GPU memory over nvlink",
        "RuntimeError: Found no NVIDIA driver on your system.",
        NO_GPUS,
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 101: invalid device",
        NVLS + "1 'invalid argument'.",
        ROCM + "Page not present or supervisor privilege.",
        NEURON + "inference timeout (600000 ms) on Neuron Device 4 NC 1",
        GAUDI + "seconds (hl: 0) [Compute or dma timeout]",
        HALTED,
    ],
    "storage-error": [
        "OSError: [Errno 5] Input/output error",
        "SafetensorError: Transport endpoint is not connected (os error 107)",
        "OSError: [Errno 116] Stale file handle: '/data/run-7/last.ckpt'",
        "OSError: [Errno 107] Transport endpoint is not connected",
    ],
    "peer-lost": [
        RETRIES_EXCEEDED,
        "NCCL WARN NET/OFI Request completed with error. Error: 4126 (Unresponsive receiver)",
        "Terminating process because the JAX distributed service detected fatal errors.",
        "Detected failure SLICE_FAILURE_CHIP_DRIVER_ERROR in session e6c8",
        ACTOR_DIED + "The actor died because its node has died.",
        NPU + "507057",
        PEER + "OSError: [Errno 107] Transport endpoint is not connected",
        "ImportError: no apex, going on without it\n" + PROGRESS + PEER,
        IB + "Got async event : port error\n" + PROGRESS + PEER,
    ],
    "network-error": ["NCCL WARN Call to ibv_modify_qp failed with error No such device"],
    "exit-code": [
        # The image or the job hides the GPU.
        "WARNING: You should always run with libnvidia-ml.so that is installed with your driver. "
        "It is a stub library.\nFailed to initialize NVML: Driver Not Loaded",
        "Setting up nvidia-utils-535\nFailed to initialize NVML: Driver/library version mismatch",
        "Failed to initialize NVML: Insufficient Permissions",
        "RuntimeError: CUDA error: CUDA driver version is insufficient for CUDA runtime version",
        "RuntimeError: cudaGetDeviceCount() failed. Error 804: forward compatibility was attempted",
        "CUDA_VISIBLE_DEVICES=9\n" + NO_GPUS,
        "RuntimeError: Caught RuntimeError in DataLoader worker process 0.\n"
        "RuntimeError: CUDA error: initialization error",
        # A vendor's report of the program's own doing.
        NVLS + "2 'out of memory'.",
        TPU.format("USER") + TPU.format("NETWORK") + HALTED,
        NPU + "507035",
        "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory",
        ACTOR_DIED,
        # Harmless reports.
        IB + "Got async event : port error",
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress error",
        "NVRM: Xid (PCI:0008:01:00): 145, RLW_REMAP Nonfatal XC0 i0 Link 00",
        "Uncorrectable HBM error count: 0",
        "amdgpu: 0 uncorrectable hardware errors detected in umc block",
        # The program outlived the fault.
        "Failed to initialize NVML: Unknown Error\n" + PROGRESS,
        ECC + PROGRESS + "accuracy is below the threshold",
        ECC + PROGRESS + "(RayTrainWorker pid=7) KeyError: 'labels'\n" + ACTOR_DIED,
        # One rank's own error came first.
        "(Worker pid=7) KeyError: 'labels'\n" + PEER,
        "RuntimeError: CUDA error: an illegal memory access was encountered\n" + PEER,
        "RuntimeError: Expected all tensors to be on the same device, but found cuda:0\n" + PEER,
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in hbm\n" + PEER,
        "ValueError: bad shape\nRuntimeError: CUDA error: unspecified launch failure",
        "TypeError: can't convert cuda:0 device type tensor to numpy\n" + PEER,
        "Exception: the shard is empty\n" + PEER,
        "RuntimeError: CUDA error: invalid device ordinal\n" + PEER,
        # The mount is sound.
        "    sock.shutdown(2)\nOSError: [Errno 107] Transport endpoint is not connected",
        "OSError: [Errno 116] Stale file handle: '/home/a/.triton/cache/k.json'",
        "OSError: [Errno 28] No space left on device: '/data/a'",
    ],
}

API = 'Post "https://10.96.0.1:443/apis/argoproj.io/v1alpha1/namespaces/a/workflowtaskresults": '
EXECUTOR = {
    "api-server-unavailable": [
        API + "dial tcp 10.96.0.1:443: connect: connection refused",
        API + "http2: client connection lost",
        "etcdserver: request timed out, possibly due to previous leader failure",
        "the server is currently unable to handle the request (get secrets s3)",
    ],
    "artifact-store-unavailable": [
        "failed to put file: We encountered an internal error. Please try again.",
        "failed to put file: Please reduce your request rate.",
        "upload /tmp/a.tgz: writer close: googleapi: Error 503: Backend Error, backendError",
        "unable to upload file a to Azure: PUT https://a.example/b\nRESPONSE 500: Operation could",
        "failed to get file: oss: service returned error: StatusCode=503, ErrorCode=SlowDown",
        "artifact a failed to load: failed to get file: 502 Bad Gateway",
    ],
    "artifact-store-unreachable": [
        'failed to get file: Get "http://minio:9000/b/": dial tcp 10.0.0.9:9000: i/o timeout',
    ],
    "executor-failed": [
        "failed to put file: Access Denied.",
        "artifact run-503 failed to load: The specified key does not exist.",
        "saving file a to https://a.example/b failed with reason: 501 Not Implemented",
        'failed to get file: Get "http://mino/b/": dial tcp: lookup mino: no such host',
        "etcdserver: request is too large",
        'workflowtaskresults.argoproj.io is forbidden: User "default" cannot create resource',
    ],
}

DRA = "FailedPrepareDynamicResources"
SANDBOX = "FailedCreatePodSandBox"
RUNC_DIED = (SANDBOX, "OCI runtime create failed: getting the final child's pid from pipe: EOF")
EVENTS = {
    "bad-device-claim": [
        (DRA, "error getting opaque device configs: error decoding config parameters: strict"),
        (DRA, 'cannot apply GpuConfig to device "gpu-0-mig" of type "mig"'),
        (DRA, "error validating GPU config: active thread percentage must not be negative"),
    ],
    "device-in-use": [
        (DRA, "requested device gpu-0 is already allocated to different claim 5f0c"),
        (DRA, "error adding Node label: label already exists for a different ComputeDomain"),
    ],
    "claim-not-reserved": [
        (DRA, "pod train (77ab) is not allowed to use ResourceClaim train-gpus-x (5f0c)"),
        (DRA, 'fetch ResourceClaim gpus: resourceclaims.resource.k8s.io "gpus" not found'),
    ],
    "device-not-prepared": [
        (DRA, "error applying config: error setting timeslice config: nvidia-smi: GPU is lost"),
        (DRA, "DRA driver gpu.nvidia.com is not registered"),
    ],
    "memory-limit-too-low": [
        (SANDBOX, "runc create failed: container init was OOM-killed (memory limit too low?)"),
        (SANDBOX, "pod set memory limit 4194304 too low; should be at least 12582912"),
        (SANDBOX, "write /sys/fs/cgroup/memory/p/memory.limit_in_bytes: device or resource busy"),
    ],
    "sandbox-failed": [RUNC_DIED],
    "mount-failed": [("FailedMount", "stat /var/lib/kubelet/plugins/a: stale NFS file handle")],
}
