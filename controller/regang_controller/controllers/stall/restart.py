"""Predicts whether a stalled gang would run again if it were stopped."""

from msgspec.structs import replace

from regang.api import names, resources
from regang.api.outcome import Outcome
from regang.argo.node_names import StepId
from regang.argo.workflow import Workflow
from regang.kube.meta import Condition, Object
from regang.kube.pods import Pod
from regang_controller.context import Context
from regang_controller.services.opt_out import has_opted_out
from regang_controller.services.retry_predictor import RetryPredictor


async def is_expected(
    context: Context, predictor: RetryPredictor, pod: Pod, stalled: Condition
) -> bool:
    """Returns whether a retry would follow if this condition were stored on the member."""
    client, namespace = context.client, pod.metadata.namespace
    workflow_name = pod.metadata.labels.get(names.ARGO_WORKFLOW, "")
    pod = replace(pod, status=replace(pod.status, conditions=(*pod.status.conditions, stalled)))
    verdict = context.classifier.classify_status(pod)
    if owner := pod.owner("Gang"):
        gang = await client.find(resources.GANGS.path(namespace, owner.name), Object)
        step = StepId.parse(gang.metadata.annotations.get(names.STEP_ID, "")) if gang else None
        if step is None:
            return False
        # The member stands in for the plugin's step, which has no pod.
        labels = {names.ARGO_WORKFLOW: workflow_name}
        annotations = {names.ARGO_NODE_NAME: step.node_name}
        pod = replace(pod, metadata=replace(pod.metadata, labels=labels, annotations=annotations))
    outcome = await predictor.of(pod, None, context.clock(), verdict, started=True)
    if outcome != Outcome.RERUN:
        return outcome == Outcome.RESHAPED
    workflow = await client.find(resources.WORKFLOWS.path(namespace, workflow_name), Workflow)
    return workflow is not None and not await has_opted_out(client, workflow)
