"""The fields of a Lease that regang reads and writes."""

import msgspec

from regang.kube.meta import Object, PartialStruct


class LeaseSpec(PartialStruct):
    """Who holds a Lease, and since when."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(Object):
    """A Kubernetes Lease."""

    spec: LeaseSpec = msgspec.field(default_factory=LeaseSpec)
