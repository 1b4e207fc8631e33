"""The pods that regang looks after."""

from regang.api import names
from regang.argo import node_names
from regang.kube.pods import Pod
from regang_controller.context import Context


def is_watched(context: Context, pod: Pod) -> bool:
    """A workflow's steps in a covered namespace, and every pod that named our scheduler."""
    if pod.spec.scheduler_name in context.settings.scheduler_names:
        return pod.metadata.labels.get(names.ARGO_COMPONENT) != "agent"
    return node_names.is_step(pod) and context.policies.covers(pod.metadata.namespace)


def argo_is_waiting(pod: Pod) -> bool:
    return node_names.is_step(pod) and pod.metadata.labels.get(names.ARGO_COMPLETED) == "false"
