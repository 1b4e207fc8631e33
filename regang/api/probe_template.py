"""Checks the parts of a probe's pod template that regang reads or sets itself."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from regang.api.template import PodTemplate, check_bulk

# These decide where the pod runs, and whom it could evict.
_SET_BY_REGANG = (
    "affinity",
    "nodeName",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "schedulerName",
    "schedulingGates",
)


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True, extra="allow")


class _Resources(_Part):
    limits: dict[str, Any] = {}


class _Container(_Part):
    name: str
    image: str
    resources: _Resources = _Resources()


class _Spec(_Part):
    containers: list[_Container] = Field(min_length=1)
    init_containers: list[_Container] = []
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    restart_policy: str = Field(default="Never", pattern="^Never$")
    active_deadline_seconds: int = Field(default=1, ge=1, le=86400)

    @model_validator(mode="after")
    def _leaves_placing_to_us(self) -> _Spec:
        if given := [field for field in _SET_BY_REGANG if field in (self.model_extra or {})]:
            raise ValueError(f"remove {', '.join(given)}; regang decides where a probe runs")
        return self


class _Metadata(_Part):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(_Part):
    model_config = ConfigDict(extra="forbid")

    metadata: _Metadata = _Metadata()
    spec: _Spec


def usable_as_probe(template: PodTemplate) -> PodTemplate:
    check_bulk(template)
    _Template.model_validate(template)
    return template
