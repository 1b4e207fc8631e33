"""What Argo's executor would make of a pod: its main containers and its WorkflowTaskResult."""

import json
from contextlib import suppress
from dataclasses import dataclass

from regang_sandbox.api import Object
from regang_sandbox.nodes.programs import Output

_ARGO = "workflows.argoproj.io"
_COMPLETED = f"{_ARGO}/report-outputs-completed"


def variables(container: Object) -> dict[str, str]:
    return {entry["name"]: entry.get("value", "") for entry in container.get("env", ())}


def is_agent(pod: Object) -> bool:
    return bool(pod["metadata"].get("labels", {}).get(f"{_ARGO}/component") == "agent")


@dataclass(frozen=True)
class Step:
    """An Argo pod that has a `wait` container."""

    metadata: Object
    template: Object
    wants_result: bool

    @staticmethod
    def of(pod: Object) -> Step | None:
        spec, metadata = pod["spec"], pod["metadata"]
        wait = next((c for c in spec["containers"] if c["name"] == "wait"), None)
        if not wait or f"{_ARGO}/node-id" not in metadata.get("annotations", {}):
            return None
        template: Object = {}
        for container in spec.get("initContainers", ()):
            with suppress(KeyError, ValueError):  # a large template is offloaded to a ConfigMap
                template = json.loads(variables(container)["ARGO_TEMPLATE"])
        return Step(metadata, template, variables(wait).get("ARGO_INCLUDE_SCRIPT_OUTPUT") == "true")

    @property
    def mains(self) -> list[str]:
        members = self.template.get("containerSet", {}).get("containers", ())
        return [member["name"] for member in members] or ["main"]

    @property
    def source(self) -> str:
        return str(self.template.get("script", {}).get("source", ""))

    @property
    def results(self) -> str:
        namespace = self.metadata["namespace"]
        return f"/apis/argoproj.io/v1alpha1/namespaces/{namespace}/workflowtaskresults"

    @property
    def node_id(self) -> str:
        return str(self.metadata["annotations"][f"{_ARGO}/node-id"])

    def opened(self) -> Object:
        """The result as `wait` creates it when it starts."""
        workflow = self.metadata.get("labels", {}).get(f"{_ARGO}/workflow", "")
        owners = [
            {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}
            for owner in self.metadata.get("ownerReferences", ())
        ]
        return {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "WorkflowTaskResult",
            "metadata": {
                "name": self.node_id,
                "labels": {f"{_ARGO}/workflow": workflow, _COMPLETED: "false"},
                "ownerReferences": owners,
            },
        }

    def closed(self, output: Output) -> Object:
        """The patch with which `wait` reports the outputs as it exits."""
        outputs = dict(self.template.get("outputs", {}))
        if parameters := outputs.get("parameters"):
            outputs["parameters"] = [_filled(parameter, output) for parameter in parameters]
        if self.wants_result:
            outputs["result"] = output.log.removesuffix("\n")
        labels = {"metadata": {"labels": {_COMPLETED: "true"}}}
        return labels | {"outputs": outputs} if outputs else labels


def _filled(parameter: Object, output: Output) -> Object:
    source = parameter.get("valueFrom", {})
    value = output.files.get(source.get("path", ""), source.get("default", "simulated"))
    return {"value": value} | parameter
