"""Reads and writes `status.compressedNodes`, where Argo keeps the nodes of a large Workflow."""

import base64
import gzip
import zlib

import msgspec

_GZIP = 31
# A Workflow's author can write its status, and 1 MiB of gzip can hold a gigabyte of text.
MAX_BYTES = 64 << 20


def unpack_nodes[N](compressed: str, node: type[N], limit: int = MAX_BYTES) -> dict[str, N]:
    """Returns the nodes by id.

    Raises ValueError if they are damaged, take more than `limit` bytes, or use the zstd or Brotli
    that Argo 4.1 offers.
    """
    try:
        text = zlib.decompressobj(_GZIP).decompress(base64.b64decode(compressed), limit)
        return msgspec.json.decode(text, type=dict[str, node])  # type: ignore[valid-type]
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"cannot unpack the workflow's compressed nodes: {error}") from error


def pack_nodes(nodes: object) -> str:
    """Compresses the nodes as Argo does."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(nodes), compresslevel=6)).decode()
