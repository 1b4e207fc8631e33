"""Remembers the pods that Argo is about to create again under the same name."""

from cachetools import FIFOCache

from regang.api import names
from regang.argo import held
from regang.kube.meta import Key
from regang.kube.pods import Pod

_REMEMBERED = 10_000


class RecreatedPods:
    """Tells the creation webhook what became of a new pod's namesake."""

    def __init__(self) -> None:
        self._owners: FIFOCache[Key, object] = FIFOCache(_REMEMBERED)
        self._reruns: FIFOCache[Key, object] = FIFOCache(_REMEMBERED)

    def __contains__(self, pod: Pod) -> bool:
        """Returns whether the last pod of this name was handed back to kube-scheduler."""
        return self._owners.get(pod.key) == pod.metadata.owner_references

    def is_rerun(self, pod: Pod) -> bool:
        """Returns whether defaultRetry has deleted an earlier pod of this name."""
        return self._reruns.get(pod.key) == pod.metadata.owner_references

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None and old and names.STEERED in old.metadata.labels and not old.spec.node_name:
            self._owners[old.key] = old.metadata.owner_references
        elif new and held.reason(new) == held.Reason.RERUN:
            self._reruns[new.key] = new.metadata.owner_references
