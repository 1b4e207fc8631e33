"""What the workflows' containers do. A gang's members wait for each other, as NCCL's do."""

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
_BUG_AFTER = 2


def workflow_of(pod: Object) -> str:
    return str(pod["metadata"].get("labels", {}).get(names.ARGO_WORKFLOW, ""))


def kind_of(pod: Object) -> str:
    return workflow_of(pod).partition("-")[0]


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


def script_for(pod: Object) -> str:
    seconds, buggy = _course(pod)
    return "sleep infinity" if is_member(pod) else f"sleep {seconds}; exit {BUG * buggy}"


def running(simulator: Simulator) -> Iterator[Worker]:
    """The workflows' pods that the nodes themselves, not the API server, know to be running."""
    for kubelet in simulator.kubelets.values():
        for worker in kubelet.workers.values():
            if worker.active and workflow_of(worker.pod) and not is_agent(worker.pod):
                yield worker


class Training:
    """A gang works once it is whole. Survivors of a loss hang until someone stops them."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._whole_since: dict[str, float] = {}
        self._done: set[str] = set()

    def advance(self) -> None:
        gangs: dict[str, list[Worker]] = defaultdict(list)
        for worker in running(self._simulator):
            if is_member(worker.pod) and worker.reporter.own.get("phase") == "Running":
                gangs[attempt_of(worker.pod)].append(worker)
        now, before = time.monotonic(), self._whole_since
        whole = (gang for gang, members in gangs.items() if len(members) == GANG_SIZE)
        self._whole_since = {gang: before.get(gang, now) for gang in whole}
        for gang, members in gangs.items():
            seconds, buggy = _course(members[0].pod)
            # Argo may run a member again whose node went before it could report its end.
            if gang in self._done or now >= self._whole_since.get(gang, now) + seconds:
                self._done.add(gang)
                for member in members:
                    rank = variables(member.pod["spec"]["containers"][-1]).get("REGANG_RANK", "1")
                    if not buggy or rank == "1":
                        member.end(Exit(BUG * buggy))
