"""Changes a node's health record, which the controller may be writing at the same moment."""

import asyncio
import random
from collections.abc import Callable, Sequence

from regang.api import health, resources
from regang.cli.terminal import Failure
from regang.kube.client import Client, ignore_status
from regang.kube.nodes import Node

_TRIES = 20


async def existing(client: Client, names: Sequence[str]) -> list[Node]:
    """Fetches all the nodes before any is changed, so that a typo changes nothing."""
    paths = (resources.NODES.path("", name) for name in dict.fromkeys(names))
    return [await client.get(path, Node) for path in paths]


async def rewrite(
    client: Client, node: Node, change: Callable[[health.Record], health.Record], *, tainted: bool
) -> None:
    """Applies `change` to a node's record, and starts again if someone else wrote first."""
    path = resources.NODES.path("", node.metadata.name)
    for attempt in range(_TRIES):
        with ignore_status(409):
            await client.patch(path, health.patch(node, change(health.read(node)), tainted=tainted))
            return
        await asyncio.sleep(random.uniform(0, 0.02 * attempt))
        node = await client.get(path, Node)
    raise Failure(f"node {node.metadata.name} keeps changing: try again")
