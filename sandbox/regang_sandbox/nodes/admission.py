"""The kubelet's admission: a node takes no more than it has, whatever a scheduler thought."""

from collections import Counter
from collections.abc import Mapping
from functools import cache

from kubernetes.utils.quantity import parse_quantity

from regang_sandbox.api import Object
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.faults import Fault
from regang_sandbox.nodes.outcomes import Rejection


def is_device(resource: str) -> bool:
    return "/" in resource


@cache
def _amount(resource: str, quantity: str) -> int:
    return int(parse_quantity(quantity) * (1000 if resource == "cpu" else 1))


def amounts(quantities: Mapping[str, str]) -> Counter[str]:
    """In whole units, and millicores for cpu."""
    return Counter({name: _amount(name, quantity) for name, quantity in quantities.items()})


def requests(spec: Object) -> Counter[str]:
    def asked(holder: Object) -> Counter[str]:
        return amounts(holder.get("resources", {}).get("requests", {}))

    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        peak |= sidecars + asked(container)
        if container.get("restartPolicy") == "Always":
            sidecars += asked(container)
    total = peak | sum(map(asked, spec["containers"]), sidecars) | asked(spec)
    return total + amounts(spec.get("overhead", {})) + Counter(pods=1)


def refuse_for_fault(asked: Counter[str], used: Counter[str], fault: Fault) -> Rejection | None:
    if fault.kind == "shutdown":
        return outcomes.SHUTTING_DOWN
    device = next(filter(is_device, asked), None)
    if device is None or fault.kind == "none":
        return None
    if fault.kind == "black-hole":
        return outcomes.GPU_IS_LOST
    if not fault.healthy:
        return outcomes.no_healthy_devices(device)
    return refuse_for_room(Counter({device: asked[device]}), used, Counter({device: fault.healthy}))


def refuse_for_room(
    asked: Counter[str], used: Counter[str], capacity: Counter[str]
) -> Rejection | None:
    for resource in sorted(asked, key=is_device, reverse=True):
        free = max(capacity[resource] - used[resource], 0)
        if asked[resource] <= free or (is_device(resource) and resource not in capacity):
            continue
        if is_device(resource):
            return outcomes.allocation_failed(
                f"requested number of devices unavailable for {resource}. "
                f"Requested: {asked[resource]}, Available: {free}"
            )
        return Rejection(
            f"OutOf{resource}",
            f"Node didn't have enough resource: {resource}, requested: {asked[resource]}, "
            f"used: {used[resource]}, capacity: {capacity[resource]}",
        )
    return None
