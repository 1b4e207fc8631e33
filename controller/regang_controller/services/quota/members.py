"""Tells which claim a pod belongs to. Pure."""

from regang.api import names
from regang.api.gang import MAX_SIZE
from regang.argo import node_names
from regang.groups import rendezvous
from regang.kube.pods import Pod
from regang_controller.services.quota.claims import Claimant


def claim_key(pod: Pod) -> str | None:
    """Returns the key of the claim of the pod's gang, or None if it is in no gang of ours."""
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


def step_claimant(pod: Pod) -> Claimant | None:
    """Describes a member's gang of steps. Returns None for other pods, and for an invalid size."""
    meta = pod.metadata
    size = rendezvous.number(meta.labels.get(names.GANG_SIZE))
    if pod.owner("Gang") or not claim_key(pod) or not size or size > MAX_SIZE:
        return None
    return Claimant(
        name=f"{meta.labels[names.ARGO_WORKFLOW]}/{meta.labels[names.GANG]}",
        size=size,
        workflow=pod.owner("Workflow"),
        node_name=meta.annotations[names.ARGO_NODE_NAME],
    )


def member_id(pod: Pod) -> str:
    """Returns what tells a member from its peers, and is the same in every attempt."""
    annotations = pod.metadata.annotations
    if pod.owner("Gang"):
        return annotations.get(names.RANK, "")
    # A retry may give a loop other values.
    node_name = annotations[names.ARGO_NODE_NAME]
    step = node_name.removeprefix(node_names.enclosing(node_name)).partition("(")[0]
    return f"{step}/{node_names.loop_index(node_name) or 0}"
