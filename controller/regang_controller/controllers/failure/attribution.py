"""Decides which failures count against a node. It runs on every replica, ready for a takeover."""

from regang.api import names
from regang.api.outcome import Outcome
from regang.argo import error_status, held
from regang.groups import causes
from regang.kube import gpus, quantity
from regang.kube.pods import Pod
from regang.kube.requests import requests_of
from regang.verdict import Evidence, Verdict
from regang_controller.context import Context
from regang_controller.controllers.nodehealth.strikes import NodeFailure


class NodeAttribution:
    """Tracks which pods a scheduler placed, and turns their failures into evidence."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._scheduled: set[str] = set()

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Notes how a pod got its node, and the nodes that a retry should avoid."""
        if new is None:
            if old:
                self._scheduled.discard(old.metadata.uid)
            return
        if old is None and _placed_by_a_scheduler(new):
            self._scheduled.add(new.metadata.uid)
        # A pod that defaultRetry replaces never reads Failed.
        is_rerun = held.reason(new) == held.Reason.RERUN
        # A replica that starts later may still be the one to place the retry.
        was_unclear = (
            not old and new.metadata.annotations.get(names.OUTCOME) == Outcome.UNCLEAR_RETRIED
        )
        if (
            is_rerun
            or was_unclear
            or (new.status.phase == "Failed" and self._failed_by_infrastructure(old, new))
        ):
            self._context.failed_nodes.note(new)

    def was_scheduled(self, pod: Pod) -> bool:
        """Returns whether a scheduler chose the pod's node.

        Anyone can make a kubelet reject a pod that is pinned to its node.
        """
        return pod.metadata.uid in self._scheduled

    def node_failure(self, pod: Pod, verdict: Verdict, at: float) -> NodeFailure | None:
        """Returns a scheduled pod's failure as evidence against its node, if it is any."""
        if not verdict.node_at_fault or verdict.evidence == Evidence.NONE:
            return None
        if verdict.resource and self._lost_a_race(pod, verdict.resource):
            return None
        return NodeFailure(
            at=at,
            rule=verdict.rule,
            namespace=pod.metadata.namespace,
            pod=pod.metadata.name,
            resource=self._device_at_fault(pod, verdict),
            spoofable=verdict.evidence == Evidence.TENANT,
        )

    def _device_at_fault(self, pod: Pod, verdict: Verdict) -> str | None:
        """Returns the verdict's device, or the driver's name where DRA hands out the GPUs."""
        node = self._context.nodes.get("", pod.spec.node_name)
        if node is None or not pod.has_claims or gpus.in_quantities(node.status.capacity):
            return verdict.resource
        if verdict.resource in node.status.capacity and not gpus.is_gpu(verdict.resource):
            return verdict.resource
        return gpus.driver_of(pod, self._context.dra)

    def _failed_by_infrastructure(self, old: Pod | None, new: Pod) -> bool:
        # An annotation may be forged, but this moves only the pods of its own workflow.
        if '"infrastructure"' in (stored := new.metadata.annotations.get(names.VERDICT, "")):
            is_new = old is None or names.VERDICT not in old.metadata.annotations
            # A survivor has its gang's verdict, but its own node did nothing wrong.
            return is_new and f'"{causes.SURVIVOR}"' not in stored
        if (old and old.finished) or new.metadata.labels.get(names.ARGO_COMPLETED) == "true":
            return False
        verdict = self._context.classifier.classify_cached(new)
        if verdict and verdict.cause == "infrastructure":
            return True
        return error_status.error_marker(new) is not None and names.GANG not in new.metadata.labels

    def _lost_a_race(self, pod: Pod, device: str) -> bool:
        """Returns whether the pod was rejected only because other pods held the devices.

        A kubelet whose devices are all in use answers as one whose devices are broken.
        """
        node = self._context.nodes.get("", pod.spec.node_name)
        if node is None or "devices unavailable" not in error_status.original(pod).status.message:
            return False
        in_use = sum(
            _asked(other, device)
            for other in self._context.pods.items.values()
            if other.spec.node_name == pod.spec.node_name and not other.finished
        )
        capacity = quantity.amount(device, node.status.capacity.get(device, 0))
        return in_use > 0 and in_use + _asked(pod, device) > capacity


def _placed_by_a_scheduler(pod: Pod) -> bool:
    """Returns whether a pod that we see for the first time is a scheduler's to place.

    A kubelet sets PodScheduled too, but never before the pod's start time.
    """
    if not pod.spec.node_name:
        return True
    scheduled, started = pod.condition("PodScheduled"), pod.status.start_time
    if scheduled is None:
        return False
    return started is None or (scheduled.last_transition_time or started) < started


def _asked(pod: Pod, device: str) -> int:
    return dict(requests_of(pod)).get(device, 0)
