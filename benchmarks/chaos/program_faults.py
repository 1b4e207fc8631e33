"""Plays the failures that name no cause: a gang that hangs, and a collective that times out."""

from benchmarks.chaos.load import Load
from benchmarks.chaos.programs import HANGS, TIMES_OUT
from benchmarks.chaos.tracks import Fault, Steps, pause


class ProgramFaults:
    """Each fault runs one gang of each form, which fails in that way once and then works."""

    def __init__(self, load: Load, patience: float) -> None:
        self.deck: list[Fault] = [self.gang_hangs, self.collective_times_out]
        self._load, self._patience = load, patience
        self._submitted: dict[str, set[str]] = {}

    def gang_hangs(self) -> Steps:
        """All members fall silent, on nodes that look healthy."""
        return self._run_gangs(HANGS)

    def collective_times_out(self) -> Steps:
        """All members crash on NCCL's watchdog, and none has an error of its own."""
        return self._run_gangs(TIMES_OUT)

    def _run_gangs(self, habit: str) -> Steps:
        earlier = self._submitted.get(habit, set())
        yield from pause(self._patience, lambda: not earlier & self._load.running)
        self._submitted[habit] = {self._load.submit(form, habit) for form in ("steps", "plugin")}
