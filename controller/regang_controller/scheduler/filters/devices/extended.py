"""Builds the claim that serves a pod's extended resources on a node that has no device plugin."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from regang.kube.dra import DeviceClaim, DeviceRequest, DeviceSubRequest
from regang.kube.pods import Pod, RequestMapping
from regang.kube.requests import is_sidecar, stored


class Extended(NamedTuple):
    """The claim's requests, and which container gets the devices of each."""

    claim: DeviceClaim
    mappings: tuple[RequestMapping, ...]


def served_by_classes(pod: Pod, class_for: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the pod's extended resources that a DeviceClass can serve."""
    if not class_for:
        return ()
    found = {
        name
        for container in pod.spec.init_containers + pod.spec.containers
        for name, amount in container.resources.requests.items()
        if name in class_for and stored(name, amount) > 0
    }
    return tuple(sorted(found))


def claim_for(pod: Pod, resources: Collection[str], class_for: Mapping[str, str]) -> Extended:
    """Builds one request for each container and resource, named as kube-scheduler names them."""
    containers = pod.spec.init_containers + pod.spec.containers
    requests, mappings = [], []
    later: list[tuple[int, str, str]] = []
    for index, container in reversed(list(enumerate(containers))):
        ends_early = index < len(pod.spec.init_containers) and not is_sidecar(container)
        for position, (resource, amount) in enumerate(sorted(container.resources.requests.items())):
            if resource not in resources or not (count := stored(resource, amount)):
                continue
            # An init container has ended before any later one starts, so it can use their devices.
            reusable = [each for each in later if each[1] == resource and each[0] >= count]
            name = min(reusable)[2] if ends_early and reusable else ""
            if not name:
                name = f"container-{index}-request-{position}"
                wanted = DeviceSubRequest(device_class_name=class_for[resource], count=count)
                requests.append(DeviceRequest(name, wanted))
                later.append((count, resource, name))
            mappings.append(RequestMapping(container.name, resource, name))
    return Extended(DeviceClaim(tuple(reversed(requests))), tuple(reversed(mappings)))
