"""Stops a gang's members and keeps their logs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

import msgspec
from prometheus_client import Counter

from regang.api import resources
from regang.api.gang import Cause
from regang.api.names import STOPPED_AT, STOPPED_FOR
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.pods import Pod

log = logging.getLogger(__name__)

_STOPPED = Counter("regang_gang_members_stopped", "Members stopped because their gang had ended.")
_AT_ONCE = 32


async def for_each[T](pods: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
    """Acts on the pods concurrently, and raises the first error once all have been tried."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def limited(pod: T) -> None:
        async with slots:
            await act(pod)

    for result in await asyncio.gather(*map(limited, pods), return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def delete(client: Client, pod: Pod) -> None:
    if not pod.metadata.deletion_timestamp:
        await client.delete(resources.PODS.path(*pod.key), uid=pod.metadata.uid)


async def stop(client: Client, pod: Pod, cause: Cause | None = None) -> Pod | None:
    """Has the kubelet end the pod, by its deadline. Returns the pod, unless it has gone."""
    note = cause.model_dump_json(exclude_none=True) if cause else ""
    if pod.spec.active_deadline_seconds == 1 and pod.metadata.annotations.get(STOPPED_FOR) == note:
        return pod
    annotations = {STOPPED_FOR: note, STOPPED_AT: str(int(time.time()))}
    path = resources.PODS.path(*pod.key)
    noted = {"metadata": {"uid": pod.metadata.uid, "annotations": annotations}}
    try:
        patched = await client.patch(path, noted | {"spec": {"activeDeadlineSeconds": 1}})
    except ApiError as error:
        if error.transient or error.status == 409:
            raise
        if error.status == 404:
            return None
        # A policy, or a quota on pods with deadlines, may forbid the change.
        if pod.spec.node_name:
            log.warning("deleting %s, whose deadline cannot be set: %s", "/".join(pod.key), error)
            await delete(client, pod)
            return None
        # Argo would answer a deletion with a new pod. This one is failed once the cause is final.
        patched = await client.patch(path, noted)
    if STOPPED_FOR not in pod.metadata.annotations:
        _STOPPED.inc()
    return msgspec.json.decode(patched, type=Pod)
