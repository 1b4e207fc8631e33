"""Describes a member and its gang, as a claim records them. Pure."""

from regang.api import names
from regang.api.gang import MAX_SIZE
from regang.argo import node_names
from regang.groups import rendezvous
from regang.groups.step_members import attempts_key
from regang.kube.pods import Pod
from regang_controller.services.quota.claims import Claimant


def step_claimant(pod: Pod) -> Claimant | None:
    """Describes a member's gang of steps. Returns None for other pods, and for an invalid size."""
    meta = pod.metadata
    size = rendezvous.number(meta.labels.get(names.GANG_SIZE))
    if pod.owner("Gang") or not attempts_key(pod) or not size or size > MAX_SIZE:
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
