"""Plays the jobs and the faults on the simulated nodes, and keeps the books.

It sees what the nodes really do, whatever the API server shows, and runs on the sandbox's loop.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from benchmarks.chaos.programs import workflow_of
from benchmarks.goodput import scenario
from benchmarks.goodput.accounting import Books, NodeState, Use
from benchmarks.goodput.scenario import Fault, Kind, Scenario
from benchmarks.goodput.training import Job
from regang.api import names
from regang_sandbox.api import Api, Object
from regang_sandbox.nodes import faults
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.nodes.simulator import Simulator
from regang_sandbox.nodes.worker import Worker

log = logging.getLogger(__name__)

_GPU_FAILS = Exit(1, log="RuntimeError: CUDA error: uncorrectable ECC error encountered\n")


class World:
    """The nodes, and the programs that run on them."""

    def __init__(self, api: Api, simulator: Simulator, plan: Scenario) -> None:
        self.books = Books()
        self.jobs: dict[str, Job] = {}
        """By the workflow that runs it."""
        self.to_come = [fault for fault in plan.faults if fault.kind != Kind.BUG]
        self.ordinary_waits: list[float] = []
        self.ordinary_failed = 0
        self._api, self._simulator = api, simulator
        self._of_nodes = {
            Kind.REJECTION: faults.Fault("unhealthy", plan.seconds(scenario.HEALTH_CHECK)),
            Kind.SPOT_LOSS: faults.Fault("shutdown"),
            Kind.SILENT_DEATH: faults.Fault("dead", plan.seconds(scenario.READS_UNKNOWN)),
            Kind.FAILING_NODE: faults.Fault(),
        }
        self._now = 0.0
        self._last_fault: dict[str, Kind] = {}
        self._repair_at: dict[str, float] = {}
        self._quarantined: dict[str, bool] = {}
        self._started_at: dict[Worker, float] = {}
        self._ended: set[Worker] = set()
        self._created_at: dict[str, float] = {}

    def see_node(self, node: Object, exists: bool) -> None:
        name, taints = node["metadata"]["name"], node["spec"].get("taints", ())
        tainted = any(taint["key"] == names.TAINT for taint in taints)
        if tainted != self._quarantined.get(name, False):
            log.info("%5.1f %s: %s", self._now, name, "quarantined" if tainted else "released")
        self._quarantined[name] = tainted

    def see_pod(self, pod: Object) -> None:
        self._created_at.setdefault(pod["metadata"]["uid"], self._now)

    def advance(self, now: float) -> list[Callable[[], object]]:
        """Moves on to that minute. Returns the calls to the API server that this asks for."""
        minutes, self._now = now - self._now, now
        self._follow_pods()
        self._keep_books(minutes)
        running = defaultdict(list)
        for worker in self._started_at:
            running[workflow_of(worker.pod)].append(worker)
        for workflow, job in self.jobs.items():
            job.advance(now, minutes, running[workflow])
        calls = self._strike(minutes)
        for node in [node for node, at in self._repair_at.items() if at <= now]:
            del self._repair_at[node]
            calls.append(partial(faults.Fault().inflict, self._api, node))
        return calls

    def _follow_pods(self) -> None:
        kubelets = self._simulator.kubelets.values()
        present = [w for each in kubelets for w in each.workers.values() if _wants_gpus(w)]
        for worker in present:
            if worker.active:
                self._started_at.setdefault(worker, self._now)
        for worker in dict.fromkeys([*present, *self._started_at]):
            if worker not in self._ended and not (worker.active and worker in present):
                self._ended.add(worker)
                self._see_end(worker, self._started_at.pop(worker, None))
        for worker, since in self._started_at.items():
            is_due = self._now > since + scenario.FAILS_EACH_POD_AFTER
            if is_due and self._fault_under(worker) == Kind.FAILING_NODE:
                worker.end(_GPU_FAILS)

    def _see_end(self, worker: Worker, started_at: float | None) -> None:
        fault, metadata = self._fault_under(worker), worker.pod["metadata"]
        if workflow := workflow_of(worker.pod):
            job = self.jobs.get(workflow)
            if job and fault and (job.works or job.fault != fault):
                job.interrupt(fault, self._now)
        elif worker.reporter.own.get("phase") == "Succeeded" and started_at is not None:
            self.books.settle(metadata["name"], Use.USEFUL)
            self.ordinary_waits.append(started_at - self._created_at[metadata["uid"]])
        else:
            self.books.settle(metadata["name"], fault or Kind.OTHER)
            self.ordinary_failed += 1

    def _fault_under(self, worker: Worker) -> Kind | None:
        node = worker.pod["spec"]["nodeName"]
        return self._last_fault[node] if node in self._repair_at else None

    def _keep_books(self, minutes: float) -> None:
        on_node = {worker.pod["spec"]["nodeName"]: worker.pod for worker in self._started_at}
        states = []
        for node, quarantined in self._quarantined.items():
            name, works = "", False
            if pod := on_node.get(node):
                job = self.jobs.get(workflow := workflow_of(pod))
                name = job.name if job else pod["metadata"]["name"]
                works = job.works if job else not workflow
            cause = self._last_fault.get(node, Kind.OTHER) if quarantined else None
            states.append(NodeState(name, works, node in self._repair_at, cause))
        recovering = {job.name: job.fault for job in self.jobs.values() if job.fault}
        self.books.record(minutes, states, recovering)

    def _strike(self, minutes: float) -> list[Callable[[], object]]:
        """Inflicts the next fault, if it is due and a gang has just reached its point."""
        if not self.to_come or (fault := self.to_come[0]).due > self._now:
            return []
        for job in self.jobs.values():
            is_there = 0 <= job.past_checkpoint - fault.past_checkpoint < minutes
            if job.works and is_there and not job.has_bug:
                del self.to_come[0]
                return self._inflict(fault, job)
        return []

    def _inflict(self, fault: Fault, job: Job) -> list[Callable[[], object]]:
        silently = fault.kind in (Kind.SILENT_DEATH, Kind.HANG, Kind.TIMEOUT)
        job.interrupt(fault.kind, self._now, silently=silently)
        if fault.kind not in self._of_nodes:
            return []
        member = job.members[fault.rank]
        node = member.pod["spec"]["nodeName"]
        log.info("%5.1f %s: broken", self._now, node)
        self._last_fault[node], self._repair_at[node] = fault.kind, self._now + scenario.REPAIR
        if fault.kind in (Kind.REJECTION, Kind.FAILING_NODE):
            member.end(_GPU_FAILS)
        return [partial(self._of_nodes[fault.kind].inflict, self._api, node)]


def _wants_gpus(worker: Worker) -> bool:
    """Returns whether this is a user's pod. A node that runs regang's probe counts as idle."""
    return bool(worker.pod["metadata"]["namespace"] != names.NAMESPACE)
