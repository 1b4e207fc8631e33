"""Defines the Gang resource: pods that start together or not at all, and end as one."""

import math
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from regang.api.durations import argo_seconds
from regang.api.model import Model
from regang.api.policy import Pattern
from regang.api.template import PodTemplate, usable

MAX_SIZE = 4096
MAX_ROLES = 16
MAX_RETRIES = 100


_LONGEST = 2**31 - 1
_INT_OR_STRING = WithJsonSchema({"anyOf": [{"type": "integer"}, {"type": "string"}]})


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a whole number")
    return value


def _in_seconds(value: object) -> object:
    if isinstance(value, str):
        if (seconds := argo_seconds(value)) is None:
            raise ValueError("write a number of seconds, or a duration such as 90s, 10m or 1h30m")
        return math.ceil(seconds)
    return _not_a_flag(value)


# Argo's parameters are text, so a number may arrive as a string.
Count = Annotated[int, Field(ge=1, le=MAX_SIZE), BeforeValidator(_not_a_flag), _INT_OR_STRING]
Seconds = Annotated[int, Field(ge=1, le=_LONGEST), BeforeValidator(_in_seconds), _INT_OR_STRING]
Retries = Annotated[int, Field(ge=0, le=MAX_RETRIES), BeforeValidator(_not_a_flag), _INT_OR_STRING]
Template = Annotated[PodTemplate, AfterValidator(usable)]
NodeLabel = Annotated[str, Field(max_length=317, pattern=r"^([-a-z0-9.]+/)?[-A-Za-z0-9_.]+$")]


class Phase(StrEnum):
    """The stage that a gang has reached.

    Error is the infrastructure's failure, and Failed the user's.
    """

    PENDING = "Pending"
    SCHEDULING = "Scheduling"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    ERROR = "Error"

    @property
    def final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.ERROR)


class Role(Model):
    """One kind of member, such as a launcher or a worker."""

    name: str = Field(
        max_length=63,
        pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
        description="The role's name, as a DNS label.",
    )
    replicas: Count = Field(default=1, description="The number of members in this role.")
    template: Template = Field(description="The pod template of this role's members.")


class Topology(Model):
    """Asks for members to be placed close together."""

    required: NodeLabel | None = Field(
        default=None,
        description="A node label. All members get nodes that have the same value for it.",
    )
    preferred: NodeLabel | None = Field(
        default=None,
        description="A node label. The members get nodes with the same value for it if they fit "
        "there.",
    )

    @model_validator(mode="after")
    def _names_a_label(self) -> Self:
        if not (self.required or self.preferred):
            raise ValueError("set required or preferred to a node label")
        return self


