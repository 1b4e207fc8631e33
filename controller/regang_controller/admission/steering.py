"""The creation webhook for retries: hands them to our scheduler, or points theirs elsewhere."""

from typing import Any

import msgspec

from regang.api import attempts, names
from regang.api.membership import gang_key
from regang.kube.pods import Pod
from regang_controller.admission.returned import Returned
from regang_controller.cluster import Cluster
from regang_controller.scheduler import support

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_NODES_NAMED = 16


def steer(cluster: Cluster, raw: dict[str, Any], returned: Returned, *, leader_alive: bool) -> None:
    pod = msgspec.convert(raw, Pod)
    if not (
        attempts.is_step(pod)
        and (
            attempts.is_retry(pod.metadata.annotations[names.ARGO_NODE_NAME])
            or returned.is_rerun(pod)
        )
        and cluster.policies.enforces(pod.metadata.namespace)
    ):
        return
    if pod.spec.node_name or pod.spec.scheduler_name in cluster.settings.scheduler_names:
        return
    if leader_alive and pod not in returned and _ours_to_place(cluster, pod):
        raw["spec"]["schedulerName"] = names.SCHEDULER
        raw["metadata"]["labels"][names.STEERED] = "true"
    elif failed_on := cluster.avoidance.nodes_for(pod)[-_NODES_NAMED:]:
        # A field requirement takes one value, and a node's hostname label need not be its name.
        elsewhere = [
            {"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in failed_on
        ]
        affinity = raw["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
        affinity.setdefault(_PREFERRED, []).append(
            {"weight": 100, "preference": {"matchFields": elsewhere}}
        )


def _ours_to_place(cluster: Cluster, pod: Pod) -> bool:
    devices = pod.devices()
    nodes = cluster.nodes.items.values()
    return (
        bool(devices)
        and pod.spec.scheduler_name == "default-scheduler"
        and not pod.spec.scheduling_gates
        and support.unmodelled(pod) is None
        # Its first attempt ran as no gang of ours, so the others may never come.
        and gang_key(pod) is None
        # A device that no node lists may come through DRA, or from a scheduler extender.
        and all(any(device in node.status.capacity for node in nodes) for device in devices)
    )
