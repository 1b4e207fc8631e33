"""Validates the labels and annotations under `regang.io/` on a pod."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable

from pydantic import TypeAdapter, ValidationError

from regang.api import names
from regang.api.durations import argo_seconds
from regang.api.gang import MAX_RETRIES
from regang.api.policy import Pattern
from regang.kube.meta import Object

STALL_SETTINGS = (names.STALL_TIMEOUT, names.STALL_INITIAL_DELAY, names.PROGRESS_PATTERN)

Items = Iterable[tuple[str, str]]

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = re.compile(
    rf"((?=.{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?",
    re.ASCII,
)
_LONGEST_QUOTE = 100
_PATTERN = TypeAdapter(Pattern)


def is_label_key(text: str) -> bool:
    return len(text) <= 317 and _LABEL_KEY.fullmatch(text) is not None


def _is_timeout(text: str) -> bool:
    return 0 < (argo_seconds(text) or 0) < 2**31


def _is_pattern(text: str) -> bool:
    try:
        return bool(_PATTERN.validate_python(text))
    except ValidationError:
        return False


_TIME = (_is_timeout, "seconds above 0, or a duration such as 10m")


def _is_budget(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,3}", text)) and int(text) <= MAX_RETRIES


_NODE_LABEL = (is_label_key, "the key of a node label, such as topology.kubernetes.io/zone")
# The annotations that users write: a test of the value, and the words for what passes it.
_VALUES: dict[str, tuple[Callable[[str], object], str]] = {
    names.RANK: (re.compile(r"[0-9]{1,9}").fullmatch, "a whole number from 0"),
    names.REQUIRED: (re.compile("true|false").fullmatch, '"true" or "false"'),
    names.SCHEDULE_TIMEOUT: _TIME,
    names.STALL_TIMEOUT: _TIME,
    names.STALL_INITIAL_DELAY: _TIME,
    names.PROGRESS_PATTERN: (_is_pattern, "an RE2 pattern of up to 1,024 characters"),
    names.TOPOLOGY_REQUIRED: _NODE_LABEL,
    names.TOPOLOGY_PREFERRED: _NODE_LABEL,
    names.UNCLEAR_RETRIES: (_is_budget, f"a whole number from 0 to {MAX_RETRIES}"),
}
_BY_USERS = {
    "label": {names.GANG, names.GANG_SIZE, names.DEFAULT_RETRY},
    "annotation": set(_VALUES),
}
# Every key that regang writes on a pod must be here, or that pod would be refused.
_BY_REGANG = {
    "label": {names.STEERED, names.RESERVATION, names.STEP_KEY, names.ROLE, names.SERVICE},
    "annotation": {
        names.OUTCOME,
        names.VERDICT,
        names.STOPPED_AT,
        names.STOPPED_FOR,
        names.GANG_CAUSE,
        names.ADMITTED_AT,
        names.SPARE,
        names.RESERVED_FOR,
        names.RENEWED_AT,
        names.HOSTFILE,
        names.POD_GC,
    },
}
KNOWN = frozenset().union(*_BY_USERS.values(), *_BY_REGANG.values())


def mistake(labels: Items, annotations: Items) -> str | None:
    """Describes the first wrong key or value under `regang.io/`, and how to mend it.

    An empty value, such as a parameter that was left blank, counts as no annotation.
    """
    ours = sorted(item for item in annotations if _is_ours(item[0]))
    keys = [("label", key) for key in sorted(key for key, _ in labels if _is_ours(key))]
    for kind, key in keys + [("annotation", key) for key, _ in ours]:
        if key not in _BY_USERS[kind] and key not in _BY_REGANG[kind]:
            return _unknown(kind, key)
    for key, value in ours:
        if value and key in _VALUES and not _VALUES[key][0](value):
            return f"the annotation {key} must be {_VALUES[key][1]}, not {value[:_LONGEST_QUOTE]!r}"
    given = {key for key, value in ours if value}
    for key in (names.STALL_INITIAL_DELAY, names.PROGRESS_PATTERN):
        if key in given and names.STALL_TIMEOUT not in given:
            return f"the annotation {key} has no effect without {names.STALL_TIMEOUT}; set that too"
    both = (names.TOPOLOGY_REQUIRED, names.TOPOLOGY_PREFERRED)
    if given.issuperset(both):
        return f"the annotations {both[0]} and {both[1]} cannot be combined; remove one"
    return None


def mistake_among(pods: Collection[Object]) -> str | None:
    """Describes the first mistake on any of a gang's pods, reading what they share only once."""
    return mistake(
        {item for pod in pods for item in pod.metadata.labels.items()},
        {item for pod in pods for item in pod.metadata.annotations.items()},
    )


def nearest(word: str, choices: Collection[str]) -> str:
    """Returns the choice that is spelled most like the word."""
    return difflib.get_close_matches(word[:_LONGEST_QUOTE], choices, n=1, cutoff=0)[0]


def _is_ours(key: str) -> bool:
    return key[: len(names.PREFIX)].lower() == names.PREFIX


def _unknown(kind: str, key: str) -> str:
    kinds = {each: its_kind for its_kind, keys in _BY_USERS.items() for each in keys}
    meant = nearest(key, kinds)
    return f"regang has no {kind} {key[:_LONGEST_QUOTE]}; did you mean the {kinds[meant]} {meant}?"
