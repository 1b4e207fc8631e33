"""Words a failure that an Incident holds, for the commands that tell of one attempt."""

from collections.abc import Iterable
from typing import NamedTuple

from regang.api.incident import Failure, Incident, IncidentSpec, Recovery
from regang.api.outcome import Outcome
from regang.cli.views.verdicts import Shown

_AS_ERROR = (Outcome.RESHAPED, Outcome.RERUN, Outcome.UNCLEAR_RETRIED)
_SEQUELS = {
    Recovery.WAITING: "waiting to run again",
    Recovery.NOT_RETRIED: "not retried",
    Recovery.RESTARTED: "ran again{after}",
    Recovery.SUCCEEDED: "ran again{after}, and succeeded",
    Recovery.FAILED_AGAIN: "was tried again{after}, and failed",
}


class Recorded(NamedTuple):
    """One failure, with the Incident that holds it."""

    namespace: str
    spec: IncidentSpec
    failure: Failure

    @property
    def verdict(self) -> Shown:
        spec, summary = self.spec, self.spec.summary_of(self.failure)
        if spec.cause == "unclear":
            return Shown("user", spec.rule, False, summary, unclear=True)
        return Shown("infrastructure", spec.rule, spec.evidence != "none", summary)

    @property
    def phase(self) -> str:
        """Returns the phase that Argo was given. A plugin gang has no outcome of its own."""
        outcome = self.failure.outcome
        is_error = outcome in _AS_ERROR if outcome else self.spec.cause == "infrastructure"
        return "Error" if is_error else "Failed"

    @property
    def sequel(self) -> str:
        """Says what became of the work."""
        failure, after = self.failure, ""
        if failure.restarted_at:
            after = f" after {(failure.restarted_at - failure.failed_at).total_seconds():,.0f} s"
        words = _SEQUELS[failure.recovery].format(after=after)
        if failure.recovery == Recovery.NOT_RETRIED and failure.outcome in Outcome:
            return f"{words}: {Outcome(failure.outcome).explanation}"
        return words


def of(incidents: Iterable[Incident], workflow: str) -> list[Recorded]:
    """Returns the failures of the workflows with this name, oldest first."""
    found = (
        Recorded(incident.metadata.namespace, incident.spec, failure)
        for incident in incidents
        for failure in incident.spec.failures
        if failure.workflow == workflow
    )
    return sorted(found, key=lambda each: (each.failure.failed_at, each.failure.attempt))
