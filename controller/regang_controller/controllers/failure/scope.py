"""Tells which pods regang looks after."""

from regang.api import names
from regang.argo import node_names
from regang.kube.pods import Pod
from regang_controller.context import Context


def is_watched(context: Context, pod: Pod) -> bool:
    """Returns whether the pod is a step in a covered namespace, or names our scheduler."""
    if pod.spec.scheduler_name in context.settings.scheduler_names:
        return pod.metadata.labels.get(names.ARGO_COMPONENT) != "agent"
    return node_names.is_step(pod) and context.policies.covers(pod.metadata.namespace)


def argo_is_waiting(pod: Pod) -> bool:
    """Returns whether the pod is a step whose end Argo has yet to record."""
    return node_names.is_step(pod) and pod.metadata.labels.get(names.ARGO_COMPLETED) == "false"
