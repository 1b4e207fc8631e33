"""The creation webhook for Workflows: gives defaultRetry's strategy to those that have none."""

import logging
from typing import Any

import msgspec

from regang.kube import resources
from regang.kube.client import tolerating
from regang.kube.meta import Object
from regang.kube.retrying import insisting
from regang_controller.argo import default_retry, hazards
from regang_controller.argo.definitions import Reference, Workflow
from regang_controller.cluster import Cluster

log = logging.getLogger(__name__)


class _ConfigMap(Object):
    data: dict[str, str] = {}


@insisting(6)
async def add_default_retry(cluster: Cluster, raw: dict[str, Any]) -> None:
    workflow = msgspec.convert(raw, Workflow)
    namespace = workflow.metadata.namespace
    policy = cluster.policies.current.default_retry
    if not (
        policy and cluster.policies.enforces(namespace) and default_retry.leaves_room(workflow)
    ):
        return
    # A workflow that is restored or resubmitted with its nodes has their names fixed already.
    if workflow.status.nodes:
        return
    argo = await _argo_settings(cluster)
    if argo.defaults.retry_strategy:
        return

    async def find(reference: Reference) -> Workflow | None:
        path = resources.WORKFLOW_TEMPLATES.path(namespace, reference.name)
        if reference.cluster_scope:
            path = resources.CLUSTER_WORKFLOW_TEMPLATES.path("", reference.name)
        return await cluster.client.find(path, Workflow)

    specs = [workflow.spec]
    if reference := workflow.spec.workflow_template_ref:
        template = None if argo.references_only else await find(reference)
        if template is None or not default_retry.leaves_room(template):
            return
        specs.append(template.spec)
    specs.append(argo.defaults)
    if any(spec.template_defaults and spec.template_defaults.retry_strategy for spec in specs):
        return
    holders = {
        hazards.Safe.EVERYWHERE: [raw["spec"]],
        hazards.Safe.ON_PODS: default_retry.pod_templates(raw["spec"]),
        hazards.Safe.NOWHERE: [],
    }
    for holder in holders[await hazards.assess(specs, find)]:
        holder["retryStrategy"] = default_retry.strategy(policy)


async def _argo_settings(cluster: Cluster) -> default_retry.ArgoSettings:
    namespace, _, name = cluster.settings.argo_configmap.rpartition("/")
    with tolerating(403, 404):
        stored = await cluster.client.get(resources.CONFIG_MAPS.path(namespace, name), _ConfigMap)
        return default_retry.read_settings(stored.data)
    log.warning(
        "cannot read the ConfigMap %s, so workflowTemplateRef gets no defaultRetry: "
        "set --argo-configmap",
        cluster.settings.argo_configmap,
    )
    return default_retry.CAUTIOUS
