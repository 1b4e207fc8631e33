"""Defines ClusterRetryPolicy, the one object through which an operator configures regang."""

from typing import Annotated, Any, Literal, Self

import re2
from pydantic import AfterValidator, Field, model_validator

from regang.api import signals
from regang.api.model import Duration, Model
from regang.api.probe_template import usable_as_probe
from regang.api.template import PodTemplate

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
    """Describes the failures that a rule applies to. Every field that is set must match."""

    reason: Pattern | None = Field(
        default=None,
        description="An RE2 pattern for the reason of the pod, or of a failed or wedged container.",
    )
    message: Pattern | None = Field(
        default=None,
        description="An RE2 pattern for the message of the pod, or of a failed or wedged "
        "container.",
    )
    exit_codes: list[int] | None = Field(
        default=None,
        min_length=1,
        max_length=256,
        description="A failed container's exit code must be one of these.",
    )
    log: Pattern | None = Field(
        default=None,
        description="An RE2 pattern for the last lines of a failed container's output.",
    )

    @model_validator(mode="after")
    def _matches_on_something(self) -> Self:
        if not (self.reason or self.message or self.exit_codes or self.log):
            raise ValueError("set at least one of reason, message, exitCodes and log")
        return self


class Rule(Model):
    """An operator's own rule for classifying a failure."""

    name: str = Field(
        max_length=63,
        pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
        description="The name that verdicts and metrics show, as a DNS label.",
    )
    match: Match = Field(
        description="The failures that the rule covers. Set at least one field; all that are set "
        "must match."
    )
    cause: Literal["infrastructure", "user"] = Field(description="Whose fault such a failure is.")
    node_at_fault: bool = Field(
        default=False,
        description="Count the failure against the node. The cause must be `infrastructure`.",
    )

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
    """One test of a label."""

    key: LabelKey = Field(description="The label's key.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(
        description="How the label is tested."
    )
    values: list[LabelValue] = Field(default=[], description="The values for `In` and `NotIn`.")

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values; Exists and DoesNotExist take none")
        return self


class NamespaceSelector(Model):
    """Selects namespaces by their labels."""

    match_labels: dict[LabelKey, LabelValue] = Field(
        default={}, description="Labels that a namespace must have."
    )
    match_expressions: list[Requirement] = Field(
        default=[], description="Further tests that its labels must pass."
    )


def _known_signal(source: str) -> str:
    if not signals.is_known(source):
        raise ValueError(
            f"{source!r} is not a signal that regang reads; give a condition's type, such as "
            "GpuNvlinkWatch, or a label's key, such as autopilot.ibm.com/gpuhealth"
        )
    return source


class Probe(Model):
    """Says whether nodes are probed, and with which test."""

    enabled: bool = Field(
        default=True, description="If false, no node is probed, and a timer ends each quarantine."
    )
    template: Annotated[PodTemplate, AfterValidator(usable_as_probe)] | None = Field(
        default=None,
        description="The pod template of your own test, which passes by exiting 0. If unset, "
        "regang's image tests that a pod with devices can start.",
    )


class Quarantine(Model):
    """When a failing node is taken out of use, and for how long."""

    enabled: bool = Field(
        default=True, description="If false, only `regang quarantine` taints a node."
    )
    durations: list[Duration] = Field(
        default=["10m", "1h", "6h", "24h"],
        min_length=1,
        max_length=10,
        description="The length of a first quarantine, then of each repeat. The last one holds "
        "for all further repeats.",
    )
    suspect_for: Duration = Field(
        default="1h",
        description="How long a node is the scheduler's last choice after its quarantine.",
    )
    max_percent: int = Field(
        default=20,
        ge=1,
        le=100,
        description="The percentage of the nodes with a device that may be tainted, at once or "
        "within an hour.",
    )
    ignore_signals: list[Annotated[str, AfterValidator(_known_signal)]] = Field(
        default=[],
        max_length=100,
        description="Health agents' signals to disregard, by condition type or label key.",
    )
    probe: Probe = Field(
        default=Probe(), description="The pod that tests a node before its quarantine ends."
    )


