"""Puts each minute of each node into exactly one account. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.goodput.scenario import GANG_SIZE, START_UP, Fault, Kind


class Use(StrEnum):
    """Where the time goes that is not lost to a fault."""

    USEFUL = "Useful"
    BROKEN = "Nodes that are broken"
    OVERHEAD = "Queueing and first starts"


type Account = Use | Kind


@dataclass(frozen=True)
class NodeState:
    """What one node is doing."""

    job: str = ""
    """The gang or ordinary pod that has its GPUs."""
    works: bool = False
    broken: bool = False
    quarantined_for: Kind | None = None


class Books:
    """Node-minutes by account. Work counts as useful only once it is saved."""

    def __init__(self) -> None:
        self.totals: dict[Account, float] = defaultdict(float)
        self._unsaved: dict[str, float] = defaultdict(float)

    def record(
        self, minutes: float, nodes: Sequence[NodeState], recovering: Mapping[str, Kind]
    ) -> None:
        """Books an interval. `recovering` has the gangs that a fault keeps from working.

        Such a gang is charged for its own nodes, and for as many idle ones as it lacks.
        """
        held = [node.job for node in nodes if not node.broken]
        lacking = (
            kind for job, kind in recovering.items() for _ in range(GANG_SIZE - held.count(job))
        )
        for node in nodes:
            if node.broken:
                self.totals[Use.BROKEN] += minutes
            elif node.works:
                self._unsaved[node.job] += minutes
            elif node.job:
                self.totals[recovering.get(node.job, Use.OVERHEAD)] += minutes
            else:
                self.totals[node.quarantined_for or next(lacking, Use.OVERHEAD)] += minutes

    def settle(self, job: str, account: Account) -> None:
        """Books the job's unsaved work: as useful at a checkpoint, or to what has destroyed it."""
        self.totals[account] += self._unsaved.pop(job, 0)

    def close(self) -> dict[Account, float]:
        """Returns the totals, with the work that is under way as useful."""
        for job in list(self._unsaved):
            self.settle(job, Use.USEFUL)
        return dict(self.totals)


def lost(totals: Mapping[Account, float]) -> float:
    return sum(totals.get(kind, 0) for kind in Kind)


def with_instant_recovery(
    totals: Mapping[Account, float], faults: Iterable[Fault]
) -> dict[Account, float]:
    """Returns a run's totals had each gang been on sound nodes again at the moment of its fault.

    It would still have to start up, and to repeat its work since the checkpoint.
    """
    limit: dict[Account, float] = {use: totals.get(use, 0) for use in Use} | dict.fromkeys(Kind, 0)
    for fault in faults:
        if fault.kind != Kind.BUG:
            limit[fault.kind] += GANG_SIZE * (fault.past_checkpoint + START_UP)
    limit[Use.USEFUL] += lost(totals) - lost(limit)
    return limit
