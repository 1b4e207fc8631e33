"""Says which silent node a step or a gang waits for, and how to end the wait."""

from collections.abc import Collection, Sequence

from regang.api import names
from regang.api.gang import Cause
from regang.argo import held
from regang.groups import causes
from regang.kube.pods import Pod

STOPPED = "stopped answering. The wait lasts until"
_FENCE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
_NODES_NAMED = 3


def describe(pods: Sequence[Pod], silent: Collection[str], cause: Cause | None = None) -> str:
    """Returns the reason to show, or "" if none of the pods is on a node that is silent.

    A user who may not list nodes gives no `silent`, and still learns what a gang's cause says.
    """
    waiting = [pod for pod in pods if pod.spec.node_name and not held.has_ended(pod)]
    nodes = sorted(
        {p.spec.node_name for p in waiting if p.spec.node_name in silent or _is_blamed(p, cause)}
    )
    if not nodes:
        return ""
    named = ", ".join(nodes[:_NODES_NAMED])
    if len(nodes) > _NODES_NAMED:
        named += f" and {len(nodes) - _NODES_NAMED} more"
    what = f"node {named} has" if len(nodes) == 1 else f"nodes {named} have"
    until = "the node returns or is fenced"
    if names.GANG in waiting[0].metadata.labels:
        until += (
            ", or until Kubernetes has evicted the member and its peers on live nodes have ended"
        )
    return (
        f"{what} {STOPPED} {until}. If the machine is off, end it "
        f"now with `kubectl taint node {nodes[0]} {_FENCE}`"
    )


def _is_blamed(pod: Pod, cause: Cause | None) -> bool:
    cause = cause or causes.decided(pod)
    return bool(cause and cause.rule == causes.UNREACHABLE and cause.pod == pod.metadata.name)
