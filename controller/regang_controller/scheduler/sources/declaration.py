"""What a gang asks for, however it was declared, and the annotations that any gang may carry."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from regang.api import names
from regang.api.durations import argo_seconds
from regang.kube.pods import Pod
from regang_controller.scheduler.placement.pod_sets import Topology

LARGEST_GANG = 10_000


@dataclass(frozen=True, slots=True)
class Declaration:
    """The rules under which a gang's pods may be bound."""

    minimum: int = 1
    roles: Mapping[str, int] = field(default_factory=dict)
    """The minimum for each role, such as a Volcano task."""
    topology: Topology | None = None
    timeout: float | None = None
    succeeded: int = 0
    """Members on record as having succeeded, whether or not their pods remain."""


def agreed(values: set[str | None], what: str) -> str | None:
    """Returns the one value that the pods give, if any. Raises ValueError if they give two."""
    if len(given := sorted(filter(None, values))) > 1:
        raise ValueError(f"its pods disagree on {what}: {given[0][:63]!r} and {given[1][:63]!r}")
    return given[0] if given else None


def topology_of(pods: Collection[Pod]) -> Topology | None:
    """Reads the node label within one value of which the pods must, or would rather, run."""
    if key := _annotation(pods, names.TOPOLOGY_REQUIRED):
        return Topology(key[:317], required=True)
    if key := _annotation(pods, names.TOPOLOGY_PREFERRED):
        return Topology(key[:317], required=False)
    return None


def timeout_of(pods: Collection[Pod]) -> float | None:
    """Reads the pods' schedule timeout, in seconds."""
    return argo_seconds(_annotation(pods, names.SCHEDULE_TIMEOUT) or "")


def _annotation(pods: Collection[Pod], key: str) -> str | None:
    return agreed({pod.metadata.annotations.get(key) for pod in pods}, key)
