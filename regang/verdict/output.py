"""Decides whether a program died of a fault that its last lines mention.

The workload writes this text, so every pattern here is for RE2, which takes linear time.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import re2

from regang.verdict import program_errors as errors

# A program that reports progress this many more times has outlived what it printed before.
_OUTLIVED_AFTER = 50
# Once one rank has failed, the others can still report the step that they were in.
_LAST_REPORTS = 2


@dataclass(frozen=True)
class Sign:
    """A line by which a program or one of its libraries reports a fault."""

    pattern: str
    needs: str = ""
    """The line counts only if this also appears in the output."""
    unless: str = ""
    """The line does not count if this appears in the output."""
    fatal: bool = False
    """The process cannot go on, so any later progress is that of other processes."""


class _Line(NamedTuple):
    start: int
    text: bytes


class Output:
    """Answers what the last lines of one container say about its end.

    `any_sign` matches every sign that will be asked about. One pass with it skips the healthy part
    of the log for all of them.
    """

    def __init__(self, text: str, any_sign: str) -> None:
        self._text = text.encode(errors="replace")
        first = next(self._lines(any_sign), None)
        self._first_sign = first.start if first else len(self._text)

    def died_of(self, sign: Sign) -> bool:
        """Returns whether the program reported the fault, and had no error of its own after it."""
        reports = self._reports(sign)
        return bool(reports) and not any(own.start > reports[-1].start for own in self._own_errors)

    def failed_only_of(self, sign: Sign) -> bool:
        """Returns whether the program reported the fault, and no error of its own at all.

        A pod may run several ranks. If one has an error of its own, the others only echo it.
        """
        reports = self._reports(sign)
        if not reports:
            return False
        reported = {line.start for line in reports}
        own = {line.start for line in self._own_errors} - reported
        bad_access = self._search(errors.BAD_MEMORY_ACCESS, self._recent)
        return not any(start >= self._recent for start in own) and not (
            bad_access and bad_access.start() < reports[0].start
        )

    def ends_in_own_error(self) -> bool:
        """Returns whether the program reported an error of its own, and then got no further."""
        if not self._own_errors:
            return False
        progress = self._lines(errors.PROGRESS, self._own_errors[-1].start)
        return len(list(progress)) <= _LAST_REPORTS

    def last_line(self, pattern: str) -> str:
        """Returns the last line that holds the pattern, or an empty string."""
        return max(self._lines(pattern), default=_Line(0, b"")).text.decode(errors="replace")

    def _reports(self, sign: Sign) -> list[_Line]:
        """Returns the lines that report the fault, without mere mentions and outlived reports."""
        found = self._lines(sign.pattern, self._first_sign)
        lines = [line for line in found if not _has(line.text, errors.ONLY_MENTIONS)]
        if not lines or (sign.unless and self._search(sign.unless)):
            return []
        if sign.needs and not self._search(sign.needs, self._recent):
            return []
        if sign.fatal and self._search(errors.CRASH, self._recent):
            return lines
        return [line for line in lines if line.start >= self._recent]

    @functools.cached_property
    def _recent(self) -> int:
        """The offset before which the program was still at work."""
        # Most of a long log is progress, so it is searched from the end in growing pieces.
        start, size = len(self._text), 8 << 10
        while start > 0:
            start, size = max(0, len(self._text) - size), size * 2
            progress = list(self._lines(errors.PROGRESS, start))
            if len(progress) >= _OUTLIVED_AFTER:
                return progress[-_OUTLIVED_AFTER].start
        return 0

    @functools.cached_property
    def _own_errors(self) -> list[_Line]:
        """The errors that no fault of a device, a peer or a mount would explain."""
        found, is_secondary = [], False
        for line in self._lines(f"{errors.EXCEPTION}|{errors.OWN}|{errors.SECONDARY_FOLLOWS}"):
            if _has(line.text, errors.SECONDARY_FOLLOWS):
                is_secondary = True
                continue
            if _has(line.text, errors.OWN) or not (is_secondary or _is_aftermath(line.text)):
                found.append(line)
            is_secondary = False
        return found

    def _lines(self, pattern: str, start: int = 0) -> Iterator[_Line]:
        """Yields each line that holds the pattern, from that offset on."""
        text = self._text
        while start < len(text) and (match := self._search(pattern, start)):
            start = text.rfind(b"\n", 0, match.start()) + 1
            end = text.find(b"\n", match.end())
            end = len(text) if end < 0 else end
            yield _Line(start, text[start:end])
            start = end + 1

    def _search(self, pattern: str, start: int = 0) -> Any:
        return _compiled(f"(?m){pattern}").search(self._text, start)


def holds(text: str, pattern: str) -> bool:
    """Returns whether the text matches the RE2 pattern anywhere."""
    return bool(text) and _has(text.encode(errors="replace"), pattern)


def ends_in_own_error(text: str) -> bool:
    """Returns whether a log ends in an error of the program's own."""
    return Output(text, errors.EXCEPTION).ends_in_own_error()


def _is_aftermath(line: bytes) -> bool:
    """Returns whether an exception may be the effect of a fault."""
    # A launcher's prefix, such as "(Worker pid=7)", says nothing of the error.
    exception = line[_compiled(errors.EXCEPTION).search(line).start() :]
    if _has(line, errors.EMISSARY):
        return True
    return _has(exception, errors.AFTERMATH) and not _has(exception, errors.BUG)


def _has(text: bytes, pattern: str) -> bool:
    return _compiled(pattern).search(text) is not None


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode())
