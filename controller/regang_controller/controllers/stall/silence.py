"""Decides which logs to read, and when their silence is a stall. Pure.

Only the container that wrote last is followed, so a healthy gang costs one request an interval. The
others are asked once it has been silent for the whole timeout. A stall needs both clocks to agree:
ours, which any unreadable log restarts, and each node's own, by which it finds no recent line.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from regang.api import names
from regang.api.durations import argo_seconds
from regang.kube.meta import Key
from regang.kube.pods import Pod

# Without an initial delay, the first output may take this many timeouts.
_TIMEOUTS_TO_START = 3
_LONGEST_INTERVAL = 60
_LONGEST_CONFIRMATION = 10


@dataclass(frozen=True)
class Limits:
    """How long a step or gang may be silent, and what breaks its silence."""

    timeout: float
    initial_delay: float | None = None
    pattern: str = ""
    needs_output: bool = False
    """A workload that has never written is left alone, since it may write to a file."""

    @property
    def interval(self) -> float:
        """The time between two reads."""
        return min(max(self.timeout / 10, 1), _LONGEST_INTERVAL)


def declared(pods: Iterable[Pod]) -> Limits | None:
    """Returns the limits in the pods' annotations. If they differ, the longest timeout applies."""
    found = (
        Limits(
            timeout,
            argo_seconds(annotations.get(names.STALL_INITIAL_DELAY, "")),
            annotations.get(names.PROGRESS_PATTERN, ""),
        )
        for annotations in (pod.metadata.annotations for pod in pods)
        if (timeout := argo_seconds(annotations.get(names.STALL_TIMEOUT, "")))
    )
    return max(found, key=lambda limits: limits.timeout, default=None)


class Log(NamedTuple):
    """One container's log."""

    pod: Key
    uid: str
    node: str
    container: str


class Query(NamedTuple):
    """A request for the time of a log's last progress. With no bound, it covers the whole log."""

    log: Log
    pattern: str
    since_time: float | None = None
    since_seconds: float | None = None


class Nothing(Enum):
    """Why a query found no line."""

    SILENT = "silent"
    UNREADABLE = "unreadable"


Answer = float | Nothing
"""The time of the last line that shows progress, by its node's clock."""


class Silence:
    """Tracks how long one step or gang has been silent."""

    def __init__(self, limits: Limits, logs: Sequence[Log], started_at: float, now: float) -> None:
        self.limits = limits
        self.logs = logs
        self.followed = logs[0]
        self.has_written = False
        self._started_at = min(started_at, now)
        self._last: Answer = Nothing.SILENT
        self._since = now
        self._is_confirming = False

    @property
    def pause(self) -> float:
        """The time until the next check."""
        interval = self.limits.interval
        return min(interval, _LONGEST_CONFIRMATION) if self._is_confirming else interval

    def query_followed(self) -> Query:
        """Returns the query for what the followed log has gained."""
        if isinstance(self._last, Nothing):
            return self._query_recent(self.followed)
        return Query(self.followed, self.limits.pattern, since_time=self._last)

    def note_followed(self, answer: Answer, now: float) -> None:
        """Takes the answer to `query_followed`. A line that has vanished was rotated away."""
        if answer != self._last:
            self.restart(now)
        if answer is not Nothing.UNREADABLE:
            self._last = answer
        self.has_written |= not isinstance(answer, Nothing)

    def queries_due(self, now: float) -> list[Query]:
        """Returns a query for every log once the time is up, and none before that."""
        limits = self.limits
        if now < max(self._since + limits.timeout, self._started_at + (limits.initial_delay or 0)):
            return []
        # Where only one rank prints, it is the first or the last.
        order = dict.fromkeys((self.followed, self.logs[0], self.logs[-1], *self.logs))
        return [self._query_recent(log) for log in order]

    def note_progress(self, log: Log, written_at: float, now: float) -> None:
        """Follows a log in which one of `queries_due` found progress."""
        self.followed, self._last, self.has_written = log, written_at, True
        # The node's clock may be wrong, which here only moves the next round of queries.
        self.restart(min(max(written_at, now - self.limits.timeout), now))

    def note_all_silent(self, now: float) -> bool:
        """Notes that none of `queries_due` found progress, and returns whether that is a stall."""
        if self._is_starting(now):
            self.restart(now)
            return False
        # A busy log is empty for a moment after it is rotated, so it takes two rounds.
        is_confirmed, self._is_confirming = self._is_confirming, True
        return is_confirmed

    def restart(self, since: float) -> None:
        """Counts the silence from this time."""
        self._since, self._is_confirming = since, False

    def _is_starting(self, now: float) -> bool:
        limits = self.limits
        if self.has_written or limits.initial_delay:
            return False
        return limits.needs_output or now < self._started_at + _TIMEOUTS_TO_START * limits.timeout

    def _query_recent(self, log: Log) -> Query:
        window = self.limits.timeout if self.has_written else None
        return Query(log, self.limits.pattern, since_seconds=window)
