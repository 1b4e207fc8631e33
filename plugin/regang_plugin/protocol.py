"""What Argo's agent sends, and what it understands."""

from typing import Any

import msgspec

from regang.api.gang import GangStatus, Phase
from regang.kube.meta import Object, PartialStruct

Reply = dict[str, Any]

_LONGEST_MESSAGE = 2048


class Refusal(Exception):
    """The step cannot run as it is written. The text names the field and the mend."""


class Template(PartialStruct):
    plugin: dict[str, msgspec.Raw] | None = None


class Call(PartialStruct):
    workflow: Object
    template: msgspec.Raw


def reply(phase: Phase, message: str, *, requeue: float = 0) -> Reply:
    """Argo has no Scheduling phase, and keeps its last message if it is sent an empty one."""
    shown = Phase.PENDING if phase == Phase.SCHEDULING else phase
    node = {"phase": shown.value, "message": message[:_LONGEST_MESSAGE] or phase.value}
    # Argo would keep calling after a failure that came with a requeue.
    return {"node": node} if phase.final else {"node": node, "requeue": f"{requeue * 1000:.0f}ms"}


def final_reply(status: GangStatus, *, in_loop: bool) -> Reply:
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
    """Argo gathers a loop's results as JSON, and ends the workflow as Error if one is not."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return msgspec.json.encode(text).decode()
    return text
