"""The count of defaultRetry's reruns, kept as JSON in one annotation on the Workflow."""

import msgspec

from regang.api import names
from regang.kube.meta import Meta


class Step(msgspec.Struct, array_like=True):
    """How often one step has been run again."""

    count: int = 0
    last: str = ""
    """The start of the uid of the last pod that was counted, so that none is counted twice."""


class Reruns(msgspec.Struct):
    """The reruns of one run of a workflow."""

    run: str
    """When the run began. `argo retry` starts another, with a fresh count."""
    steps: dict[str, Step] = {}
    """By the number that ends Argo's node id."""

    @classmethod
    def of(cls, workflow: Meta, run: str) -> Reruns:
        try:
            stored = msgspec.json.decode(workflow.annotations.get(names.RERUNS, ""), type=cls)
        except msgspec.DecodeError:
            return cls(run)
        return stored if stored.run == run else cls(run)

    def includes(self, pod: Meta) -> bool:
        """Returns whether this very pod has been counted."""
        return self._step(pod).last == _short_uid(pod)

    def count(self, pod: Meta) -> int:
        """Returns how often the pod's step has been run again."""
        return self._step(pod).count

    def add(self, pod: Meta) -> None:
        self.steps[_step_key(pod)] = Step(self.count(pod) + 1, _short_uid(pod))

    def annotations(self) -> dict[str, str]:
        return {names.RERUNS: msgspec.json.encode(self).decode()}

    def _step(self, pod: Meta) -> Step:
        return self.steps.get(_step_key(pod), Step())


def _step_key(pod: Meta) -> str:
    # All of an object's annotations share 256 KiB, so the workflow's name is left off.
    return pod.annotations.get(names.ARGO_NODE_ID, pod.name).rpartition("-")[2]


def _short_uid(pod: Meta) -> str:
    return pod.uid[:8]
