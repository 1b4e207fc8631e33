"""Builds a probe's pod, and the Job that removes it if regang does not. Pure."""

import copy
from collections.abc import Mapping
from typing import Any

from regang.api import names, resources
from regang.kube.meta import Meta
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.controllers.nodehealth.probe_result import longest_life
from regang_controller.settings import Image

Json = dict[str, Any]

_LABELS = {"app.kubernetes.io/name": "regang", "app.kubernetes.io/component": "probe"}
_DEADLINE = 1800
# The least that Pod Security's level "restricted" asks of a container.
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# Kubernetes' own taints say that the node is cordoned, not ready or under pressure.
_NOT_TOLERATED = "node.kubernetes.io/"


def choose_template(custom: Json | None, image: Image, node: Node, device: str | None) -> Json:
    """Returns the operator's template if it suits the node, or else one that runs our image."""
    selector = custom["spec"].get("nodeSelector", {}) if custom else {}
    if custom and device and selector.items() <= node.metadata.labels.items():
        return custom
    container = {"name": "probe", "image": image.name, "command": ["true"]}
    secrets = [{"name": name} for name in image.pull_secrets]
    return {"spec": {"containers": [container], "imagePullSecrets": secrets}}


def build(template: Json, node: Node, devices: Mapping[str, int]) -> Json:
    """Returns the template, completed so that it runs once on the node, with these devices."""
    defaults = {"activeDeadlineSeconds": _DEADLINE, "automountServiceAccountToken": False}
    spec: Json = defaults | copy.deepcopy(template["spec"])
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    for container in containers:
        container.setdefault("securityContext", _RESTRICTED)
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    limits = [each.setdefault("resources", {}).setdefault("limits", {}) for each in containers]
    for device, count in devices.items():
        if not any(device in each for each in limits):
            limits[0][device] = str(count)
    keys = {names.TAINT, *(taint.key for taint in node.spec.taints)}
    tolerated = sorted(key for key in keys if not key.startswith(_NOT_TOLERATED))
    on_node = {"key": "metadata.name", "operator": "In", "values": [node.metadata.name]}
    required = {"nodeSelectorTerms": [{"matchFields": [on_node]}]}
    spec |= {
        # With `nodeName`, it could take devices that kube-scheduler has just given to another pod.
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": [
            *spec.get("tolerations", ()),
            *({"key": key, "operator": "Exists"} for key in tolerated),
        ],
        "priorityClassName": names.PROBE_PRIORITY_CLASS,
        "restartPolicy": "Never",
    }
    metadata = template.get("metadata", {})
    labels, annotations = metadata.get("labels", {}) | _LABELS, metadata.get("annotations", {})
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def owner_for(pod: Json) -> Json:
    """Returns a Job that runs nothing. At its deadline, Kubernetes deletes it and what it owns."""
    return {
        "metadata": {"generateName": "regang-probe-", "labels": _LABELS},
        "spec": {
            "parallelism": 0,
            "activeDeadlineSeconds": longest_life(pod["spec"]["activeDeadlineSeconds"]),
            "ttlSecondsAfterFinished": 0,
            "template": pod,
        },
    }


def owned_by(pod: Json, job: Meta) -> Json:
    """Returns the pod with the Job's name, and with the Job as an owner but not its controller."""
    kind = resources.JOBS
    owner = {"apiVersion": kind.api_version, "kind": kind.kind, "name": job.name, "uid": job.uid}
    return pod | {"metadata": pod["metadata"] | {"name": job.name, "ownerReferences": [owner]}}


def node_of(pod: Pod, namespace: str) -> str | None:
    """Returns the node that a probe's pod is for, or None for any other pod."""
    if pod.metadata.namespace != namespace or not _LABELS.items() <= pod.metadata.labels.items():
        return None
    affinity = pod.spec.affinity.node_affinity if pod.spec.affinity else None
    terms = affinity.required.node_selector_terms if affinity and affinity.required else ()
    return next((name for t in terms for field in t.match_fields for name in field.values), None)
