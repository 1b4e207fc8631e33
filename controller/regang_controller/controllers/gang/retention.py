"""Keeps a finished member as long as Argo's `podGC` would keep a pod of its own."""

from collections.abc import Mapping

from regang.api import names
from regang.api.durations import argo_seconds
from regang.argo.workflow import Workflow
from regang.kube.pods import Pod

_ARGOS_DELAY = 5.0


def annotations(workflow: Workflow | None, labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the annotation that records the workflow's `podGC` on a member with these labels."""
    rule = workflow.running_spec.pod_gc if workflow else None
    if not rule or not rule.strategy:
        return {}
    if rule.label_selector and not rule.label_selector.matches(labels):
        return {}
    return {names.POD_GC: f"{rule.strategy}/{rule.delete_delay_duration}"}


def waits_for_workflow(pod: Pod) -> bool:
    """Returns whether the member's deletion depends on how its workflow ends."""
    return pod.metadata.annotations.get(names.POD_GC, "").startswith("OnWorkflow")


def delay(pod: Pod, succeeded: bool, workflow: Workflow | None) -> float | None:
    """Returns how long the member outlasts its gang or workflow, or None while it must stay."""
    strategy, _, duration = pod.metadata.annotations.get(names.POD_GC, "").partition("/")
    due = {
        "OnPodCompletion": True,
        "OnPodSuccess": succeeded,
        "OnWorkflowCompletion": workflow and workflow.completed,
        "OnWorkflowSuccess": workflow and workflow.status.phase == "Succeeded",
    }
    if not due.get(strategy):
        return None
    given = argo_seconds(duration)
    return _ARGOS_DELAY if given is None else given
