"""Argo compresses a Workflow's nodes once the Workflow is larger than 1 MiB."""

import zlib
from typing import TypeVar

import msgspec

N = TypeVar("N")

_GZIP = 31
# A Workflow's author can write its status, and 1 MiB may unpack to a thousand.
_MOST_BYTES = 64 << 20


def unpack_nodes(compressed: bytes, node: type[N]) -> dict[str, N]:
    """Empty where they cannot be read, as with the zstd and Brotli that Argo 4.1 offers."""
    try:
        text = zlib.decompressobj(_GZIP).decompress(compressed, _MOST_BYTES)
        return msgspec.json.decode(text, type=dict[str, node])  # type: ignore[valid-type]
    except (zlib.error, msgspec.DecodeError, RecursionError):
        return {}
