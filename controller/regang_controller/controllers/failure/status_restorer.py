"""Takes our synthetic entries out of a pod's status once Argo has finished with the pod.

A kubelet restores its own status, but a pod on no node or on a fenced one has no kubelet. The extra
entries crash some tools, and a kubelet that has restarted refuses to update such a status.
"""

from regang.api import names
from regang.argo import error_status
from regang.argo.restore import restore_status
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.runtime.workqueue import WorkQueue

# The verdict is recorded from those entries, so one that is still missing gets this long.
_RECORDED_WITHIN = 30


class StatusRestorer:
    """Restores the status of each reshaped pod that Argo has labelled completed."""

    def __init__(self, leader: LeaderContext) -> None:
        self._leader = leader
        self._queue: WorkQueue[Key] = WorkQueue("restoring", self._reconcile)

    async def run(self) -> None:
        with self._leader.context.pods.subscribe(self._on_pod):
            await self._queue.run(workers=2)

    def _on_pod(self, _old: Pod | None, new: Pod | None) -> None:
        if new and _is_due(new):
            is_recorded = names.VERDICT in new.metadata.annotations
            self._queue.add_after(new.key, 0 if is_recorded else _RECORDED_WITHIN)

    async def _reconcile(self, key: Key) -> None:
        if (pod := self._leader.context.pods.get(*key)) and _is_due(pod):
            await restore_status(self._leader.client, pod)


def _is_due(pod: Pod) -> bool:
    return (
        bool(error_status.error_marker(pod))
        and pod.metadata.labels.get(names.ARGO_COMPLETED) == "true"
    )
