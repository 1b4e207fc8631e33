"""Matches a pod against the operator's own rules, from the ClusterRetryPolicy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from regang.verdict import output
from regang.verdict.case import Case
from regang.verdict.containers import Exit
from regang.verdict.model import Evidence

if TYPE_CHECKING:
    from regang.api.policy import Match, Rule


def first_match(case: Case, rules: Sequence[Rule]) -> tuple[Rule, Evidence] | None:
    """Returns the first rule that matches, and how far its match may count against the node."""
    for rule in rules:
        match = rule.match
        if case.failed and not (match.exit_codes or match.log) and _says(match, case, "", ""):
            # The one reason of a pod's that says nothing of what tenants have done on the node.
            platform = match.reason and case.pod.status.reason == "UnexpectedAdmissionError"
            return rule, Evidence.PLATFORM if platform else Evidence.TENANT
        if any(_found(match.log, case.output(each)) for each in _exits(match, case)):
            return rule, Evidence.TENANT
        if _waits(match, case):
            return rule, Evidence.TENANT
    return None


def log_containers(case: Case, rules: Sequence[Rule]) -> list[str]:
    """Returns the containers whose logs these rules would read."""
    reading = (rule.match for rule in rules if rule.match.log)
    return [each.container for match in reading for each in _exits(match, case) if each.ran]


def _exits(match: Match, case: Case) -> list[Exit]:
    """Returns the failed containers that match in all but their logs."""
    return [
        each
        for each in (case.exits if case.failed else ())
        if (not match.exit_codes or each.state.exit_code in match.exit_codes)
        and _says(match, case, each.state.reason, each.state.message)
    ]


def _waits(match: Match, case: Case) -> bool:
    """Returns whether a wedged container's waiting state matches."""
    if match.exit_codes or match.log or not case.wedged:
        return False
    return any(_says(match, case, state.reason, state.message) for _, state in case.waiting)


def _says(match: Match, case: Case, reason: str, message: str) -> bool:
    """Returns whether the rule's reason and message match the pod's or the given container's."""
    status = case.pod.status
    return _found(match.reason, status.reason, reason) and _found(
        match.message, status.message, message
    )


def _found(pattern: str | None, *texts: str) -> bool:
    """Returns whether the pattern is unset or matches one of the texts."""
    return pattern is None or any(output.holds(text, pattern) for text in texts)
