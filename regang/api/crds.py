"""Generates the CustomResourceDefinitions from the models that validate them."""

from typing import Any

import msgspec
from pydantic import BaseModel

from regang.api import gang, incident, names, policy, resources

Json = dict[str, Any]

_POLICY_COLUMNS = [
    {"name": "Mode", "type": "string", "jsonPath": ".status.mode"},
    {"name": "Accepted", "type": "string", "jsonPath": ".status.conditions[0].status"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]
_ONLY_DEFAULT = {
    "rule": f"self.metadata.name == '{names.POLICY}'",
    "message": f"regang reads one policy, which must be named {names.POLICY}",
}


def definitions() -> list[Json]:
    """Returns the CRDs of ClusterRetryPolicy, Gang and Incident."""
    return [
        _definition(
            resources.POLICIES,
            "Cluster",
            "How regang treats failures across the cluster.",
            _parts(policy.PolicySpec, policy.PolicyStatus),
            _POLICY_COLUMNS,
            {"x-kubernetes-validations": [_ONLY_DEFAULT]},
        ),
        _definition(
            resources.GANGS,
            "Namespaced",
            "Pods that start together or not at all, and end as one.",
            _parts(gang.GangSpec, gang.GangStatus),
            gang.COLUMNS,
            {"required": ["spec"]},
        ),
        _definition(
            resources.INCIDENTS,
            "Namespaced",
            "The record of a failure that was the infrastructure's, or may have been.",
            {"spec": msgspec.json.schema(incident.IncidentSpec)},
            incident.COLUMNS,
            {"required": ["spec"]},
        ),
    ]


def _parts(spec: type[BaseModel], status: type[BaseModel]) -> dict[str, Json]:
    return {"spec": spec.model_json_schema(), "status": status.model_json_schema()}


def _definition(
    resource: resources.Resource,
    scope: str,
    description: str,
    parts: dict[str, Json],
    columns: list[Json],
    constraints: Json,
) -> Json:
    properties = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        **{name: _structural(part, part.get("$defs", {})) for name, part in parts.items()},
    }
    schema = {"type": "object", "description": description, "properties": properties}
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}} if "status" in parts else {},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema | constraints},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": scope,
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version],
        },
    }


def _structural(schema: Json, shared: Json) -> Json:
    """Rewrites a JSON schema without references, unions or nulls, which the API server refuses.

    Defaults stay in the models, so that a stored object holds only what its author wrote.
    """
    schema = {
        key: value for key, value in schema.items() if key not in ("title", "default", "$defs")
    }
    if reference := schema.pop("$ref", None):
        return _structural(shared[reference.rpartition("/")[2]] | schema, shared)
    if choices := [each for each in schema.pop("anyOf", ()) if each != {"type": "null"}]:
        if len(choices) == 1:
            return _structural(choices[0] | schema, shared)
        return schema | {"x-kubernetes-int-or-string": True}
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema:
        schema.setdefault("type", "string")
    if "items" in schema:
        schema["items"] = _structural(schema["items"], shared)
    if "properties" in schema:
        fields = schema["properties"].items()
        schema["properties"] = {name: _structural(field, shared) for name, field in fields}
    extra = schema.pop("additionalProperties", False)
    if extra is True:
        schema["x-kubernetes-preserve-unknown-fields"] = True
    elif extra:
        schema["additionalProperties"] = _structural(extra, shared)
    return schema