class GangSpec(Model):
    """The members of a gang, and the limits on its run."""

    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {"rule": "self == oldSelf", "message": "a Gang's spec cannot be changed"}
            ]
        }
    )

    replicas: Count | None = Field(
        default=None, description=f"The number of members, up to {MAX_SIZE:,}."
    )
    template: Template | None = Field(default=None, description="The members' pod template.")
    roles: list[Role] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_ROLES,
        description="Several kinds of member, in place of `replicas` and `template`. Ranks follow "
        "this order.",
    )
    min_member: Count | None = Field(
        default=None,
        description="The fewest members that can do the work; all of them if unset. The gang "
        "starts with this many, rank 0 among them, and the rest join as room appears. "
        "A lost member is not replaced.",
    )
    succeed_when: str | None = Field(
        default=None,
        max_length=63,
        description="The name of a role. The gang succeeds when that role's members have, and "
        "fails when one of them does. They get a hostfile.",
    )
    schedule_timeout: Seconds | None = Field(
        default=None, description="End as Error if the members have no nodes after this long."
    )
    active_deadline_seconds: Seconds | None = Field(
        default=None, description="End as Failed this long after the members got their nodes."
    )
    stall_timeout: Seconds | None = Field(
        default=None, description="Stop the gang if no member has written output for this long."
    )
    stall_initial_delay: Seconds | None = Field(
        default=None,
        description="How long after its start the gang is spared by `stallTimeout`. If unset, its "
        "first output may take three times `stallTimeout`.",
    )
    progress_pattern: Pattern | None = Field(
        default=None,
        description="An RE2 pattern. Only the lines that contain a match count as output for "
        "`stallTimeout`.",
    )
    topology: Topology | None = Field(
        default=None,
        description="Keeps the members together, as in one rack. Set either `required` or "
        "`preferred`.",
    )
    unclear_retries: Retries | None = Field(
        default=None,
        description="How often to end as Error, and so be retried, after a failure whose cause is "
        "unclear. If unset, the policy's `unclearRetries` applies, or else 1.",
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.roles and (self.replicas or self.template):
            raise ValueError("roles: remove replicas and template, which each role has for itself")
        if not self.roles and not (self.replicas and self.template):
            missing = "template" if self.replicas else "replicas"
            raise ValueError(f"{missing}: is missing; set replicas and template, or roles")
        named = [role.name for role in self.roles or ()]
        if len(set(named)) < len(named):
            raise ValueError("roles: give each role a name of its own")
        if self.size > MAX_SIZE:
            raise ValueError(f"roles: {self.size} members in all; the limit is {MAX_SIZE}")
        if self.minimum > self.size:
            raise ValueError(f"minMember: lower it to the gang's size, {self.size}, or less")
        if self.succeed_when is not None and self.succeed_when not in named:
            raise ValueError(f"succeedWhen: name one of the roles ({', '.join(named) or 'none'})")
        if not self.stall_timeout and (self.stall_initial_delay or self.progress_pattern):
            field = "progressPattern" if self.progress_pattern else "stallInitialDelay"
            raise ValueError(f"{field}: has no effect without stallTimeout; set that too")
        return self

    @property
    def size(self) -> int:
        return self.replicas or sum(role.replicas for role in self.roles or ())

    @property
    def minimum(self) -> int:
        return self.min_member or self.size

    def ranked_roles(self) -> Iterator[tuple[Role, range]]:
        """Yields each role with its members' ranks.

        A gang without roles has one, named `member`.
        """
        only = Role.model_construct(name="member", replicas=self.size, template=self.template or {})
        first = 0
        for role in self.roles or [only]:
            yield role, range(first, first + role.replicas)
            first += role.replicas

    @property
    def deciding_ranks(self) -> range:
        """Returns the ranks of the `succeedWhen` role."""
        roles = self.ranked_roles()
        return next((ranks for role, ranks in roles if role.name == self.succeed_when), range(0))


class Cause(Model):
    """A member's failure."""

    pod: str = Field(default="", description="The pod that failed.")
    at: int = Field(description="When it failed, in seconds since 1970.")
    infrastructure: bool = Field(description="Whether the fault was the infrastructure's.")
    rule: str = Field(max_length=253, description="The rule that recognised the failure.")
    message: str = Field(description="Which member failed, on which node, and how.")
    exit_code: int | None = Field(
        default=None, description="The member's exit code, if it had one."
    )
    unclear: bool = Field(
        default=False,
        description="Whether the program and the infrastructure can both cause such a failure.",
    )
    retried: bool = Field(
        default=False, description="Whether the gang ends as Error because the cause is unclear."
    )

    @property
    def is_error(self) -> bool:
        """Whether a gang with this cause ends as Error, and not as Failed."""
        return self.infrastructure or self.retried


class GangStatus(Model):
    """How far a gang has come, and how it ended."""

    phase: Phase = Field(
        default=Phase.PENDING,
        description="The gang's phase. It becomes final only once no member runs.",
    )
    message: str = Field(default="", description="What the gang waits for, or how it ended.")
    size: int = Field(default=0, description="The number of members that the spec asks for.")
    running: int = Field(default=0, description="The number of members that are running.")
    created: int = Field(
        default=0, description="The number of members created, once there are enough to start."
    )
    succeeded_ranks: list[int] = Field(default=[], description="The members that succeeded.")
    failed_ranks: list[int] = Field(default=[], description="The members that failed or vanished.")
    started_at: str | None = Field(default=None, description="When the members got their nodes.")
    finished_at: str | None = Field(default=None, description="When the gang ended.")
    outcome: Phase | None = Field(
        default=None, description="The phase that follows once the last member has stopped."
    )
    cause: Cause | None = Field(default=None, description="The failure that came first.")
    result: str | None = Field(
        default=None,
        description="The termination message of rank 0, or of the first member of the "
        "`succeedWhen` role.",
    )
    rerun: bool | None = Field(
        default=None, description="Whether defaultRetry has the step run again, as a new Gang."
    )


COLUMNS: list[dict[str, Any]] = [
    {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
    {"name": "Size", "type": "integer", "jsonPath": ".status.size"},
    {"name": "Running", "type": "integer", "jsonPath": ".status.running"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Message", "type": "string", "jsonPath": ".status.message"},
]
