"""Objects as the API server would send them, with only what a test cares about spelled out."""

import uuid

import msgspec

from regang.api import names
from regang.kube.nodes import Node
from regang.kube.pods import Pod

GPU = "nvidia.com/gpu"
REJECTION = (
    "Pod was rejected: Allocate failed due to no healthy devices present; "
    "cannot allocate unhealthy devices nvidia.com/gpu, which is unexpected"
)
REJECTED = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": REJECTION}


def raw_pod(name="pod", *, namespace="team", gpus=1, labels=None, annotations=None, **parts):
    """`status` is the status; any other keyword is a field of the spec."""
    status = parts.pop("status", {})
    limits = {GPU: str(gpus)} if gpus else {}
    main = {"name": "main", "image": "trainer", "resources": {"limits": limits, "requests": limits}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels or {},
            "annotations": annotations or {},
        },
        "spec": {"restartPolicy": "Never", "containers": [main], **parts},
        "status": status,
    }


def pod(name="pod", **parts):
    built = msgspec.convert(raw_pod(name, **parts), Pod)
    built.metadata.uid = str(uuid.uuid4())
    return built


def step_pod(node_name="wf(0)", *, workflow="wf", **parts):
    """A pod of Argo's, for the workflow node with that name."""
    labels = {names.ARGO_WORKFLOW: workflow, names.ARGO_COMPLETED: "false"}
    return pod(labels=labels, annotations={names.ARGO_NODE_NAME: node_name}, **parts)


def node(name="node", *, gpus=8, allocatable=None, labels=None, conditions=None, **spec):
    """`conditions` maps types to statuses; any other keyword is a field of the spec."""
    room = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    statuses = {"Ready": "True", **(conditions or {})}
    healthy = gpus if allocatable is None else allocatable
    raw = {
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": room | ({GPU: str(gpus)} if gpus else {}),
            "allocatable": room | ({GPU: str(healthy)} if gpus else {}),
            "conditions": [{"type": kind, "status": status} for kind, status in statuses.items()],
        },
    }
    return msgspec.convert(raw, Node)
