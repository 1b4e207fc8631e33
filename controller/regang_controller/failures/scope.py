"""The pods that regang looks after."""

from regang.api import attempts, names
from regang.kube.pods import Pod
from regang_controller.cluster import Cluster


def is_watched(cluster: Cluster, pod: Pod) -> bool:
    """A workflow's steps in a covered namespace, and every pod that named our scheduler."""
    if pod.spec.scheduler_name in cluster.settings.scheduler_names:
        return pod.metadata.labels.get(names.ARGO_COMPONENT) != "agent"
    return attempts.is_step(pod) and cluster.policies.covers(pod.metadata.namespace)


def argo_is_waiting(pod: Pod) -> bool:
    return attempts.is_step(pod) and pod.metadata.labels.get(names.ARGO_COMPLETED) == "false"
