"""Reads and writes the condition that marks a pod whose end is being held back.

The status webhook can keep an ended pod in its earlier phase, so that Argo does not see the end
yet. A kubelet keeps conditions that are not its own, so the mark outlasts its repeated writes.
"""

from enum import StrEnum
from typing import Any

from regang.api import names
from regang.kube.meta import epoch, timestamp
from regang.kube.pods import Pod


class Reason(StrEnum):
    """What a held pod waits for."""

    GANG = "WaitingForGang"
    """The leader has yet to decide whose fault the end of the pod's gang was."""
    ROOM = "WaitingForReservation"
    """The leader has yet to reserve the room of the pod's Gang, if that may be retried."""
    RERUN = "WaitingForRerun"
    """The leader will delete the pod, so that Argo creates it again."""


def reason(pod: Pod) -> str | None:
    """Returns what the pod waits for, or None if its end is not being held."""
    found = None if pod.finished else pod.condition(names.HELD)
    return found.reason if found and found.status == "True" else None


def since(pod: Pod) -> float | None:
    """Returns when the hold began."""
    found = pod.condition(names.HELD)
    return epoch(found.last_transition_time) if found and found.last_transition_time else None


def released_as(pod: Pod) -> str | None:
    """Returns the reason with which the leader let the pod end, if it has."""
    found = pod.condition(names.HELD)
    return found.reason if found and found.status == "False" else None


def has_ended(pod: Pod) -> bool:
    """Returns whether the pod's containers have ended, whether or not its phase says so."""
    return pod.finished or reason(pod) is not None


def condition(why: Reason, message: str, now: float) -> dict[str, str]:
    """Builds the condition that begins a hold."""
    return _condition("True", why, message, now)


def release(pod: Pod, why: str, now: float) -> dict[str, Any]:
    """Builds the strategic patch that gives a held pod the phase that its kubelet reported.

    The API server refuses it with 409 if the pod has changed, so no release is applied twice.
    """
    ends = [each.state.terminated for each in pod.status.container_statuses]
    succeeded = ends and not pod.status.reason and all(end and not end.exit_code for end in ends)
    return {
        "metadata": {"uid": pod.metadata.uid, "resourceVersion": pod.metadata.resource_version},
        "status": {
            "phase": "Succeeded" if succeeded else "Failed",
            "conditions": [_condition("False", why, "", now)],
        },
    }


def _condition(status: str, why: str, message: str, now: float) -> dict[str, str]:
    return {
        "type": names.HELD,
        "status": status,
        "reason": why,
        "message": message,
        "lastTransitionTime": timestamp(now),
    }
