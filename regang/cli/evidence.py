"""Fetches the Events and logs that explain a failure, as far as the caller's rights allow."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from regang.api import resources
from regang.cli.terminal import note
from regang.groups.silent_nodes import is_silent
from regang.kube.errors import ApiError
from regang.kube.log_tail import read_tail
from regang.kube.meta import Object, Owner
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang.verdict import log_containers

if TYPE_CHECKING:
    from regang.kube.client import Client

Logs = dict[str, dict[str, str]]
"""By the pod's uid, then by container."""
Events = dict[str, list[tuple[str, str]]]
"""Reasons and messages, by the uid of the object that they are about."""

_LOG_DEADLINE = 5.0
_LOGS_AT_ONCE = 16


class _Event(Object):
    """A Kubernetes Event."""

    involved_object: Owner = msgspec.field(default_factory=Owner)
    reason: str = ""
    message: str = ""


async def listed_if_allowed[T](
    client: Client, kind: resources.Resource, namespace: str, into: type[T], **params: str
) -> list[T] | None:
    """Lists objects.

    Returns none if the kind is not installed, and None, with a note, if forbidden.
    """
    try:
        return await client.list(kind.path(namespace), into, params=params)
    except ApiError as error:
        if error.status == 404:
            return []
        if error.status != 403:
            raise
        note(f"warning: going without {kind.plural}, which you may not list")
        return None


async def silent_nodes(client: Client, pods: Sequence[Pod]) -> set[str]:
    """Returns the nodes that have stopped answering, if the pods run and the user may see nodes."""
    if not any(pod.spec.node_name and not pod.finished for pod in pods):
        return set()
    try:
        nodes = await client.list(resources.NODES.path(), Node)
    except ApiError as error:
        if error.status != 403:
            raise
        return set()
    return {node.metadata.name for node in nodes if is_silent(node)}


async def events(client: Client, namespace: str, fields: str) -> Events:
    """Returns the reason and message of each Event that `fields` selects, by its object's uid."""
    found = await listed_if_allowed(
        client, resources.EVENTS, namespace, _Event, fieldSelector=fields
    )
    about: Events = defaultdict(list)
    for event in found or ():
        about[event.involved_object.uid].append((event.reason, event.message))
    return dict(about)


async def pod_events(client: Client, namespace: str, pods: Sequence[Pod]) -> Events:
    """Fetches Events if a bound pod is Pending or being deleted, since only they may say why."""
    bound = (pod for pod in pods if pod.spec.node_name)
    if any(pod.status.phase == "Pending" or pod.metadata.deletion_timestamp for pod in bound):
        return await events(client, namespace, "involvedObject.kind=Pod")
    return {}


async def log_tails(client: Client, pods: Sequence[Pod]) -> Logs:
    """Fetches the logs that could change these pods' verdicts, skipping any that cannot be read."""
    tails: Logs = defaultdict(dict)
    wanted = ((pod, container) for pod in pods for container in log_containers(pod))

    async def get_log(pod: Pod, container: str, query: dict[str, str]) -> bytes:
        path, query = resources.PODS.path(*pod.key, "log"), query | {"container": container}
        return await client.request("GET", path, params=query, within=_LOG_DEADLINE)

    async def read() -> None:
        for pod, container in wanted:
            with suppress(ApiError):
                tail = await read_tail(functools.partial(get_log, pod, container))
                if tail is not None:
                    tails[pod.metadata.uid][container] = tail.decode(errors="replace")

    await asyncio.gather(*(read() for _ in range(_LOGS_AT_ONCE)))
    return dict(tails)
