"""The creation webhook for retries: hands them to our scheduler, or points theirs elsewhere."""

from typing import Any

import msgspec

from regang.api import names
from regang.argo import node_names
from regang.groups.membership import gang_key
from regang.kube.pods import Pod
from regang_controller.context import Context
from regang_controller.scheduler.filters import unsupported
from regang_controller.scheduler.filters.devices import extended, inventory, selectors
from regang_controller.webhooks.recreated_pods import RecreatedPods

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_NODES_NAMED = 16


def steer(
    context: Context, raw: dict[str, Any], recreated: RecreatedPods, *, leader_alive: bool
) -> None:
    """Changes a retry's new pod so that it avoids the nodes that have failed its workflow."""
    pod = msgspec.convert(raw, Pod)
    if not (
        node_names.is_step(pod)
        and (
            node_names.is_retry(pod.metadata.annotations[names.ARGO_NODE_NAME])
            or recreated.is_rerun(pod)
        )
        and context.policies.enforces(pod.metadata.namespace)
    ):
        return
    if pod.spec.node_name or pod.spec.scheduler_name in context.settings.scheduler_names:
        return
    if leader_alive and pod not in recreated and _ours_to_place(context, pod):
        raw["spec"]["schedulerName"] = names.SCHEDULER
        raw["metadata"]["labels"][names.STEERED] = "true"
    elif failed_on := context.failed_nodes.nodes_for(pod)[-_NODES_NAMED:]:
        # A field requirement takes one value, and a node's hostname label need not be its name.
        elsewhere = [
            {"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in failed_on
        ]
        affinity = raw["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
        affinity.setdefault(_PREFERRED, []).append(
            {"weight": 100, "preference": {"matchFields": elsewhere}}
        )


def _ours_to_place(context: Context, pod: Pod) -> bool:
    nodes, classes = context.nodes.items.values(), context.dra.class_cache.items.values()
    served = extended.served_by_classes(pod, inventory.classes_by_resource(classes))
    plugged = [device for device in pod.devices() if device not in served]
    claims = bool(served or pod.spec.resource_claims)
    return (
        (claims or bool(plugged))
        and pod.spec.scheduler_name == "default-scheduler"
        and not pod.spec.scheduling_gates
        and unsupported.unsupported_feature(pod) is None
        # Its first attempt ran as no gang of ours, so the others may never come.
        and gang_key(pod) is None
        # Every driver's classes have selectors.
        and (not claims or (bool(classes) and selectors.available()))
        # A device that no node lists and no class serves may come from a scheduler extender.
        and all(any(device in node.status.capacity for node in nodes) for device in plugged)
    )