class DefaultRetry(Model):
    """Retries for steps that have no retry strategy."""

    limit: int = Field(ge=1, le=100, description="The most times that each step runs again.")
    include_started: bool = Field(
        default=False,
        description="Also retry steps that had started, including those whose pod someone "
        "deletes. Set it only if every step is safe to repeat.",
    )


class Reservations(Model):
    """When room is kept for a gang that waits."""

    enabled: bool = Field(default=True, description="If false, no room is kept for any gang.")
    after: Duration | None = Field(
        default=None,
        description="How long a gang waits before room is kept for it. If unset, the controller's "
        "`--reserve-after` applies.",
    )
    duration: Duration | None = Field(
        default=None,
        description="The longest that room is kept for a waiting gang. If unset, the controller's "
        "`--reserve-for` applies.",
    )
    retry_duration: Duration = Field(
        default="15m",
        description="The longest that a failed gang's nodes are kept for its next attempt.",
    )


class Incidents(Model):
    """How much history is kept."""

    enabled: bool = Field(
        default=True, description="If false, no new Incident is written. Old ones still expire."
    )
    max_age: Duration = Field(
        default="720h", description="How long an Incident is kept after its last failure."
    )
    max_failures: int = Field(
        default=20_000,
        ge=1,
        le=100_000,
        description="The most failures that the cluster's Incidents hold. Past that, the "
        "namespace with the most loses its oldest.",
    )


class PolicySpec(Model):
    """How regang treats failures across the cluster."""

    mode: Literal["Enforce", "Observe"] = Field(
        default="Enforce",
        description="Observe records verdicts, node health and what regang would have done, but "
        "retries no step and taints no node.",
    )
    namespace_selector: NamespaceSelector | None = Field(
        default=None,
        description="A label selector for the namespaces that regang looks at. If unset, it looks "
        "at all.",
    )
    rules: list[Rule] = Field(
        default=[],
        max_length=MAX_RULES,
        description="Your own rules, which are tried in order before the built-in ones.",
    )
    quarantine: Quarantine = Field(
        default=Quarantine(), description="How nodes that fail pods are kept out of use."
    )
    reservations: Reservations = Field(
        default=Reservations(), description="How long room is kept idle for gangs."
    )
    incidents: Incidents = Field(
        default=Incidents(), description="The records of failures, which `regang report` adds up."
    )
    faulty_node_stall_timeout: Duration = Field(
        default="2m",
        description="How long a gang without a stall timeout may be silent while one of its nodes "
        "has a fatal signal or an unhealthy device. `0s` means for ever.",
    )
    default_retry: DefaultRetry | None = Field(
        default=None,
        description="Retries after infrastructure failures, for steps that have no retry "
        "strategy. Off if unset.",
    )
    unclear_retries: int | None = Field(
        default=None,
        ge=0,
        le=100,
        description="How often a gang or a lone step is retried after a failure whose cause is "
        "unclear, unless it says otherwise. If unset, a gang is retried once, and a lone step "
        "never.",
    )
    dead_node_timeout: Duration | None = Field(
        default=None,
        description="End the pods of a node that has been unreachable this long. They may still "
        "be running, beside their retries. If unset, regang waits until the node is "
        "deleted or tainted out-of-service, or until Kubernetes has evicted a gang's member whose "
        "peers have ended.",
    )


class PolicyStatus(Model):
    """Whether regang accepted the policy, and which one it is applying."""

    observed_generation: int | None = Field(
        default=None, description="The generation that regang last read."
    )
    conditions: list[dict[str, Any]] = Field(
        default=[], description="`Accepted`, which says whether the spec is valid, and if not, why."
    )
    mode: str | None = Field(default=None, description="The mode in force.")
    in_force: dict[str, Any] | None = Field(
        default=None, description="The spec that applies, which is the last valid one."
    )
