"""The exec webhook that keeps Argo's SIGKILL for an earlier pod from hitting its replacement.

Argo sends SIGTERM to a Running pod whose main container has ended, as a held pod's has. One grace
period later it sends SIGKILL to whichever pod has that name. So a SIGKILL for a pod that is younger
than its grace period was meant for another.
"""

from regang.argo import node_names
from regang.kube.meta import epoch
from regang.kube.pods import Pod

COMMANDS = [["/var/run/argo/argoexec", "kill", "9", "1"], ["/bin/sh", "-c", "kill -9 1"]]


def refusal(pod: Pod | None, now: float) -> str | None:
    """Returns why Argo may not kill this pod's containers now, if it may not."""
    if not (pod and node_names.is_step(pod) and pod.metadata.creation_timestamp):
        return None
    if now >= epoch(pod.metadata.creation_timestamp) + pod.spec.termination_grace_period_seconds:
        return None
    return "the pod is younger than its grace period, so this SIGKILL is for an earlier pod"
