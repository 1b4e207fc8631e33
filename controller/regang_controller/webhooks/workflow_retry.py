"""The webhooks that make `argo retry` and `argo resubmit --memoized` run a gang of steps whole."""

from collections.abc import Set
from typing import Any

import msgspec

from regang.api import names, resources
from regang.argo.compressed_nodes import pack_nodes, unpack_nodes
from regang.argo.recreate import recreate
from regang.argo.workflow import Workflow
from regang.groups import argo_retry
from regang.kube.client import Client
from regang.kube.meta import Meta
from regang.kube.pods import Pod
from regang.kube.retrying import retry_transient
from regang_controller.context import Context
from regang_controller.services.stopping import for_each

Json = dict[str, Any]


@retry_transient(6)
async def retry(context: Context, retried: Json) -> None:
    """Corrects the nodes of a Workflow that is being retried, and deletes the pods that are spent.

    Like Argo's server, it deletes them before the update is stored. Any later, Argo could take an
    old pod for the new one of the same name.
    """
    meta = msgspec.convert(retried["metadata"], Meta)
    if not context.policies.enforces(meta.namespace):
        return
    # What may be deleted follows from the stored Workflow, and not from the caller's word.
    path = resources.WORKFLOWS.path(meta.namespace, meta.name)
    stored = await context.client.get(path, Json)
    workflow = msgspec.convert(stored, Workflow)
    is_current = workflow.metadata.resource_version == meta.resource_version
    if not is_current or not workflow.completed:
        return
    ended, proposed = _nodes(stored), _nodes(retried)
    if not proposed or not proposed.keys() <= ended.keys():
        return
    nodes = argo_retry.after_retry(workflow, ended, proposed)
    if nodes != proposed:
        await _delete_pods(context.client, workflow.metadata, ended.keys() - nodes.keys())
        _store(retried, nodes, compress="compressedNodes" in stored["status"])


@retry_transient(6)
async def resubmit(context: Context, copied: Json) -> None:
    """Corrects the nodes that a new Workflow has copied from an old one. It has no pods yet."""
    workflow = msgspec.convert(copied, Workflow)
    meta = workflow.metadata
    if not context.policies.enforces(meta.namespace):
        return
    source = meta.labels[names.ARGO_RESUBMITTED_FROM]
    original = await context.client.find(resources.WORKFLOWS.path(meta.namespace, source), Json)
    succeeded = {
        meta.name + node["name"].removeprefix(source)
        for node in _nodes(original or {}).values()
        if node.get("phase") == "Succeeded"
    }
    proposed = _nodes(copied)
    nodes = argo_retry.after_resubmit(workflow, proposed, succeeded)
    if nodes != proposed:
        _store(copied, nodes, compress=False)


def _nodes(workflow: Json) -> argo_retry.Nodes:
    """Returns the nodes with all their fields, or none if they are offloaded or unreadable."""
    status = workflow.get("status", {})
    try:
        return status.get("nodes") or unpack_nodes(
            status.get("compressedNodes", ""), argo_retry.Node
        )
    except ValueError:
        return {}


def _store(workflow: Json, nodes: argo_retry.Nodes, *, compress: bool) -> None:
    status = workflow["status"]
    if compress or "compressedNodes" in status:
        status["compressedNodes"] = pack_nodes(nodes)
        status.pop("nodes", None)
    else:
        status["nodes"] = nodes


async def _delete_pods(client: Client, workflow: Meta, node_ids: Set[str]) -> None:
    """Deletes the Workflow's finished pods for these nodes. Argo is ending any that still run."""
    changed = False

    def is_spent(pod: Pod) -> bool:
        owner = pod.owner("Workflow")
        of_node = pod.metadata.annotations.get(names.ARGO_NODE_ID) in node_ids
        return bool(owner and owner.uid == workflow.uid and of_node and pod.finished)

    async def delete(pod: Pod) -> None:
        nonlocal changed
        if not await recreate(client, pod):
            changed = True

    selector = {"labelSelector": f"{names.ARGO_WORKFLOW}={workflow.name}"}
    pods = await client.list(resources.PODS.path(workflow.namespace), Pod, params=selector)
    await for_each(filter(is_spent, pods), delete)
    if changed:
        await _delete_pods(client, workflow, node_ids)
