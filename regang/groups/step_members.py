"""Recognises the members of a gang of ordinary Argo steps, and sets up new ones."""

from collections.abc import Iterable
from typing import Any

import msgspec

from regang.api import names
from regang.argo import held, node_names
from regang.groups import rendezvous
from regang.groups.membership import gang_key
from regang.kube.inventory import NO_DRA, Inventory
from regang.kube.meta import Key, Object
from regang.kube.pods import Pod
from regang.verdict import never_started


def step_gang(pod: Object) -> Key | None:
    """Returns the namespace and the Service's name of a step's gang, or None for any other pod.

    The name is a digest of the pod's `gang_key`, so the scheduler and the reconciler agree on
    who the members are.
    """
    if not pod.metadata.labels.get(names.GANG) or not node_names.is_step(pod):
        return None
    if not pod.owner("Workflow") or not (key := gang_key(pod)):
        return None
    return key.namespace, rendezvous.service_name(key.owner, key.attempt, key.name)


def attempts_key(pod: Pod) -> str | None:
    """Returns what all attempts at the pod's gang share, or None if it is in no gang of ours."""
    meta = pod.metadata
    if names.GANG not in meta.labels:
        return None
    if pod.owner("Gang"):
        return meta.labels.get(names.STEP_KEY)
    if not node_names.is_step(pod) or not (workflow := pod.owner("Workflow")):
        return None
    around = node_names.without_attempts(
        node_names.enclosing(meta.annotations[names.ARGO_NODE_NAME])
    )
    return rendezvous.digest(workflow.uid, around, meta.labels[names.GANG])


def step_of(pod: Object) -> tuple[str, int | None]:
    """Returns the name of the pod's step, and its attempt if the step has a retry strategy."""
    return node_names.split_attempt(pod.metadata.annotations[names.ARGO_NODE_NAME])


def latest(members: Iterable[Pod]) -> list[Pod]:
    """Returns each member's latest pod, leaving out those that Argo has retried on their own."""
    oldest_first = sorted(members, key=lambda pod: step_of(pod)[1] or 0)
    return list({step_of(pod)[0]: pod for pod in oldest_first}.values())


def wire(pod: dict[str, Any], *, enforced: bool, dra: Inventory = NO_DRA) -> None:
    """Gives a new member its rank and DNS name. If `enforced`, also sends it to our scheduler."""
    head = msgspec.convert({"metadata": pod["metadata"]}, Object)
    size = rendezvous.number(head.metadata.labels.get(names.GANG_SIZE))
    if not size or not (key := step_gang(head)):
        return
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["labels"][names.SERVICE] = key[1]
    if enforced and spec.get("schedulerName", "default-scheduler") == "default-scheduler":
        spec["schedulerName"] = names.SCHEDULER

    node_name = metadata["annotations"][names.ARGO_NODE_NAME]
    index = node_names.loop_index(node_name)
    # An empty rank means that it has none, and still shows that the webhook has seen the pod.
    rank = metadata["annotations"].setdefault(names.RANK, "" if index is None else str(index))
    if (number := rendezvous.number(rank)) is not None:
        attempt = sum(node_names.attempts(node_name))
        network = rendezvous.Network(
            namespace=key[0], service=key[1], size=size, minimum=size, attempt=attempt, dra=dra
        )
        network.connect(spec, number)


def is_withdrawn(pod: Pod) -> bool:
    """Returns whether Argo will replace the pod as if nothing had happened.

    It does so for a pod that is deleted before it starts, and for one that defaultRetry deletes.
    """
    if held.reason(pod) == held.Reason.RERUN:
        return True
    return bool(pod.metadata.deletion_timestamp) and never_started(pod)
