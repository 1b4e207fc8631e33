"""Reads a program's last lines: did it die of the fault that they mention?"""

import re

# Every repetition is bounded, since the workload writes this text.
_EXCEPTION = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception)(?::|$)|^panic: |^Error: ")
_PROGRAM_BUG = re.compile(
    r"\b(?:Assertion|Attribute|Index|Key|Name|Syntax|Type|Value)Error\b|^E? +assert "
)
_OWN_CUDA_ERROR = re.compile(
    r"CUDA out of memory|CUDA error: out of memory|OutOfMemoryError|device-side assert triggered"
    r"|no kernel image is available"
)
# What a program, its peers and its launcher say once a GPU has gone from under them.
_AFTERMATH = re.compile(
    r"cuda|cublas|cudnn|nccl|nvml|nvidia|gpu|\bhip\b|accelerator|DistBackend|DistNetwork|ChildFailed"
    r"|CalledProcess|Process(?:Raised|Exited)|signal|SIG[A-Z]{3}|connection|broken ?pipe|EOFError"
    r"|time(?:d )?out|worker|engine|RayActor|RayTask",
    re.IGNORECASE,
)
_PEER_LOST = re.compile(
    r"remote process exit|ncclRemoteError|Watchdog caught collective operation timeout"
    r"|Connection (?:closed|reset) by (?:remote )?peer|DistNetworkError|DistStoreError"
    r"|Rendezvous(?:Connection|Timeout)Error|(?i:lost communication with)|failed to recv, got 0 bytes"
    r"|Timed out waiting \d{1,12}ms for (?:recv|send) operation"
)


def died_of(fault: re.Pattern[str], output: str) -> bool:
    """False if the program only quotes the fault, or went on to fail for a reason of its own."""
    if not fault.search(output):
        return False
    for line in reversed(output.splitlines()):
        if fault.search(line):
            return not _PROGRAM_BUG.search(line)
        if _is_own_error(line):
            return False
    return False


def lost_a_peer(output: str) -> bool:
    """A pod may run several ranks: if one has an error of its own, the others only echo it."""
    return bool(_PEER_LOST.search(output)) and not any(map(_is_own_error, output.splitlines()))


def _is_own_error(line: str) -> bool:
    if _OWN_CUDA_ERROR.search(line):
        return True
    return bool(_EXCEPTION.search(line)) and not (
        _AFTERMATH.search(line) or _PEER_LOST.search(line)
    )
