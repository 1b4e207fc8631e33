"""Adds to a ResourceClaim without encoding it again.

The API server compares a driver's configuration byte for byte, and calls it immutable. A patch
sorts its keys and drops its spaces, so it is refused. Protobuf keeps those bytes, and merges a
field that is appended to a message into the one that is there.
"""

from collections.abc import Iterable

from regang.kube.dra import Consumer

CONTENT_TYPE = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
# The numbers of the fields in Kubernetes' generated.proto files.
_RAW = 2
_METADATA, _RESOURCE_VERSION, _FINALIZERS = 1, 6, 14
_STATUS, _RESERVED_FOR = 3, 2
_RESOURCE, _NAME, _UID = 3, 4, 5


def finalizer(name: str) -> bytes:
    """Encodes one more finalizer."""
    return _field(_METADATA, _field(_FINALIZERS, name.encode()))


def reserved_for(consumers: Iterable[Consumer]) -> bytes:
    """Encodes more entries of `status.reservedFor`."""
    entries = (
        _field(_RESOURCE, each.resource.encode())
        + _field(_NAME, each.name.encode())
        + _field(_UID, each.uid.encode())
        for each in consumers
    )
    return _field(_STATUS, b"".join(_field(_RESERVED_FOR, each) for each in entries))


def appended(stored: bytes, fields: bytes, resource_version: str) -> bytes:
    """Returns the API server's encoding with the fields added, as an update of that version."""
    fields += _field(_METADATA, _field(_RESOURCE_VERSION, resource_version.encode()))
    # Each field of the envelope has a tag of one byte, and a length.
    parts, at = [_MAGIC], len(_MAGIC)
    while at < len(stored):
        number, (length, start) = stored[at] >> 3, _read_varint(stored, at + 1)
        at = start + length
        parts.append(_field(number, stored[start:at] + (fields if number == _RAW else b"")))
    return b"".join(parts)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the number that starts there, and where it ends."""
    if data[at] < 128:
        return data[at], at + 1
    rest, end = _read_varint(data, at + 1)
    return data[at] & 127 | rest << 7, end
