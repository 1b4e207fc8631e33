"""Defines the Incident resource: the record of a failure, which outlives its pods and its node.

Incidents are read by the ten thousand and no person writes one, so the model is a struct, and the
CRD's schema is generated from it.
"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from regang.kube.meta import Object, PartialStruct

MAX_COUNT = 2**31 - 1
MAX_FAILURES = 100
MAX_NAME = 253
MAX_TEXT = 1024

Name = Annotated[str, Meta(max_length=MAX_NAME)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Time = Annotated[datetime, Meta(tz=True)]


def _says(description: str) -> Meta:
    return Meta(description=description)


class Recovery(StrEnum):
    """What has become of the work that failed."""

    WAITING = "Waiting"
    """It has yet to run again, and may still do so."""
    NOT_RETRIED = "NotRetried"
    """It did not run again."""
    RESTARTED = "Restarted"
    """It began to run again, and has not been seen to end."""
    SUCCEEDED = "Succeeded"
    """It ran again and succeeded."""
    FAILED_AGAIN = "FailedAgain"
    """It ran again and failed."""


class Host(PartialStruct):
    """The node on which the first pod failed, as it was then."""

    name: Annotated[Name, _says("The node's name.")] = ""
    provider_id: Annotated[Text, _says("The machine's id at its provider.")] = msgspec.field(
        default="", name="providerID"
    )
    gpu_product: Annotated[Name, _says("The model of its GPUs, from its labels.")] = ""


class Failure(PartialStruct, kw_only=True):
    """One failed attempt at a step, or at a whole gang."""

    id: Annotated[Name, _says("Identifies the failure, so that it is recorded only once.")]
    step_key: Annotated[Name, _says("A digest that all attempts at the step or gang share.")] = ""
    workflow: Annotated[Name, _says("The Workflow's name.")] = ""
    workflow_uid: Annotated[Name, _says("The Workflow's uid.")] = ""
    step: Annotated[Text, _says("The name of the attempt's node in the Workflow.")] = ""
    attempt: Annotated[Count, _says("The number of attempts that came before this one.")] = 0
    gang: Annotated[Name, _says("The gang's name.")] = ""
    pod: Annotated[Name, _says("The pod that failed first.")] = ""
    members: Annotated[Count, _says("The number of pods that the failure stopped.")] = 1
    gpus: Annotated[Count, _says("The GPUs of all those pods.")] = 0
    started_at: Annotated[Time | None, _says("When the attempt began to run, if it did.")] = None
    failed_at: Annotated[Time, _says("When it failed.")]
    stopped_at: Annotated[Time | None, _says("When the last of its pods ended.")] = None
    restarted_at: Annotated[Time | None, _says("When a later attempt began to run.")] = None
    idle_until: Annotated[
        Time | None,
        _says("When the wait ended: by a restart, by the next failure, or by giving up."),
    ] = None
    recovery: Annotated[Recovery, _says("What has become of the work.")]
    outcome: Annotated[Name, _says("What regang did, as in the annotation of that name.")] = ""
    observed: Annotated[bool, _says("Whether regang was in Observe mode.")] = False


class IncidentSpec(PartialStruct, kw_only=True):
    """What went wrong and where, and the work that it cost."""

    cause: Annotated[
        Literal["infrastructure", "unclear"],
        _says("`unclear` if the program and the infrastructure can both cause such a failure."),
    ]
    rule: Annotated[Name, _says("The rule that recognised the failure.")]
    summary: Annotated[Text, _says("The first failure in one line, with no text from a log.")] = ""
    node: Host = msgspec.field(default_factory=Host)
    evidence: Annotated[
        Literal["platform", "tenant", "none"],
        _says(
            "Whose word puts the node at fault: the `platform`'s, or that of text or an exit code "
            "which a `tenant` can produce. Unset if the node is not at fault."
        ),
    ] = "none"
    failures: Annotated[
        tuple[Failure, ...],
        Meta(min_length=1, max_length=MAX_FAILURES),
        _says("One failure, or several if a storm on one node was folded together."),
    ]

    def summary_of(self, failure: Failure) -> str:
        """Describes one of the failures in a line. `summary` is true only of the first."""
        is_first = failure.id == self.failures[0].id
        return self.summary if is_first else f"the pod failed on node {self.node.name}"


class Incident(Object, kw_only=True):
    """An Incident as the API server holds it."""

    spec: IncidentSpec


COLUMNS: list[dict[str, Any]] = [
    {"name": "Workflow", "type": "string", "jsonPath": ".spec.failures[0].workflow"},
    {"name": "Rule", "type": "string", "jsonPath": ".spec.rule"},
    {"name": "Node", "type": "string", "jsonPath": ".spec.node.name"},
    {"name": "GPUs", "type": "integer", "jsonPath": ".spec.failures[0].gpus"},
    {"name": "Recovery", "type": "string", "jsonPath": ".spec.failures[0].recovery"},
    {"name": "Age", "type": "date", "jsonPath": ".spec.failures[0].failedAt"},
]
