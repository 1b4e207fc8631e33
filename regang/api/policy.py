"""ClusterRetryPolicy: the one object through which an operator steers regang."""

from typing import Annotated, Any, Literal, Self

import re2
from pydantic import AfterValidator, Field, model_validator

from regang.api import signals
from regang.api.model import Duration, Model

MAX_RULES = 100


def _compilable(pattern: str) -> str:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode(errors='replace')}") from None
    return pattern


Pattern = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_compilable)]


class Match(Model):
    """Every field that is set must match."""

    reason: Pattern | None = Field(
        default=None, description="RE2 pattern, searched for in the pod's or a container's reason."
    )
    message: Pattern | None = Field(
        default=None, description="RE2 pattern, searched for in the pod's or a container's message."
    )
    exit_codes: list[int] | None = Field(
        default=None, min_length=1, max_length=256, description="Exit codes of a failed container."
    )
    log: Pattern | None = Field(
        default=None, description="RE2 pattern, searched for in a failed container's last lines."
    )

    @model_validator(mode="after")
    def _matches_on_something(self) -> Self:
        if not (self.reason or self.message or self.exit_codes or self.log):
            raise ValueError("set at least one of reason, message, exitCodes and log")
        return self


class Rule(Model):
    name: str = Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    match: Match
    cause: Literal["infrastructure", "user"]
    node_at_fault: bool = Field(default=False, description="Count the failure against the node.")

    @model_validator(mode="after")
    def _blames_one_party(self) -> Self:
        if self.node_at_fault and self.cause == "user":
            raise ValueError("nodeAtFault needs cause: infrastructure")
        return self


# The API server would refuse the whole webhook configuration for one malformed label.
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def _label_key(key: str) -> str:
    shaped = re2.fullmatch(rf"({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}", key)
    if not shaped or key.find("/") > 253:
        raise ValueError("not a label's key, such as team or example.com/team")
    return key


LabelKey = Annotated[str, AfterValidator(_label_key)]
LabelValue = Annotated[str, Field(pattern=rf"^({_NAME})?$")]


class Requirement(Model):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[LabelValue] = []

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values; Exists and DoesNotExist take none")
        return self


class NamespaceSelector(Model):
    match_labels: dict[LabelKey, LabelValue] = {}
    match_expressions: list[Requirement] = []


def _known_signal(source: str) -> str:
    if not signals.is_known(source):
        raise ValueError(
            f"{source!r} is not a signal that regang reads; give a condition's type, such as "
            "GpuNvlinkWatch, or a label's key, such as autopilot.ibm.com/gpuhealth"
        )
    return source


class Quarantine(Model):
    enabled: bool = Field(default=True, description="If false, only an operator's hold taints.")
    durations: list[Duration] = Field(
        default=["10m", "1h", "6h", "24h"],
        min_length=1,
        max_length=10,
        description="The length of a first quarantine, then of each repeat.",
    )
    suspect_for: Duration = Field(
        default="1h", description="How long a node is used last once its quarantine has ended."
    )
    max_percent: int = Field(
        default=20,
        ge=1,
        le=100,
        description="The share of the nodes with a device that may be tainted, at once or an hour.",
    )
    ignore_signals: list[Annotated[str, AfterValidator(_known_signal)]] = Field(
        default=[],
        max_length=100,
        description="Health agents' signals to disregard, by condition type or label key.",
    )


class DefaultRetry(Model):
    limit: int = Field(ge=1, le=100, description="Retries of each step.")
    include_started: bool = Field(
        default=False,
        description="Also retry steps that had begun to run. They must be repeatable.",
    )


class PolicySpec(Model):
    mode: Literal["Enforce", "Observe"] = Field(
        default="Enforce", description="Observe records what regang would do, and does none of it."
    )
    namespace_selector: NamespaceSelector | None = Field(
        default=None, description="The namespaces whose workflows regang looks at. Default: all."
    )
    rules: list[Rule] = Field(
        default=[], max_length=MAX_RULES, description="Tried in order, ahead of the built-in rules."
    )
    quarantine: Quarantine = Quarantine()
    default_retry: DefaultRetry | None = Field(
        default=None, description="Retries of infrastructure faults, for steps with no strategy."
    )
    dead_node_timeout: Duration | None = Field(
        default=None,
        description="End the pods of a node that has been unreachable this long, although it may "
        "still be running them. Default: wait until the node is deleted or tainted out-of-service.",
    )


class PolicyStatus(Model):
    observed_generation: int | None = None
    conditions: list[dict[str, Any]] = []
    mode: str | None = Field(default=None, description="The mode in force.")
    in_force: dict[str, Any] | None = Field(default=None, description="The spec that applies.")
