"""Applies Argo's `podSpecPatch`, a strategic merge patch, to a pod's spec."""

from collections import deque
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
    """Returns the spec with the patch applied."""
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
            # If no container is named `main`, a patch for `main` applies to the first.
            if kind == "containers":
                patched[kind].sort(key=lambda container: container["name"] not in own)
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
        return _merged_list(base or [], patch, key)
    return patch


def _merged_list(base: list[Any], patch: list[Any], key: str) -> list[Any]:
    """Merges in Kubernetes' order, which decides what `$(NAME)` sees and when init containers run.

    The patch's entries keep their order. Each goes ahead of every other that was not before it.
    """
    own = {entry[key]: entry for entry in base}
    named = {entry[key] for entry in patch}
    place = {name: index for index, name in enumerate(own)}
    others = deque(name for name in own if name not in named)
    result: dict[object, Any] = {}
    for entry in (each for each in patch if _DELETE not in each.items()):
        name = entry[key]
        while others and place.get(name, -1) > place[others[0]]:
            other = others.popleft()
            result[other] = own[other]
        result[name] = _merged(result.get(name, own.get(name)), entry, "")
    return list((result | {name: own[name] for name in others}).values())
