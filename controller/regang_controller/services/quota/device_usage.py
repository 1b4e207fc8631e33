"""Counts what ResourceClaims cost each ResourceQuota, as Kubernetes' evaluator does. Pure."""

from collections import Counter
from collections.abc import Iterable

from regang.kube.dra import ResourceClaim, ResourceClaimSpec
from regang.kube.inventory import Inventory
from regang.kube.pods import Pod

_OBJECTS = "count/resourceclaims.resource.k8s.io"
_PER_CLASS = ".deviceclass.resource.k8s.io/devices"
_FROM_TEMPLATE = "resource.kubernetes.io/pod-claim-name"
# What `allocationMode: All` is charged, since no claim holds more.
_MOST_DEVICES = 32


def costs_of(specs: Iterable[ResourceClaimSpec]) -> Counter[str]:
    """Returns what these claims cost, by the names that a quota's `hard` has."""
    costs: Counter[str] = Counter()
    for spec in specs:
        costs[_OBJECTS] += 1
        for request in spec.devices.requests:
            # Of several alternatives, each class is charged its largest.
            largest: Counter[str] = Counter()
            for each in request.alternatives:
                count = each.count if each.allocation_mode == "ExactCount" else _MOST_DEVICES
                largest |= Counter({each.device_class_name + _PER_CLASS: count})
            costs += largest
    return costs


def costs_of_templates(pod: Pod, dra: Inventory) -> Counter[str]:
    """Returns what the claims cost that are made for the pod, and that last until it has ended.

    Kubernetes charges them only after it has admitted the pod, so two gangs could each get half.
    """
    entries = (each for each in pod.spec.resource_claims if each.resource_claim_template_name)
    specs = (dra.spec_for(pod, entry) for entry in entries if not pod.finished)
    return costs_of(spec for spec in specs if spec is not None)


def stands_alone(claim: ResourceClaim) -> bool:
    """Returns whether no template made the claim, so that no pod is charged for it."""
    return _FROM_TEMPLATE not in claim.metadata.annotations
