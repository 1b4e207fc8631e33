"""Finds out whether a workflow's author has switched defaultRetry off."""

from regang.api import names, resources
from regang.argo.workflow import Workflow
from regang.kube.client import Client
from regang.kube.meta import Object


async def has_opted_out(client: Client, workflow: Workflow) -> bool:
    """Looks for the label on the Workflow, and on the WorkflowTemplate that it runs."""
    if _says_no(workflow):
        return True
    if (reference := workflow.spec.workflow_template_ref) is None:
        return False
    path = resources.WORKFLOW_TEMPLATES.path(workflow.metadata.namespace, reference.name)
    if reference.cluster_scope:
        path = resources.CLUSTER_WORKFLOW_TEMPLATES.path("", reference.name)
    template = await client.find(path, Object)
    return template is not None and _says_no(template)


def _says_no(labelled: Object) -> bool:
    return labelled.metadata.labels.get(names.DEFAULT_RETRY) == "false"
