"""The parts of a Workflow from which members inherit."""

from collections.abc import Iterator
from typing import Any

import msgspec

from regang.argo.compressed_nodes import unpack_nodes
from regang.kube.meta import Object, PartialStruct


class _Reference(PartialStruct):
    name: str = ""
    template: str = ""
    cluster_scope: bool = False


class _Node(PartialStruct):
    name: str = ""
    boundary_id: str = msgspec.field(default="", name="boundaryID")
    template_name: str = ""
    template_ref: _Reference | None = None
    template_scope: str = ""


class _Parameter(PartialStruct):
    name: str = ""
    value: Any = None


class _Outputs(PartialStruct):
    parameters: list[_Parameter] = []


class _Status(PartialStruct):
    started_at: str | None = None
    nodes: dict[str, _Node] = {}
    compressed_nodes: bytes = b""
    offload_node_status_version: str = ""
    stored_templates: dict[str, dict[str, Any]] = {}
    stored_workflow_template_spec: dict[str, Any] | None = None
    outputs: _Outputs = msgspec.field(default_factory=_Outputs)


class Workflow(Object):
    spec: dict[str, Any] = {}
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def in_force(self) -> dict[str, Any]:
        """The spec, merged with that of a `workflowTemplateRef`."""
        return self.status.stored_workflow_template_spec or self.spec

    def templates(self) -> list[dict[str, Any]]:
        return [*self.in_force.get("templates", ()), *self.status.stored_templates.values()]

    def inline_templates(self) -> Iterator[dict[str, Any]]:
        holders = self.templates()
        while holders:
            holder = holders.pop()
            steps = [step for group in holder.get("steps") or () for step in group]
            for caller in steps + ((holder.get("dag") or {}).get("tasks") or []):
                if inline := caller.get("inline"):
                    holders.append(inline)
                    yield inline

    def boundary(self, node_name: str) -> dict[str, Any] | None:
        """The DAG or Steps template around a node. None if Argo has yet to record the node."""
        status = self.status
        nodes = status.nodes or unpack_nodes(status.compressed_nodes, _Node)
        if not nodes and (status.compressed_nodes or status.offload_node_status_version):
            return {}
        node = next((each for each in nodes.values() if each.name == node_name), None)
        if node is None:
            return None
        around = nodes.get(node.boundary_id, _Node())
        stored = f"{around.template_scope}/{around.template_name}"
        if reference := around.template_ref:
            scope = "cluster" if reference.cluster_scope else "namespaced"
            stored = f"{scope}/{reference.name}/{reference.template}"
        local = (t for t in self.in_force.get("templates", ()) if t["name"] == around.template_name)
        return self.status.stored_templates.get(stored) or next(local, {})

    def variables(self) -> dict[str, str]:
        meta, spec = self.metadata, self.in_force
        found = {
            "name": meta.name,
            "namespace": meta.namespace,
            "uid": meta.uid,
            "creationTimestamp": meta.creation_timestamp,
            "serviceAccountName": spec.get("serviceAccountName", ""),
            "mainEntrypoint": spec.get("entrypoint"),
            "priority": spec.get("priority"),
            **{f"labels.{key}": value for key, value in meta.labels.items()},
            **{f"annotations.{key}": value for key, value in meta.annotations.items()},
            **{f"outputs.parameters.{p.name}": p.value for p in self.status.outputs.parameters},
        }
        for parameter in spec.get("arguments", {}).get("parameters", ()):
            found[f"parameters.{parameter['name']}"] = parameter.get("value")
        return {f"workflow.{key}": str(value) for key, value in found.items() if value is not None}
