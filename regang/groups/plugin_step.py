"""Refuses what a plugin step asks for and its gang would not do. Hera and the plugin share this."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from regang.api import names
from regang.groups import pod_metadata

# The fields of a template that Argo itself applies to a plugin step.
_BY_ARGO = {
    "annotations",
    "inputs",
    "memoize",
    "metrics",
    "name",
    "plugin",
    "retryStrategy",
    "synchronization",
}
# The fields that the plugin hands on to the Gang or its members.
_BY_THE_PLUGIN = {
    "activeDeadlineSeconds",
    "affinity",
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "hostAliases",
    "hostNetwork",
    "imagePullSecrets",
    "metadata",
    "nodeSelector",
    "podSpecPatch",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "securityContext",
    "serviceAccountName",
    "timeout",
    "tolerations",
    "volumes",
}
# What a gang does anyway.
_AS_IT_IS = {
    "archiveLocation": {"archiveLogs": False},
    "daemon": False,
    "failFast": True,
    "restartPolicy": "Never",
    "schedulerName": names.SCHEDULER,
}
_NO_ARTIFACTS = (
    "a plugin step has no artifacts, and no output but its result; use @gang, or a volume"
)
MENDS = {
    "archiveLocation": "Argo archives nothing of a plugin step; remove it, or use @gang",
    "daemon": "a gang cannot be a daemon; remove it, and run the gang beside the steps that use it",
    "executor": "a plugin step's members have no Argo executor; remove it",
    "failFast": "a gang always ends once it has too few members; remove it",
    "hostname": "regang names each member after its rank; remove it",
    "initContainers": "move them to initContainers in the gang's pod template",
    "outputs": _NO_ARTIFACTS,
    "parallelism": "a gang's members all run at once; remove it, or set it on the DAG or Steps",
    "restartPolicy": "must be Never; a retry strategy restarts the gang whole",
    "schedulerName": "regang's own scheduler places the members; remove it",
    "sidecars": "move them to containers in the gang's pod template, after the one named main",
    "subdomain": "regang gives the members a Service of their own; remove it",
}
_SET_BY_REGANG = ("hostname", "restartPolicy", "schedulerName", "subdomain")
_FIELD_FOR = {
    names.SCHEDULE_TIMEOUT: "scheduleTimeout",
    names.STALL_TIMEOUT: "stallTimeout",
    names.STALL_INITIAL_DELAY: "stallInitialDelay",
    names.PROGRESS_PATTERN: "progressPattern",
    names.TOPOLOGY_PREFERRED: "topology",
    names.TOPOLOGY_REQUIRED: "topology",
    names.UNCLEAR_RETRIES: "unclearRetries",
}


def check_step(step: Mapping[str, Any], defaults: Collection[str] = ()) -> None:
    """Raises ValueError for a field of the Argo template that would have no effect.

    Args:
        step: The template, as Argo sends it.
        defaults: The fields in `templateDefaults`. They are meant for the steps that they suit.
    """
    ignored = step.keys() - _BY_ARGO - _BY_THE_PLUGIN - (set(defaults) - {"daemon"})
    _refuse(step, sorted(ignored))
    if (step.get("inputs") or {}).get("artifacts"):
        raise ValueError(f"inputs: {_NO_ARTIFACTS}")
    if "metadata" not in defaults:
        _check_metadata(step.get("metadata") or {})
    if "podSpecPatch" not in defaults:
        _refuse(_parsed(step.get("podSpecPatch") or ""), _SET_BY_REGANG, "podSpecPatch: ")


def check_pod(template: Mapping[str, Any]) -> None:
    """Raises ValueError for a field of a member's pod template that would have no effect."""
    metadata = template.get("metadata") or {}
    _refuse(metadata, sorted(metadata.keys() - {"labels", "annotations"}), "metadata.")
    _check_metadata(metadata)
    _refuse(template["spec"], _SET_BY_REGANG, "spec.")


def topology_annotation(topology: object) -> dict[str, str]:
    """Returns the annotation that asks for this topology. Its label may be an Argo tag."""
    given = topology if isinstance(topology, dict) else {}
    match [item for item in given.items() if item[1] is not None]:
        case [("required" | "preferred" as kind, str(label))]:
            if "{{" in label or pod_metadata.is_label_key(label):
                required = kind == "required"
                return {names.TOPOLOGY_REQUIRED if required else names.TOPOLOGY_PREFERRED: label}
    raise ValueError(
        'topology: write either {"required": label} or {"preferred": label}, with the key of a '
        f"node label such as topology.kubernetes.io/zone, not {topology!r:.200}"
    )


def _refuse(holder: Mapping[str, Any], fields: Collection[str], prefix: str = "") -> None:
    for field in fields:
        if holder.get(field) not in (None, "", [], {}, _AS_IT_IS.get(field)):
            mend = MENDS.get(field, "has no effect on a gang; remove it")
            raise ValueError(f"{prefix}{field[:100]}: {mend}")


def _check_metadata(metadata: Mapping[str, Any]) -> None:
    """The members get their keys under `regang.io/` from the gang's fields alone."""
    labels, annotations = (metadata.get(kind) or {} for kind in ("labels", "annotations"))
    for key in (*labels, *annotations):
        if key in pod_metadata.KNOWN:
            mend = f"use the gang's {_FIELD_FOR[key]}" if key in _FIELD_FOR else "remove it"
            raise ValueError(f"metadata: {key} has no effect on a plugin step; {mend}")
    if mistake := pod_metadata.mistake(labels.items(), annotations.items()):
        raise ValueError(f"metadata: {mistake}")


def _parsed(patch: str) -> Mapping[str, Any]:
    """A patch that is no mapping is refused when it is applied, with its tags filled in."""
    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
        if isinstance(parsed := yaml.safe_load(patch), dict):
            return parsed
    return {}
