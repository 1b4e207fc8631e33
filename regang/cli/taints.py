"""Names the taints that the scheduler keeps out of its messages, using the caller's own rights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from regang.api import resources
from regang.cli import evidence
from regang.kube.nodes import Node
from regang.kube.pods import Pod

if TYPE_CHECKING:
    from regang.kube.client import Client

_NAMED = 10


async def name_in_messages(client: Client, pods: Sequence[Pod]) -> None:
    """Adds the keys to the message of each pod that taints keep waiting."""
    blocked = [
        (pod, scheduled)
        for pod in pods
        if (scheduled := pod.condition("PodScheduled")) and "a taint that" in scheduled.message
    ]
    nodes = await evidence.listed_if_allowed(client, resources.NODES, "", Node) if blocked else ()
    taints = {(t.key, t.value, t.effect) for node in nodes or () for t in node.spec.taints}
    for pod, scheduled in blocked:
        keys = {
            key
            for key, value, effect in taints
            if effect != "PreferNoSchedule"
            and not any(each.tolerates(key, value, effect) for each in pod.spec.tolerations)
        }
        if keys:
            more = f" and {len(keys) - _NAMED} more" if len(keys) > _NAMED else ""
            scheduled.message += f". Not tolerated: {', '.join(sorted(keys)[:_NAMED])}{more}"
