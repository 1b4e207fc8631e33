"""Reads a step's plugin body, and makes a Gang of it."""

import contextlib
import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from pydantic import ValidationError

from regang.api import names, resources
from regang.api.durations import argo_seconds
from regang.api.gang import GangSpec
from regang.api.template import describe
from regang.argo.node_names import StepId
from regang.argo.templates import Template
from regang.argo.workflow import Workflow
from regang.groups import plugin_step, pod_metadata
from regang.kube.meta import PartialStruct
from regang_plugin.inheritance import Inheritance
from regang_plugin.protocol import Call, Refusal

MAX_BODY_BYTES = 512 * 1024

_BAD_ID = (
    'plugin.gang: id: set it to "{{node.name}}/{{retries}}", '
    "which tells loop items and attempts apart"
)


class _Body(PartialStruct):
    """A plugin body, of which only the id is read."""

    id: Any = None


class Step:
    """The gang step that a call is about.

    It reads only the id at first, since most calls just ask how a gang is doing.
    """

    def __init__(self, call: Call, body: msgspec.Raw) -> None:
        self.workflow = call.workflow.metadata
        self._template = call.template
        self._body = body
        if not (self.workflow.name and self.workflow.namespace and self.workflow.uid):
            raise Refusal("the call lacks the workflow's name, namespace or uid")
        if len(body) > MAX_BODY_BYTES:
            limit = f"{MAX_BODY_BYTES // 1024} KiB"
            raise Refusal(f"plugin.gang: is larger than {limit}; move data to a volume")
        text = _decode(body, _Body).id
        if not isinstance(text, str) or not (parsed := StepId.parse(text)):
            raise Refusal(_BAD_ID)
        self.id = parsed
        self._id_text = text
        self.reruns = 0
        """How many of the step's Gangs defaultRetry has replaced."""

    @property
    def gang_name(self) -> str:
        digest = hashlib.sha256(f"{self.workflow.uid}/{self._id_text}".encode()).hexdigest()
        name = f"{self.workflow.name[:40].rstrip('.-')}-{digest[:12]}"
        return f"{name}-rerun{self.reruns}" if self.reruns else name

    def spec(self) -> GangSpec:
        """Validates the body, and raises Refusal if it is wrong."""
        body = _decode(self._body, dict[str, Any])
        del body["id"]
        spec = _validated(body, "plugin.gang")
        with _refusing("plugin.gang: "):
            if spec.topology:
                plugin_step.topology_annotation(spec.topology.model_dump(exclude_none=True))
        for index, (role, _) in enumerate(spec.ranked_roles()):
            with _refusing(f"plugin.gang: {f'roles[{index}].' if spec.roles else ''}template."):
                plugin_step.check_pod(role.template)
        return spec

    def gang(self, workflow: Workflow, workflow_spec: dict[str, Any]) -> dict[str, Any]:
        """Builds the Gang to create. `workflow_spec` is the workflow's whole running spec."""
        template = _decode(self._template, dict[str, Any])
        _check_id_is_its_own(template.get("name"), workflow)
        with _refusing(""):
            plugin_step.check_step(template, workflow_spec.get("templateDefaults") or ())
        spec = self.spec().model_dump(exclude_none=True)
        inheritance = Inheritance(workflow, workflow_spec, template, self.id)
        for holder in spec.get("roles") or [spec]:
            inheritance.apply(holder["template"])
        if deadline := template.get("activeDeadlineSeconds"):
            spec.setdefault("activeDeadlineSeconds", deadline)
        checked = _validated(spec, "plugin.gang, with what it inherits")
        for role, _ in checked.ranked_roles():
            _check_inherited_metadata(role.template.get("metadata") or {})

        annotations = {names.STEP_ID: self._id_text, names.RUN: workflow.status.started_at or ""}
        if self.reruns:
            annotations[names.RERUN] = str(self.reruns)
        if timeout := template.get("timeout"):
            if (limit := argo_seconds(str(timeout))) is None:
                raise Refusal("timeout: write a duration such as 90s, 10m or 1h30m")
            annotations[names.STEP_TIMEOUT] = str(math.ceil(limit))
        owner = {
            "apiVersion": resources.WORKFLOWS.api_version,
            "kind": resources.WORKFLOWS.kind,
            "name": self.workflow.name,
            "uid": self.workflow.uid,
            "controller": True,
        }
        labels = {names.ARGO_WORKFLOW: self.workflow.name, names.WORKFLOW_UID: self.workflow.uid}
        return {
            "apiVersion": resources.GANGS.api_version,
            "kind": resources.GANGS.kind,
            "metadata": {
                "name": self.gang_name,
                "labels": labels,
                "annotations": annotations,
                "ownerReferences": [owner],
            },
            "spec": checked.model_dump(exclude_none=True),
        }


@contextlib.contextmanager
def _refusing(where: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Refusal(f"{where}{error}") from None


def _check_inherited_metadata(metadata: dict[str, Any]) -> None:
    """Refuses a wrong inherited key. A valid one may be meant for the workflow's other pods."""
    labels, annotations = (metadata.get(kind) or {} for kind in ("labels", "annotations"))
    if mistake := pod_metadata.mistake(labels.items(), annotations.items()):
        raise Refusal(f"podMetadata or templateDefaults: {mistake}")


def _check_id_is_its_own(name: str | None, workflow: Workflow) -> None:
    """Refuses an id that steps could share, since all but one of them would never run."""
    if not name or _written_ids(name, workflow.inline_templates()):
        raise Refusal(
            "plugin.gang: Argo gives an inline template its parent's name, so its steps cannot "
            "be told apart; move it to spec.templates"
        )
    if not all(
        "node.name" in each and "retries" in each
        for each in _written_ids(name, workflow.templates())
    ):
        raise Refusal(_BAD_ID)


def _written_ids(name: str, templates: Iterable[Template]) -> list[str]:
    """Returns the ids of the gang templates of that name, before Argo fills in their tags."""
    bodies = ((each.plugin or {}).get("gang") for each in templates if each.name == name)
    return [str(body.get("id")) for body in bodies if isinstance(body, dict)]


def _decode(raw: msgspec.Raw, into: Any) -> Any:
    try:
        return msgspec.json.decode(raw, type=into)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(
            f"plugin.gang: must be a mapping of id, replicas and template: {error}"
        ) from None
    except RecursionError:
        raise Refusal("plugin.gang: is nested too deeply") from None


def _validated(spec: dict[str, Any], where: str) -> GangSpec:
    try:
        return GangSpec.model_validate(spec)
    except ValidationError as error:
        raise Refusal(f"{where}: {describe(error)}") from None
