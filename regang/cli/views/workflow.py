"""The record that Argo keeps of a workflow's run."""

import base64
import zlib

import msgspec

from regang.kube.meta import Object, PartialStruct

MAX_NODES_BYTES = 256 << 20


class Step(PartialStruct):
    """What Argo calls a node."""

    id: str = ""
    name: str = ""
    type: str = ""
    phase: str = ""
    message: str = ""
    boundary_id: str = msgspec.field(default="", name="boundaryID")
    host_node_name: str = ""
    started_at: str | None = None
    finished_at: str | None = None


class _Spec(PartialStruct):
    shutdown: str = ""


class _Status(PartialStruct):
    phase: str = ""
    message: str = ""
    nodes: dict[str, Step] = msgspec.field(default_factory=dict)
    compressed_nodes: str = ""
    offload_node_status_version: str = ""


class Workflow(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    def steps(self) -> dict[str, Step]:
        """By id. Empty if Argo has moved them to its database. Raises ValueError."""
        if not self.status.compressed_nodes:
            return self.status.nodes
        try:
            packed = base64.b64decode(self.status.compressed_nodes)
            unpacked = zlib.decompressobj(wbits=31).decompress(packed, MAX_NODES_BYTES)
            return msgspec.json.decode(unpacked, type=dict[str, Step])
        except (ValueError, zlib.error, msgspec.DecodeError) as error:
            raise ValueError(f"cannot unpack the workflow's compressed nodes: {error}") from error
