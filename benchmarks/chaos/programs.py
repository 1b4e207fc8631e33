"""What the workflows' containers do. A gang's members wait for each other, as NCCL's do."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.fleet_workflows import BUG
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes.executor import is_agent, variables
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.nodes.simulator import Simulator
from regang_sandbox.nodes.worker import Worker

GANG_SIZE = 3
# A workflow's name begins with its kind. A gang's kind is its form, perhaps after one of these.
DRA, KUEUE = "dra", "kueue"
FORMS = ("steps", "plugin")
TEMPLATE, QUEUE = "four-gpus", "gpus"
# A workflow's name ends in its habit. A gang with one of these two fails in that way once.
HANGS, TIMES_OUT = "hangs", "timeout"
_BUG_AFTER = 2
_CRASH_AFTER = 1
_STEP = 0.2
# The termination message of a program that has done all of its work.
_FINISHED = "finished"
_PEER_LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"
_TIMED_OUT = (
    "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE, "
    "Timeout(ms)=600000) ran for 600021 milliseconds before timing out."
)
PEER_LOST = Exit(1, log=f"{_PEER_LOST}\n", message=_PEER_LOST)
TIMEOUT = Exit(134, log=f"{_TIMED_OUT}\n", message=_TIMED_OUT)


def workflow_of(pod: Object) -> str:
    return str(pod["metadata"].get("labels", {}).get(names.ARGO_WORKFLOW, ""))


def kind_of(pod: Object) -> str:
    return workflow_of(pod).partition("-")[0]


def habit_of(workflow: str) -> str:
    return workflow.rpartition("-")[2]


def is_member(pod: Object) -> bool:
    return names.GANG in pod["metadata"].get("labels", {})


def attempt_of(pod: Object) -> str:
    """The same for all the pods of one attempt of a step or a gang."""
    node_name = pod["metadata"].get("annotations", {}).get(names.ARGO_NODE_NAME, "")
    head, bracket, _ = node_name.partition(")")
    return head + bracket or str(pod["metadata"]["labels"][names.GANG])


def _course(pod: Object) -> tuple[int, bool]:
    """A workflow's name says how long it runs, and whether it has a bug."""
    *_, seconds, health = workflow_of(pod).split("-")
    return (_BUG_AFTER, True) if health == "bug" else (int(seconds), False)


def saves_on_sigterm(pod: Object) -> bool:
    return habit_of(workflow_of(pod)) == "saves"


def script_for(pod: Object) -> str:
    seconds, buggy = _course(pod)
    trap = "trap 'exit 0' TERM; " if saves_on_sigterm(pod) else ""
    end = f"exit {BUG}" if buggy else f"echo {_FINISHED} > /dev/termination-log"
    return trap + ("sleep infinity" if is_member(pod) else f"sleep {seconds}; {end}")


def was_cut_short(pod: Object) -> bool:
    """Returns whether the program exited 0 before its work was done."""
    end = _end_of_main(pod)
    return end.get("exitCode") == 0 and end.get("message") != _FINISHED


def crashed_on_a_peer(pod: Object) -> bool:
    return _end_of_main(pod).get("message") == _PEER_LOST


def timed_out(pod: Object) -> bool:
    return _end_of_main(pod).get("message") == _TIMED_OUT


def has_stalled(pod: Object) -> bool:
    """Returns whether regang has recorded its gang's stall on this pod."""
    return any(each["type"] == names.STALLED for each in pod["status"].get("conditions", ()))


def _end_of_main(pod: Object) -> Object:
    mains = (each for each in pod["status"].get("containerStatuses", ()) if each["name"] == "main")
    return next((each["state"].get("terminated", {}) for each in mains), {})


def running(simulator: Simulator) -> Iterator[Worker]:
    """The workflows' pods that the nodes themselves, not the API server, know to be running."""
    for kubelet in simulator.kubelets.values():
        for worker in kubelet.workers.values():
            if worker.active and workflow_of(worker.pod) and not is_agent(worker.pod):
                yield worker


class Training:
    """A gang works once it is whole.

    Its survivors crash a second after a node has lost power. After any other loss they hang until
    someone stops them. A second after rank 1 has hit its bug, rank 0 times out.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._whole_since: dict[str, float] = {}
        self._done: set[str] = set()
        self._crash_at: dict[str, float] = {}
        self._cured: set[str] = set()
        """The workflows that have had their one hang or timeout."""
        self._stuck: set[str] = set()
        self._bug_at: dict[str, float] = {}

    def see_pod(self, pod: Object) -> None:
        """Notes a stall. Until then every attempt hangs, in case another fault ends the first."""
        if has_stalled(pod):
            self._cured.add(workflow_of(pod))

    def at_work(self) -> list[Object]:
        """Returns the members of the gangs that are whole."""
        pods = (worker.pod for worker in running(self._simulator))
        working = self._whole_since.keys() - self._done - self._stuck
        return [pod for pod in pods if attempt_of(pod) in working]

    def lose_power(self, node: str) -> None:
        """Tells the gangs that are at work on the node that it is about to die."""
        for pod in self.at_work():
            if pod["spec"]["nodeName"] == node:
                self._crash_at[attempt_of(pod)] = time.monotonic() + _CRASH_AFTER

    async def run(self) -> None:
        """Runs on the nodes' own loop, since a fault can hold up the run's thread for seconds."""
        while True:
            self._advance()
            await asyncio.sleep(_STEP)

    def _advance(self) -> None:
        gangs: dict[str, list[Worker]] = defaultdict(list)
        for worker in running(self._simulator):
            if is_member(worker.pod) and worker.reporter.own.get("phase") == "Running":
                gangs[attempt_of(worker.pod)].append(worker)
        now, before = time.monotonic(), self._whole_since
        whole = (gang for gang, members in gangs.items() if len(members) == GANG_SIZE)
        self._whole_since = {gang: before.get(gang, now) for gang in whole}
        for gang, members in gangs.items():
            # Even while it waits for a peer, or a slow start would use up its one retry of a hang.
            for member in members if gang not in self._stuck else ():
                member.outputs["main"].write("step\n")
            if now >= self._crash_at.get(gang, math.inf):
                del self._crash_at[gang]
                for member in members:
                    member.end(PEER_LOST)
            # Argo may run a member again whose node went before it could report its end.
            elif gang in self._done:
                for member in members:
                    self._finish(member, now)
            elif gang in self._whole_since and gang not in self._stuck:
                self._work(gang, members, now - self._whole_since[gang])

    def _work(self, gang: str, members: list[Worker], elapsed: float) -> None:
        workflow = workflow_of(members[0].pod)
        habit = "" if workflow in self._cured else habit_of(workflow)
        if habit == HANGS:
            self._stuck.add(gang)
        elif habit == TIMES_OUT and elapsed >= _BUG_AFTER:
            self._cured.add(workflow)
            self._stuck.add(gang)
            for member in members:
                member.end(TIMEOUT)
        elif elapsed >= _course(members[0].pod)[0]:
            self._done.add(gang)

    def _finish(self, member: Worker, now: float) -> None:
        _, buggy = _course(member.pod)
        rank = variables(member.pod["spec"]["containers"][-1]).get("REGANG_RANK", "1")
        if not buggy:
            member.end(Exit(message=_FINISHED))
        elif rank == "1":
            member.end(Exit(BUG))
            self._bug_at.setdefault(attempt_of(member.pod), now)
        elif rank == "0" and now >= self._bug_at.get(attempt_of(member.pod), now) + _CRASH_AFTER:
            member.end(TIMEOUT)
