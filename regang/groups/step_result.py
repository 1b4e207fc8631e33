"""Builds the result that Argo records for a plugin step. Pure."""

from typing import Any

import msgspec

from regang.api.gang import GangStatus, Phase

_LONGEST_MESSAGE = 2048


def of_phase(phase: Phase, message: str) -> dict[str, Any]:
    """Argo has no Scheduling phase, and keeps its last message if it is sent an empty one."""
    shown = Phase.PENDING if phase == Phase.SCHEDULING else phase
    return {"phase": shown.value, "message": message[:_LONGEST_MESSAGE] or phase.value}


def of_end(status: GangStatus, *, in_loop: bool = False) -> dict[str, Any]:
    """Returns the result for a Gang that has ended, with its output and exit code."""
    node = of_phase(status.phase, status.message)
    if status.phase == Phase.SUCCEEDED:
        result = status.result or ""
        node["outputs"] = {"result": _as_json(result) if in_loop else result, "exitCode": "0"}
    elif status.cause and status.cause.exit_code is not None:
        node["outputs"] = {"exitCode": str(status.cause.exit_code)}
    return node


def _as_json(text: str) -> str:
    """Quotes a result that is not JSON, since Argo would fail a loop that gathers it."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return msgspec.json.encode(text).decode()
    return text
