"""Builds the ResourceClaim with which a probe asks for GPUs that DRA hands out. Pure."""

from typing import Any

from regang.kube import gpus
from regang.kube.inventory import Inventory

Json = dict[str, Any]

_ENTRY = "gpus"
_MOST_DEVICES = 32


def is_wanted(pod: Json) -> bool:
    """Returns False if the operator's template asks for devices in a way of its own."""
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]
    limits = (name for each in containers for name in each["resources"]["limits"])
    return not (pod["spec"].get("resourceClaims") or any(map(gpus.is_gpu, limits)))


def spec(node: str, driver: str, dra: Inventory) -> Json:
    """Asks for the node's free GPUs. If none is free, the pod waits for the first that is."""
    taken = {
        result.id
        for claim in dra.claims.values()
        for result in claim.results
        if not result.admin_access
    }
    free = [
        gpus.kind_of(device)
        for key, device in gpus.published_on(node, dra).items()
        if key[0] == driver and key not in taken and gpus.is_healthy(device)
    ]
    # A class selects one kind, such as whole GPUs or MIG devices.
    kind = max(sorted(set(free)), key=free.count, default="")
    request = {
        "deviceClassName": _class_for(driver, kind, dra),
        "count": min(max(free.count(kind), 1), _MOST_DEVICES),
    }
    return {"devices": {"requests": [{"name": _ENTRY, "exactly": request}]}}


def used_by(pod: Json, claim: str) -> Json:
    """Returns the pod with that claim's devices in its first container."""
    first, *others = pod["spec"]["containers"]
    first = first | {"resources": first["resources"] | {"claims": [{"name": _ENTRY}]}}
    entry = {"name": _ENTRY, "resourceClaimName": claim}
    return pod | {"spec": pod["spec"] | {"containers": [first, *others], "resourceClaims": [entry]}}


def _class_for(driver: str, kind: str, dra: Inventory) -> str:
    """Prefers the vendor's own class, since an operator's may select only some of the GPUs."""
    of_vendor = (f"{kind}.{driver.partition('.')[2]}", driver)
    others = sorted(name for _, name in dra.classes if driver in gpus.drivers_of(name, dra))
    return next((name for name in (*of_vendor, *others) if ("", name) in dra.classes), driver)
