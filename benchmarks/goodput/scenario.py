"""The cluster, its jobs and the seeded schedule of faults, which every contender gets. Pure.

Times are in the scenario's minutes, which pass faster than the clock's.
"""

import math
import random
from dataclasses import dataclass
from enum import StrEnum

NODES = 32
GPUS_PER_NODE = 8
GANGS = 5
GANG_SIZE = 4
ORDINARY_WAITING = 8
ORDINARY_MINUTES = (5, 15)

JOB_MINUTES = (45, 90)
START_UP = 2.0
CHECKPOINT_EVERY = 5.0
BUG_AFTER = 2.0
NOTICES_A_PEERS_EXIT = 0.5

HEALTH_CHECK = 5.0
"""How long a node that rejects pods goes on advertising its GPUs."""
READS_UNKNOWN = 0.75
FAILS_EACH_POD_AFTER = 3.0
REPAIR = 20.0

_WARM_UP = 5.0
_FAULT_EVERY = 6.5


class Kind(StrEnum):
    """What GPU time is lost to."""

    REJECTION = "Rejections"
    SPOT_LOSS = "Spot losses"
    SILENT_DEATH = "Silent deaths"
    HANG = "Hangs"
    TIMEOUT = "Bare timeouts"
    FAILING_NODE = "A node that keeps failing"
    BUG = "Reruns of bugs"
    OTHER = "Stops with no fault"


@dataclass(frozen=True)
class Fault:
    """A fault that strikes the first gang to be so far past a checkpoint, once it is due.

    So it destroys the same amount of work under every contender. A bug is a further job instead.
    """

    kind: Kind
    due: float
    past_checkpoint: float
    rank: int


@dataclass(frozen=True)
class Scenario:
    """What can be chosen about a run."""

    seed: int = 1
    rounds: int = 2
    timeout: float = 5
    """That of the jobs' collectives and rendezvous, and regang's stall timeout."""
    scale: float = 12
    """How many times as fast as the clock's the scenario's minutes pass."""

    @property
    def faults(self) -> list[Fault]:
        """Returns each kind of fault once in every round, in a shuffled order."""
        dice, kinds = random.Random(self.seed), [kind for kind in Kind if kind != Kind.OTHER]
        order = [kind for _ in range(self.rounds) for kind in dice.sample(kinds, len(kinds))]
        return [
            Fault(
                kind,
                due=_WARM_UP + index * _FAULT_EVERY,
                past_checkpoint=dice.uniform(0.05, 0.9) * CHECKPOINT_EVERY,
                rank=dice.randrange(GANG_SIZE),
            )
            for index, kind in enumerate(order)
        ]

    @property
    def minutes(self) -> float:
        """Returns the run's length, which lets the last fault play out."""
        return self.faults[-1].due + REPAIR + CHECKPOINT_EVERY

    def seconds(self, minutes: float) -> float:
        """Converts the scenario's minutes to the clock's seconds."""
        return minutes * 60 / self.scale

    def whole_seconds(self, minutes: float) -> int:
        return math.ceil(self.seconds(minutes))

    def duration(self, minutes: float) -> str:
        return f"{round(self.seconds(minutes), 3):g}s"
