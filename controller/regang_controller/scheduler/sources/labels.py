"""Reads a gang that regang's own labels declare, and a lone pod, which has none of them."""

from collections.abc import Collection

import msgspec

from regang.api import names
from regang.kube.meta import Object, PartialStruct
from regang.kube.pods import Pod
from regang_controller.scheduler.placement.pod_sets import Topology
from regang_controller.scheduler.sources.declaration import Declaration, agreed, timeout_of


class _GangStatus(PartialStruct):
    succeeded_ranks: tuple[int, ...] = ()


class GangRecord(Object):
    """The part of a Gang that says which of its members have succeeded."""

    status: _GangStatus = msgspec.field(default_factory=_GangStatus)


def declare(pods: Collection[Pod], topology: Topology | None, succeeded: int) -> Declaration:
    """Reads a labelled gang. `succeeded` comes from its Gang object, if it has one."""
    size = agreed({pod.metadata.labels.get(names.GANG_SIZE) for pod in pods}, names.GANG_SIZE)
    if size is None:
        raise ValueError(f"its pods lack the label {names.GANG_SIZE}")
    if not size.isdecimal() or int(size) < 1:
        raise ValueError(f"{names.GANG_SIZE} must be a whole number above 0, not {size!r}")
    # A full count of successes would mean that a new run begins, but a Gang runs only once.
    return Declaration(int(size), {}, topology, timeout_of(pods), min(succeeded, int(size) - 1))


def declare_lone(pods: Collection[Pod], topology: Topology | None) -> Declaration:
    """Reads a pod that names no gang as a gang of one."""
    if any(names.GANG_SIZE in pod.metadata.labels for pod in pods):
        raise ValueError(f"the pod has {names.GANG_SIZE} but lacks the label {names.GANG}")
    return Declaration(1, {}, topology, timeout_of(pods))
