"""Dates a pod's failure, and tells whether it is recent enough to count against its node."""

from typing import NamedTuple

from regang.kube.pods import Pod
from regang.verdict import failed_at

# A new leader looks again at failures this recent, in case the last one died before it could.
_REVISIT = 600


class FailureTime(NamedTuple):
    """When a pod failed."""

    at: float
    is_recent: bool


def has_just_failed(old: Pod | None, new: Pod) -> bool:
    """Returns whether this change is the first that shows the pod as Failed."""
    return new.status.phase == "Failed" and not (old and old.finished)


def failure_time(old: Pod | None, new: Pod, now: float) -> FailureTime:
    """Dates a failure by our own clock if we saw it happen, and otherwise by its kubelet's."""
    at = now if old else min(failed_at(new) or now, now)
    return FailureTime(at, is_recent=now - at < _REVISIT)
