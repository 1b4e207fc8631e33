"""Tells what is on its way out from what has been left behind."""

import time
from collections.abc import Iterable

from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.promises import Promise


class Lingering:
    """Breaks a promise for each thing that stays of no use for longer than the run's patience."""

    def __init__(self, ledger: Ledger, promise: Promise) -> None:
        self._ledger, self._promise = ledger, promise
        self._since: dict[str, float] = {}

    def note(self, useless: Iterable[str]) -> None:
        """Takes the descriptions of all that is of no use at this moment."""
        now, broken = time.monotonic(), self._ledger.broken
        self._since = {each: self._since.get(each, now) for each in useless}
        for each, since in self._since.items():
            if now - since > self._ledger.patience and each not in broken[self._promise]:
                broken[self._promise].append(each)
