"""What a training job's processes do, whoever restarts them. It runs on the sandbox's loop."""

import logging
import math
from collections.abc import Sequence

from benchmarks.chaos.programs import PEER_LOST, TIMEOUT
from benchmarks.goodput import scenario
from benchmarks.goodput.accounting import Books, Use
from benchmarks.goodput.scenario import GANG_SIZE, Kind
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.nodes.worker import Worker

log = logging.getLogger(__name__)

_BUG = Exit(1, log="Traceback (most recent call last):\n  File \"train.py\"\nKeyError: 'labels'\n")
_NOBODY_CAME = Exit(
    1,
    log="torch.distributed.DistStoreError: Timed out after 301 seconds waiting for clients. "
    "3/4 clients joined.\n",
)


class Job:
    """A job trains once all its members have met and started up, and saves at each checkpoint."""

    def __init__(self, name: str, work: float, books: Books, timeout: float) -> None:
        """A job of infinite `work` has a bug. `timeout` is that of collectives and rendezvous."""
        self.name = name
        self.has_bug = math.isinf(work)
        self.left = work
        """Minutes of work after the last checkpoint."""
        self.past_checkpoint = 0.0
        self.members: list[Worker] = []
        """The processes that have met."""
        self.works = False
        self.fault: Kind | None = None
        """What keeps it from working."""
        self.recoveries: list[tuple[Kind, float]] = []
        self.bugs_hit = 0
        self._books, self._timeout = books, timeout
        self._stopped_at = self._ready_at = 0.0
        self._crash: tuple[float, Exit] | None = None
        self._waiting_since: dict[Worker, float] = {}

    def interrupt(self, kind: Kind, now: float, *, silently: bool = False) -> None:
        """Stops the work. The members crash once they notice a peer's exit, or time out."""
        if self.fault is None:
            self._stopped_at = now
        log.info("%5.1f %s: %s", now, self.name, kind)
        first_bug = self.has_bug and not self.bugs_hit
        self._books.settle(self.name, Use.OVERHEAD if first_bug else kind)
        self.fault, self.works, self.past_checkpoint = kind, False, 0
        if self.members and not self._crash:
            noticed = (now + scenario.NOTICES_A_PEERS_EXIT, PEER_LOST)
            self._crash = (now + self._timeout, TIMEOUT) if silently else noticed

    def advance(self, now: float, minutes: float, running: Sequence[Worker]) -> None:
        alive = [member for member in self.members if member in running]
        if self.left <= 0:
            _end(running, Exit())
        elif self.members and len(alive) < GANG_SIZE and not self._crash:
            self.interrupt(self.fault or Kind.OTHER, now)
        elif not alive:
            self.members, self._crash = [], None
            self._meet(now, running)
        elif self._crash:
            if now >= self._crash[0]:
                _end(alive, self._crash[1])
            elif self.fault == Kind.TIMEOUT:
                alive[0].outputs["main"].write("monitor: alive\n")
        elif self.works:
            self._train(now, minutes)
        elif now >= self._ready_at:
            self.works = True
            if not self.has_bug:
                self.note_recovery(now)

    def note_recovery(self, now: float) -> None:
        if self.fault:
            log.info("%5.1f %s: recovered in %.1f", now, self.name, now - self._stopped_at)
            self.recoveries.append((self.fault, now - self._stopped_at))
        self.fault = None

    def _meet(self, now: float, running: Sequence[Worker]) -> None:
        self._waiting_since = {each: self._waiting_since.get(each, now) for each in running}
        if len(running) == GANG_SIZE:
            self.members, self._ready_at = list(running), now + scenario.START_UP
            nodes = sorted(each.pod["spec"]["nodeName"] for each in running)
            log.info("%5.1f %s: starts on %s", now, self.name, " ".join(nodes))
        else:
            late = [each for each, at in self._waiting_since.items() if now > at + self._timeout]
            _end(late, _NOBODY_CAME)

    def _train(self, now: float, minutes: float) -> None:
        self.members[0].outputs["main"].write("step\n")
        self.past_checkpoint += minutes
        if self.has_bug and self.past_checkpoint >= scenario.BUG_AFTER:
            self.members[0].end(_BUG)
            self.interrupt(Kind.BUG, now)
            self.bugs_hit += 1
        elif self.past_checkpoint >= min(scenario.CHECKPOINT_EVERY, self.left):
            self._books.settle(self.name, Use.USEFUL)
            self.left -= self.past_checkpoint
            self.past_checkpoint = 0
            self.works = self.left > 0


def _end(workers: Sequence[Worker], how: Exit) -> None:
    for worker in workers:
        worker.end(how)
