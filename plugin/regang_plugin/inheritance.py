"""Gives a pod template what Argo would give a pod of its own (workflowpod.go).

This happens here, with the namespace's own rights, so the controller lends a Gang nothing.
"""

import contextlib
import re
from typing import Any

from regang.api.template import PodTemplate, usable
from regang.argo.node_names import StepId
from regang.argo.workflow import Workflow
from regang_plugin import patching
from regang_plugin.protocol import Refusal

_PLACEMENT = ("nodeSelector", "affinity", "tolerations")
# The pod's field, and the Workflow's. A step's template uses the pod's name for it.
_FIELDS = {
    **{field: field for field in _PLACEMENT},
    "serviceAccountName": "serviceAccountName",
    "automountServiceAccountToken": "automountServiceAccountToken",
    "securityContext": "securityContext",
    "priorityClassName": "podPriorityClassName",
    "imagePullSecrets": "imagePullSecrets",
    "hostNetwork": "hostNetwork",
    "dnsPolicy": "dnsPolicy",
    "dnsConfig": "dnsConfig",
    "resources": "podResources",
    "resourceClaims": "resourceClaims",
}
_TAG = re.compile(r"\{\{\s*(=[^}]*|(?:workflow|inputs|steps|tasks|pod)\.[^}\s]*)\s*\}\}")


class NotYet(Exception):
    """Raised when the Gang cannot be made yet. The text says why."""


class Inheritance:
    """The settings that one step's members take from the step, its DAG and its workflow."""

    def __init__(
        self,
        workflow: Workflow,
        workflow_spec: dict[str, Any],
        step: dict[str, Any],
        step_id: StepId,
    ) -> None:
        self._workflow_spec = workflow_spec
        self._step = step
        self._variables = _variables(workflow, workflow_spec)
        for parameter in (step.get("inputs") or {}).get("parameters") or ():
            self._variables[f"inputs.parameters.{parameter['name']}"] = parameter.get("value", "")
        # Argo hands a step to its agent before it saves the Workflow.
        if workflow.spec.workflow_template_ref and workflow.running_spec is workflow.spec:
            raise NotYet("waiting for Argo to record the workflow's template")
        self._boundary = _placement_around(workflow, step_id.node_name)

    def apply(self, template: PodTemplate) -> None:
        """Adds the inherited settings to a pod template, in place.

        The nearest setting wins: the pod's, the step's, its DAG's, then the workflow's.
        """
        spec, step, workflow = template["spec"], self._step, self._workflow_spec
        for field, workflows_field in _FIELDS.items():
            choices = (step.get(field), self._boundary.get(field), workflow.get(workflows_field))
            found = next((each for each in choices if each not in (None, "", [], {})), None)
            if spec.get(field) is None and found is not None:
                spec[field] = found if found is choices[0] else self._resolved(found, field)

        aliases = self._resolved(workflow.get("hostAliases", []), "hostAliases")
        if aliases := aliases + (step.get("hostAliases") or []):
            spec["hostAliases"] = aliases + (spec.get("hostAliases") or [])
        self._add_volumes(spec)

        shared = self._resolved(workflow.get("podMetadata", {}), "podMetadata")
        for kind in ("labels", "annotations"):
            if inherited := shared.get(kind, {}) | (step.get("metadata") or {}).get(kind, {}):
                own = template["metadata"] = template.get("metadata") or {}
                own[kind] = inherited | (own.get(kind) or {})

        shared_patch = self._resolved(workflow.get("podSpecPatch"), "podSpecPatch")
        for patch in filter(None, (shared_patch, step.get("podSpecPatch"))):
            template["spec"] = patching.apply(template["spec"], patch)
        # A patch may have added mounts. If it broke the template, the caller reports that.
        with contextlib.suppress(ValueError):
            self._add_volumes(usable(template)["spec"])

    def _add_volumes(self, spec: dict[str, Any]) -> None:
        """Adds the volumes that a container uses, so that no member waits for any other claim."""
        workflow = self._workflow_spec
        own = spec.get("volumes") or []
        containers = spec["containers"] + (spec.get("initContainers") or [])
        wanted = {
            use["name"]
            for container in containers
            for use in (container.get("volumeMounts") or [])
            + (container.get("volumeDevices") or [])
        } - {volume["name"] for volume in own}
        claims = [
            {"name": name, "persistentVolumeClaim": {"claimName": "{{workflow.name}}-" + name}}
            for claim in workflow.get("volumeClaimTemplates", ())
            if (name := claim.get("metadata", {}).get("name"))
        ]
        of_step = self._step.get("volumes") or []
        for volume in of_step + workflow.get("volumes", []) + claims:
            if volume["name"] in wanted:
                wanted.remove(volume["name"])
                own.append(volume if volume in of_step else self._resolved(volume, "volumes"))
        if own:
            spec["volumes"] = own

    def _resolved(self, value: Any, field: str) -> Any:
        """Fills in the tags of a value from the Workflow, which is stored as it was written."""

        def lookup(tag: re.Match[str]) -> str:
            if tag[1] not in self._variables:
                raise Refusal(
                    f"{field}: a gang cannot inherit {tag[0][:200]} from the workflow; "
                    "move the field to the templates that need it, where Argo fills it in"
                )
            return self._variables[tag[1]]

        match value:
            case str():
                return _TAG.sub(lookup, value)
            case list():
                return [self._resolved(each, field) for each in value]
            case dict():
                return {
                    self._resolved(k, field): self._resolved(v, field) for k, v in value.items()
                }
        return value


def _placement_around(workflow: Workflow, node_name: str) -> dict[str, Any]:
    """Returns the placement that a step inherits from the DAG or Steps template around it."""
    groups = (each for each in workflow.templates() if each.dag or each.steps)
    if not any(group.placement for group in groups) or workflow.status.nodes_are_hidden:
        return {}
    nodes = workflow.status.nodes
    if (node := nodes.get(node_name)) is None:
        raise NotYet(f"waiting for Argo to record the step {node_name}")
    around = next((each for each in nodes.values() if each.id == node.boundary_id), None)
    template = workflow.template_of(around) if around else None
    return template.placement if template else {}


def _variables(workflow: Workflow, spec: dict[str, Any]) -> dict[str, str]:
    """Returns the values of the `{{workflow.*}}` tags that an inherited field may use."""
    meta = workflow.metadata
    outputs = workflow.status.outputs.parameters if workflow.status.outputs else ()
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
        **{f"outputs.parameters.{each.name}": each.value for each in outputs},
        **{f"parameters.{p.name}": p.value for p in workflow.running_spec.arguments.parameters},
    }
    return {f"workflow.{key}": str(value) for key, value in found.items() if value is not None}
