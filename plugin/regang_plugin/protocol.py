"""Defines the calls that Argo's agent sends, and builds the replies."""

from typing import Any

import msgspec

from regang.api.gang import GangStatus, Phase
from regang.kube.meta import Object, PartialStruct

Reply = dict[str, Any]

_LONGEST_MESSAGE = 2048


class Refusal(Exception):
    """Raised when the step cannot run as it is written. The text names the field and the fix."""


class Template(PartialStruct):
    """A step's template, of which only the plugin bodies are read."""

    plugin: dict[str, msgspec.Raw] | None = None


class Call(PartialStruct):
    """The request that Argo's agent sends for a plugin step."""

    workflow: Object
    template: msgspec.Raw


def reply(phase: Phase, message: str, *, requeue: float = 0) -> Reply:
    """Builds a reply that gives the step's phase.

    Argo has no Scheduling phase, and keeps its last message if it is sent an empty one.
    """
    shown = Phase.PENDING if phase == Phase.SCHEDULING else phase
    node = {"phase": shown.value, "message": message[:_LONGEST_MESSAGE] or phase.value}
    # Argo would keep calling after a failure that came with a requeue.
    return {"node": node} if phase.final else {"node": node, "requeue": f"{requeue * 1000:.0f}ms"}


def final_reply(status: GangStatus, *, in_loop: bool) -> Reply:
    """Builds the reply for a Gang that has ended, with its result and exit code."""
    outputs = {}
    if status.phase == Phase.SUCCEEDED:
        result = status.result or ""
        outputs = {"result": _as_json(result) if in_loop else result, "exitCode": "0"}
    elif status.cause and status.cause.exit_code is not None:
        outputs = {"exitCode": str(status.cause.exit_code)}
    answer = reply(status.phase, status.message)
    if outputs:
        answer["node"]["outputs"] = outputs
    return answer


def _as_json(text: str) -> str:
    """Quotes a result that is not JSON, since Argo would fail a loop that gathers it."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return msgspec.json.encode(text).decode()
    return text
