"""Remembers the nodes on which each workflow's pods have failed, for its later pods to avoid."""

from cachetools import FIFOCache

from regang.api import names
from regang.kube.pods import Pod

_WORKFLOWS = 20_000
_NODES_EACH = 64


def _workflow_key(pod: Pod) -> tuple[str, str]:
    """Identifies a workflow by name, since a Gang's members have no Workflow among their owners."""
    labels = pod.metadata.labels
    return pod.metadata.namespace, labels.get(names.ARGO_WORKFLOW) or labels.get(names.GANG, "")


class FailedNodeCache:
    """Keeps the latest nodes that have failed each of the most recent workflows."""

    def __init__(self) -> None:
        self._failed_on: FIFOCache[tuple[str, str], tuple[str, ...]] = FIFOCache(_WORKFLOWS)

    def note(self, failed: Pod) -> None:
        step_key, node = _workflow_key(failed), failed.spec.node_name
        if step_key[1] and node:
            earlier = (name for name in self._failed_on.pop(step_key, ()) if name != node)
            self._failed_on[step_key] = (*earlier, node)[-_NODES_EACH:]

    def nodes_for(self, pod: Pod) -> tuple[str, ...]:
        """Returns the nodes that have failed the pod's workflow, the most recent last."""
        return self._failed_on.get(_workflow_key(pod), ())
