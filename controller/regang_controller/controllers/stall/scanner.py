"""Finds the last line that shows progress in a kubelet's reply. Pure."""

import re

from regang.kube.meta import epoch
from regang.verdict import output, program_errors
from regang_controller.controllers.stall.silence import Answer, Nothing

LONGEST_LINE = 4096

_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)) ")


class Scanner:
    """Takes a log with timestamps piece by piece, and keeps none of its finished lines."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._unfinished = b""
        self._found: float | None = None
        self._is_whole = True

    def feed(self, chunk: bytes) -> None:
        """Scans the lines that this chunk finishes."""
        *lines, rest = (self._unfinished + chunk).split(b"\n")
        self._unfinished = rest[:LONGEST_LINE]
        for line in reversed(lines):
            if (written_at := self._progress_in(line[:LONGEST_LINE])) is not None:
                self._found = written_at
                return

    def finish(self, *, was_cut: bool) -> Answer:
        """Returns the answer. `was_cut` says that later lines may have been left out."""
        if self._unfinished:
            self.feed(b"\n")
        if was_cut or not self._is_whole:
            return Nothing.UNREADABLE
        return Nothing.SILENT if self._found is None else self._found

    def _progress_in(self, line: bytes) -> float | None:
        if not (stamp := _STAMPED.match(line)):
            # A kubelet that fails after it has sent its status code writes the error in the body.
            self._is_whole = False
            return None
        text = line[stamp.end() :].decode(errors="replace").removesuffix("\r")
        if self._pattern and not output.holds(text, self._pattern):
            return None
        return None if output.holds(text, program_errors.EMISSARY) else epoch(stamp[1].decode())
