"""Gives a reshaped pod the status that its kubelet reported."""

from regang.api import names, resources
from regang.argo import error_status
from regang.kube.client import Client, ignore_status
from regang.kube.pods import Pod


async def restore_status(client: Client, pod: Pod) -> None:
    """Removes the synthetic entries and puts the message back, unless the pod has changed."""
    lists = {
        "initContainerStatuses": pod.status.init_container_statuses,
        "containerStatuses": pod.status.container_statuses,
    }
    version = pod.metadata.resource_version
    operations: list[dict[str, str]] = [
        {"op": "test", "path": "/metadata/resourceVersion", "value": version},
        {
            "op": "add",
            "path": "/status/message",
            "value": error_status.original(pod).status.message,
        },
    ]
    operations += [
        {"op": "remove", "path": f"/status/{field}/{index}"}
        for field, entries in lists.items()
        for index in reversed(range(len(entries)))
        if entries[index].image == names.SYNTHETIC_IMAGE
    ]
    # A failed `test` is answered with 422.
    with ignore_status(404, 409, 422):
        path = resources.PODS.path(*pod.key, "status")
        await client.patch(path, operations, content_type="application/json-patch+json")
