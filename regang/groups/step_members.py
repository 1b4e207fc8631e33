"""The webhooks' part in a gang of ordinary Argo steps."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from regang.api import names
from regang.argo import held, node_names
from regang.groups import rendezvous
from regang.kube.meta import Key, Object
from regang.kube.pods import Pod
from regang.verdict import never_started

_LOOP_INDEX = re.compile(r"\(([0-9]{1,9}):[^()]*\)(?:\([0-9]+\))?$")
_ATTEMPT = re.compile(r"\(([0-9]{1,9})\)")
_OWN_ATTEMPT = re.compile(r"\(([0-9]{1,9})\)$")


def step_gang(pod: Object) -> Key | None:
    """The namespace and the Service of a step's gang: one for each run, DAG and attempt."""
    meta = pod.metadata
    label = meta.labels.get(names.GANG)
    if not label or not node_names.is_step(pod) or not (workflow := pod.owner("Workflow")):
        return None
    around = node_names.enclosing(meta.annotations[names.ARGO_NODE_NAME])
    return meta.namespace, rendezvous.service_name(workflow.uid, around, label)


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
    size = rendezvous.number(head.metadata.labels.get(names.GANG_SIZE))
    if not size or not (key := step_gang(head)):
        return
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["labels"][names.SERVICE] = key[1]
    if enforced and spec.get("schedulerName", "default-scheduler") == "default-scheduler":
        spec["schedulerName"] = names.SCHEDULER

    node_name = metadata["annotations"][names.ARGO_NODE_NAME]
    in_loop = _LOOP_INDEX.search(node_name)
    # Empty where no rank can be told, which still shows that the pod has been here.
    rank = metadata["annotations"].setdefault(names.RANK, in_loop[1] if in_loop else "")
    if (number := rendezvous.number(rank)) is not None:
        attempt = sum(map(int, _ATTEMPT.findall(node_name)))
        network = rendezvous.Network(
            namespace=key[0], service=key[1], size=size, minimum=size, attempt=attempt
        )
        network.connect(spec, number)


def is_withdrawn(pod: Pod) -> bool:
    """Returns whether Argo will replace the pod as if nothing had happened.

    It does so for a pod that is deleted before it starts, and for one that defaultRetry deletes.
    """
    if held.reason(pod) == held.Reason.RERUN:
        return True
    return bool(pod.metadata.deletion_timestamp) and never_started(pod)
