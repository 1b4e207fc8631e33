"""Gives a pod's verdict in the form that the commands show."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from regang.api import names
from regang.kube.pods import Pod
from regang.verdict import classify


class View(msgspec.Struct, rename="camel"):
    """The base of all that a command shows. Its fields are also those of `-o json`."""


class Shown(View, omit_defaults=True):
    """A verdict, as the commands show it."""

    cause: Literal["infrastructure", "user"]
    rule: str
    node_at_fault: bool | None
    """None if only Argo's message is left to tell of the verdict."""
    summary: str
    unclear: bool = False


def blame(cause: str, unclear: bool) -> str:
    """Returns the word for a cause in a table. In data, an unclear failure is the user's."""
    return "unclear" if unclear else cause


class Unreadable(ValueError):
    """Raised for a pod that no API server would have stored."""

    def __init__(self, pod: Pod, cause: Exception) -> None:
        super().__init__(f"pod {pod.metadata.name or '(no name)'}: {cause}")


def judged(
    pod: Pod,
    now: float,
    logs: Mapping[str, str] | None = None,
    events: Sequence[tuple[str, str]] = (),
) -> Shown | None:
    """Classifies a pod by the built-in rules. Returns None if nothing is wrong with it."""
    try:
        verdict = classify(pod, now=now, logs=logs, events=events)
    except (ValueError, OverflowError) as error:
        raise Unreadable(pod, error) from error
    if verdict is None:
        return None
    return Shown(
        verdict.cause, verdict.rule, verdict.node_at_fault, verdict.summary, verdict.unclear
    )


def recorded(pod: Pod) -> Shown | None:
    """Returns the verdict that the controller stored, which also drew on the policy and the log."""
    stored = pod.metadata.annotations.get(names.VERDICT)
    if stored is None or pod.status.phase != "Failed":
        return None
    try:
        return msgspec.json.decode(stored, type=Shown)
    except msgspec.DecodeError:
        return None
