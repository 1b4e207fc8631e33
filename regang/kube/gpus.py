"""Counts the GPUs of a pod or a node, whether a device plugin or DRA hands them out.

Other accelerators count as GPUs. NICs, IMEX channels and slices of GPU memory do not.
"""

import functools
import re
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from regang.kube.dra import CLASS_RESOURCE_PREFIX, Device, DeviceId, DeviceSubRequest
from regang.kube.inventory import NO_DRA, Inventory
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang.kube.podspec import Container, PodResourceClaim, Quantities
from regang.kube.quantity import amount

BARRING = ("NoSchedule", "NoExecute")
"""The effects of the taints that take a device out of use."""

# Vendors give a driver and its classes names such as gpu.nvidia.com and mig.nvidia.com.
_DRIVER = r"(?:vfio\.)?(?:gpu|mig|tpu|gaudi|neuron)(?:\.[a-z0-9-]+){2,}"
_ACCELERATOR = re.compile(
    r".+/(gpu(\.shared)?|mig-.+|vgpu-number|tpu|gaudi|neuron(core|device)?|i915|xe)"
    rf"|({re.escape(CLASS_RESOURCE_PREFIX)})?{_DRIVER}"
)
# It counts as a GPU, but is no extended resource, so nothing else takes notice of it.
_CLAIMED = "gpu.from.claims"
_QUOTED_DRIVER = re.compile(rf"""["']({_DRIVER})["']""")


class NodeGpus(NamedTuple):
    """How many GPUs a node has, and how many of them can be given to pods."""

    total: int
    healthy: int


def of_pod(pod: Pod, dra: Inventory = NO_DRA) -> int:
    """Counts the GPUs that a pod has, had or waits for.

    An init container's are reused by the other containers. A shared claim counts for the first pod
    that reserved it, so that a sum over pods has each GPU once.
    """
    inits = map(_in_limits, pod.spec.init_containers)
    count = max(sum(map(_in_limits, pod.spec.containers)), max(inits, default=0))
    for entry in pod.spec.resource_claims:
        claim = dra.claim_for(pod, entry)
        users = claim.status.reserved_for[1:] if claim else ()
        if all(user.uid != pod.metadata.uid for user in users):
            # The first choice of each request, unless the claim shows what it got.
            for first, *_ in _choices(pod, entry, dra):
                count += _healthy_on(pod.spec.node_name, dra) if first is None else first
    return count


def held_by(pod: Pod, dra: Inventory = NO_DRA) -> int:
    """Counts the GPUs that a pod holds now."""
    return of_pod(pod, dra) if pod.spec.node_name and not pod.finished else 0


def of_container(pod: Pod, container: Container, dra: Inventory = NO_DRA) -> int | None:
    """Counts the GPUs that one container will see, or returns None if only its node can tell."""
    entries = {entry.name: entry for entry in pod.spec.resource_claims}
    count = 0
    for used in container.resources.claims:
        entry = entries.get(used.name)
        if entry is None or dra.spec_for(pod, entry) is None:
            return None
        for first, *others in _choices(pod, entry, dra, used.request):
            if first is None or any(other != first for other in others):
                return None
            count += first
    return count + _in_limits(container)


def of_node(node: Node, dra: Inventory = NO_DRA) -> NodeGpus:
    """Counts a node's GPUs. One that has a `NoSchedule` or `NoExecute` taint is not healthy."""
    status = with_dra(node, dra).status
    return NodeGpus(in_quantities(status.capacity), in_quantities(status.allocatable))


def with_dra(node: Node, dra: Inventory) -> Node:
    """Returns the node with its DRA GPUs in `capacity` and `allocatable`, under the driver's name.

    If a device plugin lists GPUs too, they are the same ones, and the node is returned as it is.
    """
    drivers = list(filter(is_gpu, dra.drivers_on(node.metadata.name)))
    if not drivers or in_quantities(node.status.capacity):
        return node
    found = published_on(node.metadata.name, dra)
    total = Counter(driver for driver, _, _ in found)
    healthy = Counter(key[0] for key, device in found.items() if is_healthy(device))
    status = replace(
        node.status,
        capacity=node.status.capacity | {driver: total[driver] for driver in drivers},
        allocatable=node.status.allocatable | {driver: healthy[driver] for driver in drivers},
    )
    return replace(node, status=status)


