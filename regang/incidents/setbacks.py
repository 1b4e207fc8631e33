"""Groups a step's failed pods by the failure that they came of, so that a gang's is one. Pure."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from regang.api import names
from regang.groups import causes
from regang.groups.membership import GangKey
from regang.incidents.runs import Run
from regang.kube.pods import Pod


@dataclass(frozen=True)
class Setback:
    """The pods that failed together, and those that were at work beside them."""

    failed: list[Run]
    others: list[Run]
    whole: bool
    """Whether too few members were left to go on, which is always so for a lone pod."""
    unseen: int = 0
    """The members of a whole gang that had yet to be created, or are no longer known."""

    @property
    def stopped(self) -> list[Run]:
        """Returns the pods whose work it stopped."""
        return self.failed + self.others if self.whole else self.failed

    @property
    def members(self) -> int:
        return len(self.stopped) + self.unseen

    def gpus(self, of_pod: Callable[[Pod], int]) -> int:
        """Adds up the members' GPUs. One that is unseen counts as much as the largest."""
        counts = [of_pod(run.pod) for run in self.stopped]
        return sum(counts) + self.unseen * max(counts)


def find(runs: Iterable[Run]) -> Iterator[Setback]:
    """Yields the setbacks among the pods of one step's attempts."""
    gangs: dict[GangKey, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.attempts, run.created, run.ended is None)):
        if run.gang:
            gangs[run.gang].append(run)
        elif run.failed is not None:
            yield Setback([run], [], whole=True)
    for members in gangs.values():
        yield from _in_gang(members)


def _in_gang(runs: Sequence[Run]) -> Iterator[Setback]:
    """Splits a gang's failures wherever it was at work again between them."""
    lines: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=attrgetter("created")):
        lines[run.member].append(run)
    replacement = {old: new for line in lines.values() for old, new in itertools.pairwise(line)}
    size = max(run.size or 0 for run in runs)
    timed = sorted(((run.failed, run) for run in runs if run.failed is not None), key=_in_order)
    failed: list[Run] = []
    later: set[Run] = set()
    resumed = began = last = math.inf
    for at, run in timed:
        outlived = 0 < size <= len(lines) - len(failed) and at > last + causes.OUTLIVED
        is_new = not _has_lasting_name(run) and run.created > began
        if failed and (run in later or at > resumed or outlived or is_new):
            yield _setback(failed, began, lines, size)
            failed, later, resumed = [], set(), math.inf
        began, last = began if failed else at, at
        failed.append(run)
        if new := replacement.get(run):
            later.add(new)
            resumed = min(resumed, new.started or math.inf)
    if failed:
        yield _setback(failed, began, lines, size)


def _in_order(timed: tuple[float, Run]) -> tuple[float, float]:
    return timed[0], timed[1].created


def _setback(failed: list[Run], at: float, lines: dict[str, list[Run]], size: int) -> Setback:
    lost = {run.member for run in failed}
    current = (_current(line, at) for member, line in lines.items() if member not in lost)
    others = [run for run in current if run and (run.ended is None or _ended_after(run, at))]
    unseen = max(0, size - len(lines))
    whole = not size or len(others) < size or any(causes.is_stopped(run.pod) for run in failed)
    return Setback(failed, others, whole, unseen)


def _current(line: list[Run], at: float) -> Run | None:
    """Returns a member's pod at that time, or its first if it was created only afterwards."""
    first = line[0] if _has_lasting_name(line[0]) else None
    return next((run for run in reversed(line) if run.created <= at), first)


def _ended_after(run: Run, at: float) -> bool:
    # The status of a member that was stopped before it had a node tells no reliable time.
    return (run.ended or 0) >= at or run.pod.status.reason == names.GANG_ENDED


def _has_lasting_name(run: Run) -> bool:
    """Returns whether a replacement would be known by its name, as a Job's pod is not."""
    return bool(run.step or run.pod.owner("Gang"))
