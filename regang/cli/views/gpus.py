"""Counts accelerators, and not the NICs or slices of GPU memory that are also devices."""

import functools
import re

from regang.kube.pods import Pod
from regang.kube.podspec import Container, Quantities
from regang.kube.quantity import amount

_ACCELERATOR = re.compile(
    r".+/(gpu(\.shared)?|mig-.+|vgpu-number|tpu|gaudi|neuron(core|device)?|i915|xe)"
)


def in_quantities(quantities: Quantities) -> int:
    """Counts the accelerators among these resources.

    Where one kind is advertised under several names, as Neuron is, they are not added up.
    """
    counts = {name: _number(name, count) for name, count in quantities.items() if _counts(name)}
    neurons = [counts.pop(name) for name in list(counts) if "/neuron" in name]
    return sum(counts.values()) + min(neurons, default=0)


def of_pod(pod: Pod) -> int:
    """Counts a pod's accelerators. An init container's are reused by the other containers."""
    inits = (_of_container(each) for each in pod.spec.init_containers)
    return max(sum(map(_of_container, pod.spec.containers)), max(inits, default=0))


def held_by(pod: Pod) -> int:
    """Counts the accelerators that a pod holds now."""
    return of_pod(pod) if pod.spec.node_name and not pod.finished else 0


def _of_container(container: Container) -> int:
    """Counts a container's accelerators by its limits, which Kubernetes requires for devices."""
    limits = container.resources.limits
    return in_quantities(limits) if any(map(_counts, limits)) else 0


def _number(resource: str, count: str | int | float) -> int:
    """Converts a count. A plain one avoids `amount`, which imports a large library."""
    return int(count) if str(count).isdecimal() and len(str(count)) < 9 else amount(resource, count)


@functools.lru_cache(maxsize=1024)
def _counts(resource: str) -> bool:
    return bool(_ACCELERATOR.fullmatch(resource))
