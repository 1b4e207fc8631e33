"""Takes regang out of a cluster's workings, in the order that strands nothing."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from regang.api import health, names, reservations, resources
from regang.argo import error_status
from regang.argo.recreate import recreate
from regang.argo.restore import restore_status
from regang.groups import kueue
from regang.kube.client import Client, ignore_status
from regang.kube.meta import Key, Object
from regang.kube.nodes import Node
from regang.kube.pods import Pod

# Longer than the API server and the controller need to notice that the webhooks are gone.
_SETTLE = 1.0
# Three of Argo's reconciles, at its default pace.
_ARGO_READS_WITHIN = 30
_BATCH = 500


async def uninstall(client: Client, say: Callable[[str], None]) -> None:
    """Safe to repeat. With no webhook configuration, the controller taints and steers nothing."""
    with ignore_status(404):
        await client.request("DELETE", resources.WEBHOOK_CONFIGURATIONS.path("", names.WEBHOOKS))
    say("removed the webhooks")
    await asyncio.sleep(_SETTLE)
    while marked := await _marked_nodes(client):
        for node in marked:
            if (probing := health.read(node).probing) and probing.uid:
                namespace, _, name = probing.pod.partition("/")
                await delete_probe(client, (namespace, name), probing.uid)
            with ignore_status(404, 409):
                patch = health.patch(node, health.HEALTHY, tainted=False)
                await client.patch(resources.NODES.path("", node.metadata.name), patch)
                say(f"cleared node {node.metadata.name}")
    while waiting := await _waiting_retries(client):
        for pod in waiting:
            # A schedulerName cannot be changed.
            if await recreate(client, pod):
                say(f"handed {'/'.join(pod.key)} back to kube-scheduler")
    await _close_pod_groups(client, say)
    await _end_reservations(client, say)
    await _restore_statuses(client, say)
    await _delete_incidents(client, say)
    say("Argo now behaves as stock; the controller can be deleted")


async def delete_probe(client: Client, key: Key, uid: str, *, at_once: bool = False) -> None:
    """Deletes a probe's pod and the Job that owns it, which has the same name."""
    await client.delete(resources.PODS.path(*key), uid=uid, grace=0 if at_once else None)
    await delete_job(client, key)


async def delete_job(client: Client, key: Key) -> None:
    # By default, the pods of a deleted Job are kept.
    options = {"propagationPolicy": "Background"}
    with ignore_status(404):
        await client.request("DELETE", resources.JOBS.path(*key), options)


async def _end_reservations(client: Client, say: Callable[[str], None]) -> None:
    labelled = {"labelSelector": names.RESERVATION}
    pods = await client.list(resources.PODS.path(), Pod, params=labelled)
    # The controller's namespace is not known here. Whoever imitates a placeholder loses only that.
    for namespace in sorted({pod.metadata.namespace for pod in pods}):
        for each in reservations.read(pods, namespace):
            for pod in (placeholder.pod for placeholder in each.placeholders):
                await client.delete(resources.PODS.path(*pod.key), uid=pod.metadata.uid)
            if (job := pod.owner("Job")) and job.name.startswith("reservation-"):
                with ignore_status(403):
                    await delete_job(client, (namespace, job.name))
            say(f"ended the reservation for {each.holder.namespace}/{each.holder.gang}")


async def _delete_incidents(client: Client, say: Callable[[str], None]) -> None:
    """Deletes the history, which nothing would expire once the controller is gone."""
    with ignore_status(404):
        stored = await client.list(resources.INCIDENTS.path(), Object)
        for namespace, count in Counter(each.metadata.namespace for each in stored).items():
            path = resources.INCIDENTS.path(namespace)
            # The API server deletes them one by one, and ends a request after a minute.
            for _ in range(0, count, _BATCH):
                await client.request("DELETE", path, params={"limit": str(_BATCH)}, within=60)
            say(f"deleted the incidents of namespace {namespace}")


async def _marked_nodes(client: Client) -> list[Node]:
    nodes = await client.list(resources.NODES.path(), Node)
    return [n for n in nodes if names.HEALTH in n.metadata.annotations or health.is_tainted(n)]


async def _waiting_retries(client: Client) -> list[Pod]:
    ours = f"spec.schedulerName={names.SCHEDULER}"
    steered = {
        "labelSelector": f"{names.STEERED},{names.ARGO_COMPLETED}=false",
        "fieldSelector": f"spec.nodeName=,status.phase=Pending,{ours}",
    }
    pods = await client.list(resources.PODS.path(), Pod, params=steered)
    return [pod for pod in pods if not pod.metadata.deletion_timestamp]


async def _close_pod_groups(client: Client, say: Callable[[str], None]) -> None:
    """Lets Kueue take a gang's quota back when its pods end, with no controller to say so."""
    queued = {"labelSelector": f"{names.GANG},{kueue.GROUP}"}
    patch = {"metadata": {"annotations": {kueue.RETRIABLE: "false"}}}
    for group in kueue.groups_of(await client.list(resources.PODS.path(), Pod, params=queued)):
        if not group.closed:
            for pod in group.pods:
                with ignore_status(404):
                    await client.patch(resources.PODS.path(*pod.key), patch)
            say(f"left the Workload {group.pods[0].metadata.namespace}/{group.name} to Kueue")


async def _restore_statuses(client: Client, say: Callable[[str], None]) -> None:
    """Takes our entries out of each pod's status, once Argo has read them."""
    give_up = time.monotonic() + _ARGO_READS_WITHIN
    while pods := await _reshaped_pods(client):
        read = [pod for pod in pods if pod.metadata.labels[names.ARGO_COMPLETED] == "true"]
        for pod in read:
            await restore_status(client, pod)
        if time.monotonic() > give_up:
            for pod in await _reshaped_pods(client):
                say(f"left our entries in {'/'.join(pod.key)}, which Argo has not read yet")
            return
        await asyncio.sleep(_SETTLE)


async def _reshaped_pods(client: Client) -> list[Pod]:
    steps = {"labelSelector": names.ARGO_COMPLETED, "fieldSelector": "status.phase=Failed"}
    return list(
        filter(
            error_status.error_marker, await client.list(resources.PODS.path(), Pod, params=steps)
        )
    )
