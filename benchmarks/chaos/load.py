"""A steady stream of workflows: plain steps, gangs of steps and plugin gangs, some with a bug."""

import itertools
import random
import time
from collections import deque
from collections.abc import Iterator, Mapping

from hera.workflows import Resources, RetryPolicy, RetryStrategy, Workflow

from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.programs import (
    DRA,
    FORMS,
    GANG_SIZE,
    HANGS,
    KUEUE,
    QUEUE,
    TEMPLATE,
    TIMES_OUT,
    habit_of,
)
from benchmarks.chaos.promises import Promise
from benchmarks.fleet_workflows import one_step
from regang.hera import Gang, gang
from regang_sandbox.api import Object
from regang_sandbox.workspace import Workspace, has_ended

AT_ONCE = {"step": 5, "steps": 2, "plugin": 2}
DRA_GANGS = {DRA + form: 1 for form in FORMS}
KUEUE_GANGS = {KUEUE + form: 1 for form in FORMS}
_KINDS = (*AT_ONCE, *DRA_GANGS, *KUEUE_GANGS)
_RETRIES = "30"
_STALL_TIMEOUT = 3
_HABITS = ("saves", "bug", "ok", "saves")
# Argo goes on running a workflow that was deleted while its watch was down.
_KEPT_FOR = 90


def _step(name: str) -> Object:
    return one_step(name, "train", {"retryPolicy": "OnError", "limit": _RETRIES}, gpus=4)


def train() -> None:
    print("training")


def gang_workflow(name: str) -> Object:
    shared = {
        "replicas": GANG_SIZE,
        "image": "trainer",
        "resources": Resources(gpus=4),
        "retry_strategy": RetryStrategy(retry_policy=RetryPolicy.on_error, limit=_RETRIES),
    }
    if name.startswith(DRA):
        shared |= {"resources": None, "claims": TEMPLATE}
    elif name.startswith(KUEUE):
        shared["queue"] = QUEUE
    if habit_of(name) == HANGS:
        shared["stall_timeout"] = _STALL_TIMEOUT
    elif habit_of(name) not in (TIMES_OUT, "bug"):
        # A retry of an unclear failure would hide a lost node that regang had failed to see.
        shared["unclear_retries"] = 0

    with Workflow(name=name, entrypoint="train") as workflow:
        if name.partition("-")[0].endswith("plugin"):
            Gang(name="train", command=["train"], **shared)
        else:
            gang(**shared)(train)()
    return dict(workflow.to_dict())


def _names(kind: str, seed: int) -> Iterator[str]:
    dice = random.Random(f"{seed} {kind}")
    for number in itertools.count():
        yield f"{kind}-{number}-{dice.randint(4, 8)}"


class Load:
    def __init__(
        self, stage: Workspace, ledger: Ledger, seed: int, at_once: Mapping[str, int]
    ) -> None:
        self.at_once = at_once
        self.workflows: dict[str, Object] = {}
        self._stage = stage
        self._ledger = ledger
        self._names = {kind: _names(kind, seed) for kind in _KINDS}
        self._habits = {kind: itertools.cycle(_HABITS) for kind in _KINDS}
        self._ended_at: dict[str, float] = {}
        self._judged: deque[tuple[float, str]] = deque()
        self.unsettled: set[str] = set()

    @property
    def running(self) -> set[str]:
        """The workflows that have not ended."""
        return self.unsettled - self._ended_at.keys()

    def see(self, workflow: Object, exists: bool) -> None:
        if workflow["metadata"]["name"] in self.unsettled:
            self.workflows[workflow["metadata"]["name"]] = workflow

    def submit(self, kind: str, habit: str = "") -> str:
        """Starts the next workflow of that kind. Without a habit, it takes the next in turn."""
        name = f"{next(self._names[kind])}-{habit or next(self._habits[kind])}"
        self.unsettled.add(name)
        self.workflows[name] = _step(name) if kind == "step" else gang_workflow(name)
        return self._stage.submit(self.workflows[name])

    def tick(self) -> None:
        """Judges and deletes the workflows that have ended, and starts others in their place."""
        for name in list(self.unsettled):
            if has_ended(self.workflows.get(name, {})):
                self._settle(name)
        while self._judged and (self._idle() or time.monotonic() > self._judged[0][0] + _KEPT_FOR):
            self._stage.api.delete("Workflow", self._judged.popleft()[1])
        for kind, wanted in self.at_once.items():
            if sum(name.startswith(f"{kind}-") for name in self.running) < wanted:
                self.submit(kind)

    def _idle(self) -> bool:
        return not self.at_once and not self.unsettled

    def _settle(self, name: str) -> None:
        call = self._stage.sandbox.background.call
        ended_at = self._ended_at.setdefault(name, time.monotonic())
        if remains := call(lambda: self._ledger.remains_of(name)):
            if time.monotonic() < ended_at + self._ledger.patience:
                return
            self._ledger.broken[Promise.TIDY].append(f"{name} left {', '.join(remains)}")
        self.unsettled.discard(name)
        del self._ended_at[name]
        workflow = self.workflows.pop(name)
        call(lambda: self._ledger.judge(workflow))
        self._judged.append((time.monotonic(), name))
