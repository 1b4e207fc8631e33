"""RE2 patterns that tell a program's own errors from the effects of a fault under it."""

EXCEPTION = r"\b[A-Z]\w*(?:Error|Exception)(?::|\r?$)|\bException: |^panic: |^Error: "

# Argo's emissary wraps the program, and ends every failed one's log with such lines.
EMISSARY = r'^Error: exit status -?\d+\r?$|argo(?:=|":)true'

# Python prints these before an exception that wraps the last one, arises in the clean-up, or only
# says that a device is missing.
SECONDARY_FOLLOWS = (
    r"The above exception was the direct cause|During handling of the above exception"
    r"|Exception ignored (?:in|on|while)|assert .*\.(?:is_available|device_count)\("
)

TPU_HALTED_BY_PROGRAM = r"observed errors are: \[(?i:user)\]"

# These are the program's doing, although they name a device, a worker or a collective.
OWN = (
    r"(?:CUDA|HIP|NPU)(?: error:)? out of memory|OutOfMemoryError|Error: RESOURCE_EXHAUSTED"
    r"|Cuda failure (?:2 )?'out of memory'|killed due to the node running low on memory"
    r"|device-side assert triggered|no kernel image is available|error: invalid device ordinal"
    r"|Expected all tensors to be on the same device|Error: INVALID_ARGUMENT"
    r"|ncclInvalid(?:Usage|Argument)|Duplicate GPU detected|mismatch between collectives"
    r"|DataLoader worker \(pid.*(?:Bus error|Killed)|Error while creating shared memory segment"
    f"|{TPU_HALTED_BY_PROGRAM}"
)

# These exceptions are bugs whatever their message names, as in "KeyError: 'cuda'".
BUG = r"^(?:Attribute|FileNotFound|Index|Key|ModuleNotFound|Name|Syntax|Type|UnboundLocal)Error:"

# This is the program's doing if it comes first. A broken device causes it too.
BAD_MEMORY_ACCESS = (
    r"illegal (?:memory access|instruction) was encountered|CUDA_ERROR_ILLEGAL_ADDRESS"
    r"|CUDA error: misaligned address"
)

# NCCL, Gloo, MPI, ibverbs, libfabric, JAX, Ray and the accelerators' collectives say this when
# another process has gone or does not answer.
PEER_LOST = (
    r"remote process exit|ncclRemoteError|Watchdog caught collective operation timeout"
    r"|Connection (?:closed|reset) by (?:remote )?peer|DistNetworkError|DistStoreError"
    r"|Rendezvous(?:Connection|Timeout)Error|(?i:lost communication with)"
    r"|(?i:failed to recv, got 0 bytes)|Timed out waiting \d+ms for (?:recv|send) operation"
    r"|(?i:observed|received) (?:a |flight recorder )?dump signal|failed to pass monitoredBarrier"
    r"|Got completion (?:from peer|with error)|(?i:transport retry count(?:er)? exceeded)"
    r"|Unresponsive (?:receiver|remote)|Unreachable remote|Connection was reset by remote peer"
    r"|JAX distributed service detected fatal errors|stopped sending heartbeats"
    r"|[Tt]ask \S+ heartbeat timeout|DEADLINE_EXCEEDED: Barrier timed out"
    r"|SLICE_FAILURE_(?:CHIP_DRIVER_ERROR|WORKER_UNAVAILABLE|FLAPPING_TASK_ERROR)"
    r"|because its node has died|node it was running on is dead|NodeDiedError"
    r"|Owner's node has crashed|NRT_EXEC_HW_ERR_COLLECTIVES|(?i:suspected hang in collectives)"
    r"|SUSPECT (?:MEM|REMOTE) ERROR|error code is 50705[57]\b"
)

_DEVICES = (
    r"cuda|cublas|cudnn|[nrh]ccl|nvml|nvidia|gpu|\bhip|\bhsa|rocm|accelerator|\b[tnh]pu|\bacl"
    r"|neuron|\bnrt|synapse|synStatus|habana|initialize backend|device (?:count|type)"
)
_LAUNCHERS = (
    r"DistBackend|DistNetwork|ChildFailed|CalledProcess|Process(?:Raised|Exited)|worker|engine"
    r"|RayActor|RayTask|RaySystem|Actor(?:Died|Unavailable)|OwnerDied|TrainingFailed|TuneError"
    r"|ControllerError|(?:Xla|Jax)RuntimeError|DeadlockDetected|CancelledError|ERR\d{5}"
    r"|Error: (?:INTERNAL|UNAVAILABLE|UNKNOWN|ABORTED|DEADLINE_EXCEEDED|FAILED_PRECONDITION):"
    r"|Inner error is reported as above|Bad StatusOr access|Failed to execute the model|MODULE:PT_"
    r"|(?:training|executor|trial|process) failed|exit(?:ed with)? (?:code|status)"
)
_ENDINGS = r"signal|\bSIG[A-Z]{3}|connect(?:ion|ed)|broken ?pipe|EOFError|time(?:d )?out"
# A program, its peers and its launcher say this once a device has gone from under them.
AFTERMATH = f"(?i:{_DEVICES}|{_LAUNCHERS}|{_ENDINGS})|{PEER_LOST}"

# The output ends in the failure of a device, a peer or a launcher's child.
CRASH = (
    r"(?:ChildFailed|ActorDied|RayActor|TrainingFailed|EngineDead|DistBackend)Error"
    r"|(?:CUDA|NCCL|HIP) error|Process(?:Raised|Exited)Exception|Child process.*terminated"
    f"|{PEER_LOST}"
)

# A test, a health check or a counter names the fault without reporting it.
ONLY_MENTIONS = (
    r"\b(?:Assertion|Attribute|Index|Key|Name|Syntax|Type)Error\b|\bValueError: (?:[^A-Z]|.[^A-Z])"
    r"|^E? +assert |\b(?:[Nn]o|0|if|whether) (?:an? |the )?(?:(?i:uncorrectable)|GPU (?:is|has))"
    r"|(?i:errors?|count|uncorrectable|detected)\s*[:=]\s*(?:0|N/A|[Ff]alse)\s*$"
)

PROGRESS = r"(?i:\b(?:loss|step|epoch|iter|iteration)['\"]?[ =:]+\d)|\d ?(?:it/s|s/it)\b"
