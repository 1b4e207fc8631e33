"""Decides when a gang may give up a member whose node has stopped answering. Pure.

Such a member may still be running. But it cannot go on without its peers, so once they have ended
and Kubernetes has evicted it, the gang restarts as a Job would.
"""

from collections.abc import Callable, Sequence

from regang.api import names
from regang.argo import held, node_names
from regang.groups.rendezvous import number
from regang.groups.step_members import latest
from regang.kube.nodes import Node
from regang.kube.pods import Pod


def is_silent(node: Node | None) -> bool:
    """Returns whether the node's kubelet has stopped answering."""
    ready = node.condition("Ready") if node else None
    return ready is not None and ready.status == "Unknown"


def was_evicted(pod: Pod) -> bool:
    """Returns whether Kubernetes has deleted the pod because its toleration of a taint ran out."""
    target = pod.condition("DisruptionTarget") if pod.metadata.deletion_timestamp else None
    return target is not None and (target.status, target.reason) == (
        "True",
        "DeletionByTaintManager",
    )


def peers_have_ended(placed: Sequence[Pod], is_on_silent: Callable[[str], bool]) -> bool:
    """Returns whether the gang had members on live nodes, and all of those have ended.

    `placed` are the members that have a node. One that is missing has ended and been deleted.
    """
    members = latest(placed) if all(map(node_names.is_step, placed)) else placed
    peers = [pod for pod in members if not is_on_silent(pod.spec.node_name)]
    size = max(number(pod.metadata.labels.get(names.GANG_SIZE)) or 0 for pod in members)
    return all(map(held.has_ended, peers)) and bool(peers or len(members) < size)
