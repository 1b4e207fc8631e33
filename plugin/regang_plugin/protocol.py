"""Defines the calls that Argo's agent sends, and builds the replies."""

from typing import Any

import msgspec

from regang.api.gang import Phase
from regang.groups import step_result
from regang.kube.meta import Object, PartialStruct

Reply = dict[str, Any]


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
    """Builds a reply that gives the step's phase."""
    node = step_result.of_phase(phase, message)
    # Argo would keep calling after a failure that came with a requeue.
    return {"node": node} if phase.final else {"node": node, "requeue": f"{requeue * 1000:.0f}ms"}
