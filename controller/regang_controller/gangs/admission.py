"""The webhooks' part in a gang of ordinary Argo steps."""

import asyncio
import contextlib
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from regang.api import attempts, names
from regang.api.gang import Cause
from regang.kube.meta import Key, Object
from regang.kube.pods import Pod
from regang.verdict import Verdict, never_started
from regang_controller.cluster import Cluster
from regang_controller.gangs import causes, wiring

_LOOP_INDEX = re.compile(r"\(([0-9]{1,9}):[^()]*\)(?:\([0-9]+\))?$")
_ATTEMPT = re.compile(r"\(([0-9]{1,9})\)")
_OWN_ATTEMPT = re.compile(r"\(([0-9]{1,9})\)$")
_PATIENCE = 3.0
_POLL = 0.1
_KILLED = (137, 143)


def step_gang(pod: Object) -> Key | None:
    """The namespace and the Service of a step's gang: one for each run, DAG and attempt."""
    meta = pod.metadata
    label = meta.labels.get(names.GANG)
    if not label or not attempts.is_step(pod) or not (workflow := pod.owner("Workflow")):
        return None
    around = attempts.enclosing(meta.annotations[names.ARGO_NODE_NAME])
    return meta.namespace, wiring.service_name(workflow.uid, around, label)


def step_of(pod: Object) -> tuple[str, int | None]:
    return without_attempt(pod.metadata.annotations[names.ARGO_NODE_NAME])


def without_attempt(name: str) -> tuple[str, int | None]:
    """A node's name without its own attempt, and that attempt if it has a strategy."""
    attempt = _OWN_ATTEMPT.search(name)
    return (name[: attempt.start()], int(attempt[1])) if attempt else (name, None)


def latest(members: Iterable[Pod]) -> list[Pod]:
    """Without the pods that were retried alone."""
    oldest_first = sorted(members, key=lambda pod: step_of(pod)[1] or 0)
    return list({step_of(pod)[0]: pod for pod in oldest_first}.values())


def wire(pod: dict[str, Any], *, enforced: bool) -> None:
    """Gives a new member its rank and its names and, if `enforced`, to our scheduler."""
    head = msgspec.convert({"metadata": pod["metadata"]}, Object)
    size = wiring.number(head.metadata.labels.get(names.GANG_SIZE))
    if not size or not (key := step_gang(head)):
        return
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["labels"][wiring.SERVICE] = key[1]
    if enforced and spec.get("schedulerName", "default-scheduler") == "default-scheduler":
        spec["schedulerName"] = names.SCHEDULER

    node_name = metadata["annotations"][names.ARGO_NODE_NAME]
    in_loop = _LOOP_INDEX.search(node_name)
    # Empty where no rank can be told, which still shows that the pod has been here.
    rank = metadata["annotations"].setdefault(wiring.RANK, in_loop[1] if in_loop else "")
    if (number := wiring.number(rank)) is not None:
        attempt = sum(map(int, _ATTEMPT.findall(node_name)))
        network = wiring.Network(
            namespace=key[0], service=key[1], size=size, minimum=size, attempt=attempt
        )
        network.connect(spec, number)


async def first_cause(cluster: Cluster, pod: Pod, own: Verdict | None) -> Verdict | None:
    """The verdict that a failing member must carry, since a loop takes its last failure's phase."""
    if own is None or step_gang(pod) is None:
        return own
    cause = causes.recorded([pod])
    # A large gang's survivors all end at once, and cannot each have all their peers judged.
    if not (cause and cause.infrastructure):
        cause = await _settled(cluster, pod, own)
    # Argo may recreate a lost member under its name, and we then stop it like any survivor.
    stopped = causes.STOPPED_FOR in pod.metadata.annotations and own.cause != "infrastructure"
    if cause is None or (cause.pod == pod.metadata.name and not stopped):
        return own
    return Verdict(
        cause="infrastructure" if cause.infrastructure else "user",
        rule="gang-member-lost" if cause.infrastructure else "gang-member-failed",
        node_at_fault=False,
        summary=f"its gang ended with {cause.message}",
    )


async def _settled(cluster: Cluster, pod: Pod, own: Verdict) -> Cause | None:
    cause = await _first(cluster, pod, own, read_logs=False)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            cause = await _first(cluster, pod, own, read_logs=True)
            while cause and _may_change(cause, cluster, pod):
                await asyncio.sleep(_POLL)
                cause = await _first(cluster, pod, own, read_logs=True)
    return cause


async def _first(cluster: Cluster, pod: Pod, own: Verdict, *, read_logs: bool) -> Cause | None:
    peers = _peers(cluster, pod)
    found = await causes.of_members(cluster, peers, read_logs=read_logs)
    # The peers' failures reached the API server before this one, so they win a tie.
    earlier = causes.first(found, causes.recorded([pod, *peers]))
    mine = causes.of_pod(pod, own, cluster.clock())
    return causes.first([mine] if mine else [], earlier)


def _may_change(cause: Cause, cluster: Cluster, pod: Pod) -> bool:
    """A lost member's kubelet may be behind, and says why it killed a pod only once that ends."""
    if cause.rule == causes.SYMPTOM:
        return not all(peer.finished for peer in _peers(cluster, pod))
    if cause.infrastructure or cause.exit_code not in _KILLED:
        return False
    return any(p.metadata.name == cause.pod and not p.finished for p in _peers(cluster, pod))


def _peers(cluster: Cluster, pod: Pod) -> list[Pod]:
    key, label = step_gang(pod), pod.metadata.labels[names.GANG]
    members = (
        other
        for other in cluster.pods.items.values()
        if other.metadata.labels.get(names.GANG) == label and step_gang(other) == key
    )
    return [
        other
        for other in latest([*members, pod])
        if other.key != pod.key and not is_withdrawn(other)
    ]


def is_withdrawn(pod: Pod) -> bool:
    """Argo replaces a pod that is deleted before it starts, as if nothing had happened."""
    return bool(pod.metadata.deletion_timestamp) and never_started(pod)
