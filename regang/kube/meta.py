"""Defines what all Kubernetes objects share. Our structs hold only the fields that we read."""

from datetime import UTC, datetime

import msgspec

Key = tuple[str, str]


class PartialStruct(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """The base of structs that decode some of an object's fields and skip the rest.

    Decoded JSON holds no cycles, so the garbage collector need not track it.
    """


class Owner(PartialStruct):
    """An entry of `ownerReferences`."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(PartialStruct):
    """An object's `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()


class Object(PartialStruct):
    """Any Kubernetes object, of which only the metadata is read."""

    metadata: Meta = msgspec.field(default_factory=Meta)

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    def owner(self, kind: str) -> Owner | None:
        return next((ref for ref in self.metadata.owner_references if ref.kind == kind), None)


class Condition(PartialStruct):
    """An entry of `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


def epoch(stamp: str) -> float:
    """Converts a Kubernetes timestamp to seconds since 1970."""
    return datetime.fromisoformat(stamp).timestamp()


def timestamp(seconds: float) -> str:
    """Formats a time as Kubernetes does. Later times also sort later as text."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
