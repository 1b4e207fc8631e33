"""Reads a program's last lines: did it die of the fault that they mention?"""

import functools
import re
from typing import Any

import re2

# Every repetition is bounded, since the workload writes this text.
_EXCEPTION = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception)(?::|$)|^panic: |^Error: ")
# Argo's emissary wraps the program, and ends every failed one's log with such lines.
_EMISSARY = re.compile(r'^Error: exit status -?\d{1,3}$|argo(?:=|":)true')
_ONLY_MENTIONS = re.compile(
    r"\b(?:Assertion|Attribute|Index|Key|Name|Syntax|Type|Value)Error\b|^E? +assert "
    r"|\b(?:[Nn]o|0|if|whether) (?:an? |the )?(?:uncorrectable|GPU (?:is|has))"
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
_PEER_LOST = (
    r"remote process exit|ncclRemoteError|Watchdog caught collective operation timeout"
    r"|Connection (?:closed|reset) by (?:remote )?peer|DistNetworkError|DistStoreError"
    r"|Rendezvous(?:Connection|Timeout)Error|(?i:lost communication with)"
    r"|failed to recv, got 0 bytes|Timed out waiting \d{1,12}ms for (?:recv|send) operation"
)


def holds(text: str, pattern: str) -> bool:
    """RE2 takes linear time, whoever wrote the pattern or the text."""
    return bool(text) and _compiled(pattern).search(text.encode(errors="replace")) is not None


def died_of(fault: str, output: str) -> bool:
    """False if the program only mentions the fault, or went on to fail for a reason of its own."""
    if not holds(output, fault):
        return False
    for line in reversed(output.splitlines()):
        if holds(line, fault):
            return not _ONLY_MENTIONS.search(line)
        if _is_own_error(line):
            return False
    return False


def lost_a_peer(output: str) -> bool:
    """A pod may run several ranks: if one has an error of its own, the others only echo it."""
    return holds(output, _PEER_LOST) and not any(map(_is_own_error, output.splitlines()))


def _is_own_error(line: str) -> bool:
    if _EMISSARY.search(line):
        return False
    if _OWN_CUDA_ERROR.search(line):
        return True
    return bool(_EXCEPTION.search(line)) and not (
        _AFTERMATH.search(line) or holds(line, _PEER_LOST)
    )


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode())
