"""Finds out whether the API server can reach the controller's webhooks, and stores nothing."""

import msgspec

from regang.api import names, resources
from regang.kube.client import Client
from regang.kube.meta import Object

REACHED = "reached"


async def reaches_webhook(client: Client, namespace: str) -> bool:
    lease = {"metadata": {"generateName": "probe-", "labels": {names.PROBE: "true"}}}
    reply = await client.create(resources.LEASES.path(namespace), lease, params={"dryRun": "All"})
    return msgspec.json.decode(reply, type=Object).metadata.annotations.get(names.PROBE) == REACHED
