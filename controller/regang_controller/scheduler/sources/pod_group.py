"""The PodGroup object, as far as Coscheduling's and Volcano's are read here."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from regang.api.gang import Phase
from regang.api.resources import Resource
from regang.kube.meta import Object, PartialStruct


class NetworkTopology(PartialStruct):
    """Volcano's rule on how far apart a group's pods may be."""

    mode: str = "hard"


class PodGroupSpec(PartialStruct):
    """A PodGroup's spec. Only Volcano has the fields after the first."""

    min_member: int = 0
    min_task_member: dict[str, int] = msgspec.field(default_factory=dict)
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[PartialStruct, ...] = ()


class PodGroupStatus(PartialStruct):
    """A PodGroup's status, which the PodGroup controller keeps."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    schedule_start_time: str | None = None


class PodGroup(Object):
    """A PodGroup of either API."""

    spec: PodGroupSpec = msgspec.field(default_factory=PodGroupSpec)
    status: PodGroupStatus = msgspec.field(default_factory=PodGroupStatus)

    @property
    def minimum(self) -> int:
        return max(self.spec.min_member, 1)


class PodGroupApi(NamedTuple):
    """What differs between one project's PodGroup and another's."""

    resource: Resource
    phases: Mapping[Phase, str]
    """Its word for each phase."""
    roles: Callable[[PodGroupSpec], Mapping[str, int]]
    """Reads the minimum for each role. Raises ValueError for a rule that is not modelled."""
