"""Puts the built-in rules in order. The first that matches decides."""

from regang.verdict.case import Case
from regang.verdict.matching import Test
from regang.verdict.rules.endings import DISRUPTIONS, LIMITS
from regang.verdict.rules.exits import EXITS
from regang.verdict.rules.rejections import REJECTIONS
from regang.verdict.rules.rule import Rule
from regang.verdict.rules.stalls import STALLS
from regang.verdict.rules.starts import STARTS, WAITS

# Each section is about one kind of pod, and is skipped for the others.
_SECTIONS: tuple[tuple[tuple[Rule, ...], Test], ...] = (
    (STALLS, lambda case: case.stall is not None),
    (LIMITS, lambda case: case.ended_from_outside),
    (REJECTIONS, lambda case: bool(case.reason)),
    (DISRUPTIONS, lambda case: case.ended_from_outside),
    (STARTS, lambda case: bool(case.waiting or (case.first and not case.first.ran))),
    (EXITS, lambda case: case.failed),
    (WAITS, lambda case: bool(case.waiting)),
)
RULES = tuple(rule for rules, _ in _SECTIONS for rule in rules)


def first_match(case: Case, *, until_output: bool = False) -> Rule | None:
    """Returns the first built-in rule that matches.

    With `until_output`, it stops short of the first rule that reads a container's output.
    """
    for rules, applies in _SECTIONS:
        for rule in rules if applies(case) else ():
            if until_output and rule.reads_output:
                return None
            if rule.test(case):
                return rule
    return None
