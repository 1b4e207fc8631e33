"""Applies Argo's `podSpecPatch`, a strategic merge patch, to a pod's spec."""

from typing import Any

import yaml

from regang.api.template import check_bulk
from regang_plugin.protocol import Refusal

# The lists that merge, and by which key (k8s.io/api/core/v1). All others are replaced.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "resourceClaims": "name",
    "schedulingGates": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_ARGOS_OWN = {"init", "wait", "supervisor"}
_DELETE = ("$patch", "delete")


def apply(spec: dict[str, Any], text: str) -> dict[str, Any]:
    try:
        patch = yaml.safe_load(text) or {}
        check_bulk(patch)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise Refusal(f"podSpecPatch: {' '.join(str(error).split())}") from None
    if not isinstance(patch, dict):
        raise Refusal("podSpecPatch: must be a mapping")
    patched: dict[str, Any] = _merged(spec, patch, "")
    # A patch for one of Argo's own containers, such as `wait`, has nothing to apply to.
    for kind in ("containers", "initContainers"):
        if isinstance(patched.get(kind), list):
            own = [container["name"] for container in spec.get(kind) or ()]
            added = {c["name"] for c in patched[kind] if "image" in c} - _ARGOS_OWN
            patched[kind] = [c for c in patched[kind] if c["name"] in {*own, *added}]
    return patched


def _merged(base: Any, patch: Any, field: str) -> Any:
    if isinstance(patch, dict):
        replaces = patch.get("$patch") == "replace" or not isinstance(base, dict)
        result = {} if replaces else dict(base)
        for key, value in patch.items():
            if value is None:
                result.pop(key, None)
            elif key != "$patch":
                result[key] = _merged(result.get(key), value, key)
        return result
    if isinstance(patch, list) and (key := _MERGE_KEYS.get(field)):
        entries = (base or []) + patch
        if not all(isinstance(e, dict) and isinstance(e.get(key), str | int) for e in entries):
            raise Refusal(f"podSpecPatch: each entry of {field} needs a {key}")
        result = {entry[key]: entry for entry in base or ()}
        for entry in patch:
            if _DELETE in entry.items():
                result.pop(entry[key], None)
            else:
                result[entry[key]] = _merged(result.get(entry[key]), entry, "")
        return list(result.values())
    return patch
