"""Counts what a pod takes from its node, as kube-scheduler and the kubelet do."""

from collections import Counter

from regang.kube.pods import Pod, is_device
from regang.kube.podspec import Container, Quantities
from regang.kube.quantity import amount

Requests = tuple[tuple[str, int], ...]
"""Amounts by resource, devices first."""

# Far above any real node, and low enough that a node's pods add up within an int64.
LARGEST = 2**52


def is_sidecar(init_container: Container) -> bool:
    """Returns whether an init container keeps running beside the main ones."""
    return init_container.restart_policy == "Always"


def stored(resource: str, quantity: str | int | float) -> int:
    """Converts a quantity that the API server has accepted. One too large to read gives LARGEST."""
    try:
        return amount(resource, quantity)
    except ValueError:
        return LARGEST


def amounts(quantities: Quantities | None) -> Counter[str]:
    """Converts each of these quantities to an integer."""
    return Counter({name: stored(name, value) for name, value in (quantities or {}).items()})


def requests_of(pod: Pod) -> Requests:
    """Returns the pod's total requests, with its init containers, overhead and any resize."""
    spec, status = pod.spec, pod.status
    resize = pod.condition("PodResizePending")
    infeasible = resize is not None and resize.reason == "Infeasible"
    granted = {
        each.name: amounts(each.resources.requests) | amounts(each.allocated_resources)
        for each in status.init_container_statuses + status.container_statuses
        if each.resources is not None
    }

    def resized(asked: Counter[str], has: Counter[str] | None) -> Counter[str]:
        if has is None:
            return asked
        return has if infeasible else asked | has

    def while_running(container: Container) -> Counter[str]:
        return resized(amounts(container.resources.requests), granted.get(container.name))

    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.init_containers:
        if is_sidecar(container):
            sidecars += while_running(container)
        else:
            starting |= sidecars + amounts(container.resources.requests)
    total = sum(map(while_running, spec.containers), sidecars) | starting
    if spec.resources:
        whole = None
        if status.resources is not None:
            whole = amounts(status.resources.requests) | amounts(status.allocated_resources)
        charged = resized(amounts(spec.resources.requests), whole)
        for name in spec.resources.requests:
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                total[name] = charged[name]
    total += amounts(spec.overhead) + Counter(pods=1)
    return tuple((name, min(total[name], LARGEST)) for name in sorted(total, key=_devices_first))


def _devices_first(resource: str) -> tuple[bool, bool, str]:
    return not is_device(resource), resource == "pods", resource
