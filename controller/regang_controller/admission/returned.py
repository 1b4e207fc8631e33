"""The retries that were deleted while they waited for our scheduler."""

from cachetools import FIFOCache

from regang.api import names
from regang.kube.meta import Key
from regang.kube.pods import Pod

_REMEMBERED = 10_000


class Returned:
    """Argo recreates each under the same name, and that pod is kube-scheduler's to place."""

    def __init__(self) -> None:
        self._owners: FIFOCache[Key, object] = FIFOCache(_REMEMBERED)

    def __contains__(self, pod: Pod) -> bool:
        return self._owners.get(pod.key) == pod.metadata.owner_references

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None and old and names.STEERED in old.metadata.labels and not old.spec.node_name:
            self._owners[old.key] = old.metadata.owner_references
