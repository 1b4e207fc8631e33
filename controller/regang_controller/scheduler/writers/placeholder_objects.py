"""Builds the objects that store a reservation. No kubelet ever runs any of them."""

from typing import Any

from regang.api import names
from regang.groups.rendezvous import digest
from regang.kube.meta import Meta
from regang.kube.requests import Requests
from regang_controller.scheduler.reservation.rooms import Wanted
from regang_controller.scheduler.writers.binder import KEEP_NODE

Json = dict[str, Any]

# The name is reserved for examples and tests, so no registry can serve it.
_NO_IMAGE = "regang.invalid/placeholder:none"
_NO_NODE = "no-node.regang.invalid"


def job(name: str, lifetime: int) -> Json:
    """Builds the Job that owns the placeholders. At its deadline it goes, and takes them along."""
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {names.RESERVATION: name}},
        "spec": {
            "parallelism": 0,
            "activeDeadlineSeconds": lifetime,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": _spec()},
        },
    }


def placeholder_name(reservation: str, wanted: Wanted, node: str) -> str:
    """Names a placeholder after all that cannot be changed in it."""
    parts = node, wanted.priority_class, repr(wanted.rooms[node].requests)
    return f"{reservation}-{digest(*parts)[:10]}"


def placeholder(owner: Meta, wanted: Wanted, node: str, record: str) -> Json:
    """Builds the gated pod that keeps the room on one node, once it is nominated there."""
    spec = _spec(wanted.rooms[node].requests) | {
        "schedulingGates": [{"name": names.RESERVATION}],
        "priorityClassName": wanted.priority_class,
    }
    metadata = {
        "name": placeholder_name(owner.name, wanted, node),
        "labels": {names.RESERVATION: owner.name},
        "annotations": KEEP_NODE | {names.RESERVED_FOR: record},
        "ownerReferences": [_reference("batch/v1", "Job", owner)],
    }
    return _pod(metadata, spec)


def anchor(owner: Meta, node: str) -> Json:
    """Builds the pod that stops Karpenter from removing a reserved node for being empty.

    Karpenter heeds only pods that are bound. Unlike an annotation on the node, this one goes with
    its placeholder. It has a controller so that `kubectl drain` will evict it.
    """
    metadata = {
        "name": f"{owner.name}-anchor",
        "annotations": KEEP_NODE,
        "ownerReferences": [_reference("v1", "Pod", owner) | {"controller": True}],
    }
    return _pod(metadata, _spec() | {"nodeName": node, "tolerations": [{"operator": "Exists"}]})


def nudge() -> Json:
    """Builds a pod whose deletion makes kube-scheduler try its waiting pods again.

    Kubernetes 1.30 does that when a bound pod goes, but not when a nominated one does. The pod is
    bound to a node that does not exist, so Kubernetes removes it if we do not.
    """
    return _pod({"generateName": "reservation-ended-"}, _spec() | {"nodeName": _NO_NODE})


def _pod(metadata: Json, spec: Json) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _reference(api_version: str, kind: str, owner: Meta) -> Json:
    return {"apiVersion": api_version, "kind": kind, "name": owner.name, "uid": owner.uid}


def _spec(requests: Requests = ()) -> Json:
    """Returns a pod spec that meets the Pod Security Standard "restricted"."""
    amounts = {name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in requests}
    container = {
        "name": "placeholder",
        "image": _NO_IMAGE,
        "imagePullPolicy": "Never",
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
