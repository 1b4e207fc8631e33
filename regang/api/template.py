"""Validates the parts of a Gang's pod template that we read. The API server checks the rest."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

PodTemplate = dict[str, Any]

MAX_TEMPLATE_BYTES = 256 * 1024
MAX_DEPTH = 32


class _Open(BaseModel):
    """A model that checks its own fields and accepts any others."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class _Named(_Open):
    """A list entry of which only the name is checked."""

    name: str


class _Resources(_Open):
    """A container's requests and limits."""

    requests: dict[str, str | int | float] | None = None
    limits: dict[str, str | int | float] | None = None


class _Container(_Named):
    """The fields of a container that regang reads or adds to."""

    env: list[_Named] | None = None
    volume_mounts: list[_Named] | None = None
    volume_devices: list[_Named] | None = None
    resources: _Resources | None = None


class _Spec(_Open):
    """The fields of a pod's spec that regang reads or must refuse."""

    containers: list[_Container] = Field(min_length=1)
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    host_aliases: list[Any] | None = None
    node_name: str | None = None
    restart_policy: str | None = None
    active_deadline_seconds: int | None = None

    @field_validator("node_name")
    @classmethod
    def _leaves_placing_to_us(cls, name: str | None) -> None:
        if name:
            raise ValueError("would bypass the gang scheduler; use a nodeSelector")

    @field_validator("restart_policy")
    @classmethod
    def _never_restarts(cls, policy: str | None) -> None:
        if policy not in (None, "Never"):
            raise ValueError("must be Never; a retryStrategy restarts the gang whole")


class _Metadata(_Open):
    """A pod's labels and annotations."""

    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Template(_Open):
    """A whole pod template."""

    model_config = ConfigDict(extra="forbid")

    metadata: _Metadata | None = None
    spec: _Spec


def usable(template: PodTemplate) -> PodTemplate:
    """Returns the template unchanged, or raises ValueError if a gang cannot use it."""
    check_bulk(template)
    _Template.model_validate(template)
    return template


def check_bulk(document: object) -> None:
    """Raises ValueError if a document is too large or too deep, as a cycle of YAML aliases is."""
    size = 0
    pending = [(document, 1)]
    while pending:
        value, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise ValueError(f"is nested more than {MAX_DEPTH} deep")
        size += 1 + len(value) if isinstance(value, str | list | dict) else 1
        if size > MAX_TEMPLATE_BYTES:
            raise ValueError(
                f"is larger than {MAX_TEMPLATE_BYTES // 1024} KiB; move data to a volume"
            )
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list):
            pending += ((each, depth + 1) for each in value)


_MENDS = {
    "missing": "is missing; add it",
    "extra_forbidden": "is not a field; check its spelling and indentation",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "int_parsing": "must be a whole number",
}


def describe(error: ValidationError, excused: Callable[[object], bool] = lambda _: False) -> str:
    """Words the errors on one line, each as `field: fix`. It skips values that are `excused`."""
    every = error.errors(include_url=False)
    counted = [e for e in every if e["type"] == "extra_forbidden" or not excused(e["input"])]
    faults = []
    for fault in counted[:5]:
        field = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in fault["loc"])
        mend = _MENDS.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
        mend = mend.replace("Input should", "must")
        if fault["type"] == "int_parsing":
            mend += f", not {fault['input']!r:.60}"
        faults.append(f"{field[1:200]}: {mend}" if field else mend)
    return "; ".join(faults)