def with_claims(pod: Pod, dra: Inventory) -> Pod:
    """Returns the pod with its claims' GPUs among its limits, so that they count without `dra`."""
    if not pod.spec.resource_claims or not (count := of_pod(pod, dra) - of_pod(pod)):
        return pod
    *others, last = pod.spec.containers
    resources = replace(last.resources, limits=last.resources.limits | {_CLAIMED: count})
    containers = (*others, replace(last, resources=resources))
    return replace(pod, spec=replace(pod.spec, containers=containers))


def published_on(node: str, dra: Inventory) -> dict[DeviceId, Device]:
    """Returns the GPUs in a node's slices, without the other forms in which they are offered."""
    return {
        key: device
        for key, device in dra.devices_on(node).items()
        if is_gpu(key[0])
        and kind_of(device) != "vfio"
        and not (kind_of(device) == "mig" and device.consumes_counters)
    }


def kind_of(device: Device) -> str:
    """Returns the attribute `type`, by which NVIDIA's classes tell a GPU from its MIG devices."""
    kind = device.attributes.get("type")
    return (kind.string if kind else None) or ""


def is_healthy(device: Device) -> bool:
    return not any(taint.effect in BARRING for taint in device.taints)


@functools.lru_cache(maxsize=1024)
def is_gpu(name: str) -> bool:
    """Returns whether this is the name of a GPU's extended resource, DRA driver or DeviceClass."""
    return bool(_ACCELERATOR.fullmatch(name))


def drivers_of(class_name: str, dra: Inventory) -> set[str]:
    """Returns the GPU drivers that a DeviceClass's selectors name."""
    found = dra.classes.get(("", class_name))
    expressions = (
        (each.cel.expression for each in found.spec.selectors if each.cel) if found else ()
    )
    return {driver for text in expressions for driver in _QUOTED_DRIVER.findall(text)}


def driver_of(pod: Pod, dra: Inventory) -> str | None:
    """Names the DRA driver of the pod's GPUs, even after its claims have gone."""
    specs = filter(None, (dra.spec_for(pod, entry) for entry in pod.spec.resource_claims))
    requests = (request for spec in specs for request in spec.devices.requests)
    classes = {each.device_class_name for request in requests for each in request.alternatives}
    if served := pod.status.extended_resource_claim_status:
        asked = {mapping.resource_name for mapping in served.request_mappings}
        classes |= {
            name
            for (_, name), found in dra.classes.items()
            if asked & {found.spec.extended_resource_name, CLASS_RESOURCE_PREFIX + name}
        }
    return min((driver for name in classes for driver in drivers_of(name, dra)), default=None)


def in_quantities(quantities: Quantities) -> int:
    """Counts the GPUs among these resources.

    Where one kind is advertised under several names, as Neuron is, they are not added up.
    """
    counts = {name: _number(name, count) for name, count in quantities.items() if is_gpu(name)}
    neurons = [counts.pop(name) for name in list(counts) if "/neuron" in name]
    return sum(counts.values()) + min(neurons, default=0)


def _in_limits(container: Container) -> int:
    """Counts by a container's limits, which Kubernetes requires for extended resources."""
    limits = container.resources.limits
    return in_quantities(limits) if any(map(is_gpu, limits)) else 0


def _choices(
    pod: Pod, entry: PodResourceClaim, dra: Inventory, only: str = ""
) -> list[list[int | None]]:
    """Lists the counts of GPUs that each request of a claim may get, or its request `only`."""
    claim = dra.claim_for(pod, entry)
    if claim and claim.results:
        results = (each for each in claim.results if only in ("", each.request.partition("/")[0]))
        return [[sum(is_gpu(each.driver) and not each.admin_access for each in results)]]
    spec = dra.spec_for(pod, entry)
    return [
        [_asked(each, dra) for each in request.alternatives] or [0]
        for request in (spec.devices.requests if spec else ())
        if only in ("", request.name)
    ]


def _asked(request: DeviceSubRequest, dra: Inventory) -> int | None:
    """Counts the GPUs that a request asks for. None stands for all of its node's."""
    name = request.device_class_name
    if request.admin_access or not (is_gpu(name) or drivers_of(name, dra)):
        return 0
    return request.count if request.allocation_mode == "ExactCount" else None


def _healthy_on(node: str, dra: Inventory) -> int:
    return sum(map(is_healthy, published_on(node, dra).values()))


def _number(resource: str, count: str | int | float) -> int:
    """Converts a count. A plain one avoids `amount`, which imports a large library."""
    return int(count) if str(count).isdecimal() and len(str(count)) < 9 else amount(resource, count)
