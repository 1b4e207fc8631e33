"""Recognises a pod status that the webhook has rewritten, and recovers the original.

Two synthetic entries lead `initContainerStatuses`. The first is waiting, which Argo reads as
Error; its reason is the rule's name. The second is terminated: it holds the kubelet's own message,
and the finish time from which Argo counts its backoff.
"""

import msgspec

from regang.api import names
from regang.argo import held
from regang.kube.pods import Pod, Waiting


def error_marker(pod: Pod) -> Waiting | None:
    """Returns the entry that makes Argo read Error, or None if the status was not rewritten."""
    entries = pod.status.init_container_statuses
    return entries[0].state.waiting if entries and entries[0].name == names.VERDICT_ENTRY else None


def original(pod: Pod) -> Pod:
    """Returns the pod as its kubelet described it."""
    if held.reason(pod):
        # A held pod has always failed, even if it answered a drain by exiting with 0.
        failed = msgspec.structs.replace(pod.status, phase="Failed")
        return msgspec.structs.replace(pod, status=failed)
    if error_marker(pod) is None:
        return pod
    status = pod.status
    kept = (
        e.state.terminated for e in status.init_container_statuses if e.name == names.ORIGINAL_ENTRY
    )
    restored = msgspec.structs.replace(
        status,
        message=next((state.message for state in kept if state), ""),
        init_container_statuses=tuple(
            entry
            for entry in status.init_container_statuses
            if entry.image != names.SYNTHETIC_IMAGE
        ),
        container_statuses=tuple(
            entry for entry in status.container_statuses if entry.image != names.SYNTHETIC_IMAGE
        ),
    )
    return msgspec.structs.replace(pod, status=restored)
