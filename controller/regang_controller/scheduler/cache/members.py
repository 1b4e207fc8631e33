"""Tells one run of a group from the next, for the scheduler and the PodGroup controller."""

from collections.abc import Iterable

from regang.kube.pods import Pod


def controller_of(pod: Pod) -> str:
    """Returns the uid of the pod's controller, or "" if it has none."""
    return next((ref.uid for ref in pod.metadata.owner_references if ref.controller), "")


class CurrentRun:
    """Tells whether a group's live pods carry on the run of an ended pod, or begin a new run.

    A group's name may be used for run after run. But a Job with more completions than parallelism
    also makes pods after others have ended, and those belong to the same run.
    """

    def __init__(self, live: Iterable[Pod]) -> None:
        self._controllers = set(map(controller_of, live)) - {""}

    def continues(self, controller: str) -> bool:
        """Whether an ended pod with that controller belongs to this run."""
        return controller in self._controllers
