"""One chaos run, from an empty sandbox to the report."""

import asyncio
import itertools
import logging
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.chaos.batch_queue import BatchQueue, claiming_pod
from benchmarks.chaos.devices import Devices
from benchmarks.chaos.holds import Holds
from benchmarks.chaos.kueue_quota import KueueQuota
from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.load import AT_ONCE, Load
from benchmarks.chaos.node_faults import NodeFaults
from benchmarks.chaos.program_faults import ProgramFaults
from benchmarks.chaos.programs import DRA, KUEUE, Training, script_for, workflow_of
from benchmarks.chaos.promises import Promise
from benchmarks.chaos.proxy import Proxy
from benchmarks.chaos.replica_faults import ReplicaFaults
from benchmarks.chaos.tracks import Fault, Steps, deal, pause
from benchmarks.chaos.wire_faults import WireFaults
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes import outcomes
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace

log = logging.getLogger(__name__)

_SHORT_WAITS = {
    "apiVersion": names.API_VERSION,
    "kind": "ClusterRetryPolicy",
    "metadata": {"name": names.POLICY},
    "spec": {
        "quarantine": {"durations": ["10s"], "suspectFor": "10s", "maxPercent": 100},
        "reservations": {"after": "1s"},
    },
}
_SAMPLE_EVERY = 1


@dataclass(frozen=True)
class Plan:
    seconds: float = 0
    """Each fault is played once, however short this is."""
    seed: int = 1
    faults: Collection[str] | None = None
    """By name. None is all of them."""
    at_once: Mapping[str, int] = field(default_factory=AT_ONCE.copy)
    patience: float = 180
    """How many seconds count as never."""
    until_broken: Promise | None = None
    queued: int = 4
    """How many ordinary pods wait for kube-scheduler at all times."""

    def has(self, prefix: str) -> bool:
        """Returns whether any of its kinds of workflow begins so, as those with DRA do."""
        return any(kind.startswith(prefix) for kind in self.at_once)


@dataclass
class Report:
    broken: dict[Promise, list[str]]
    counts: Counter[str]
    injected: Counter[str]
    takeovers: dict[str, list[float]]
    faults: Counter[str] = field(default_factory=Counter)
    megabytes: dict[int, list[float]] = field(default_factory=dict)
    """Both replicas' resident memory, by minute, once they are no longer restarted."""
    longest_half_bound: float = 0
    seconds: float = 0


class _Shown(Exception):
    pass


class Run:
    def __init__(self, sandbox: Sandbox, plan: Plan) -> None:
        self._sandbox, self._plan = sandbox, plan
        self._stage = stage = Workspace(sandbox, "chaos")
        self._ledger = ledger = Ledger(sandbox.simulator, plan.patience)
        self._training = Training(sandbox.simulator)
        self._load = Load(stage, ledger, plan.seed, plan.at_once)
        self._queues = [
            BatchQueue(stage, ledger.counts, plan.queued),
            BatchQueue(
                stage, ledger.counts, plan.queued // 2 * plan.has(DRA), claiming_pod, "claiming"
            ),
        ]
        self._devices = Devices(stage, ledger)
        self._quota = KueueQuota(stage, ledger)
        self._holds = Holds(sandbox.api, ledger)
        self._proxy = proxy = Proxy(sandbox.control_plane, replicas=2, seed=plan.seed)
        self._replicas = ReplicaFaults(stage, proxy, self._load, ledger, self._dice("forms"))
        ledger.broken[Promise.FENCED] = proxy.deposed_writes
        for promise, prefix in ((Promise.DEVICES, DRA), (Promise.QUOTA, KUEUE)):
            if not plan.has(prefix):
                # The report must not say that a check held which was never made.
                del ledger.broken[promise]
        self.report = Report(ledger.broken, ledger.counts, proxy.injected, self._replicas.takeovers)
        self._restarts_over = self._faults_over = False
        self._told: Counter[Promise] = Counter()

    def play(self) -> Report:
        sandbox, namespace = self._sandbox, self._stage.namespace
        with ExitStack() as stack, suppress(_Shown):
            sandbox.regang.install()
            if self._plan.has(KUEUE):
                sandbox.kueue.install()
            # As Argo ships: its cache is less prone to going stale when the API server restarts.
            sandbox.argo.start(env={"INFORMER_WRITE_BACK": "false"})
            sandbox.start_kubernetes()
            sandbox.background.run(self._proxy.serve())
            stack.callback(lambda: sandbox.background.run(self._proxy.close()))
            wire = WireFaults(self._stage, self._proxy)
            stack.callback(sandbox.regang.kill)
            self._start_regang(wire)
            stack.enter_context(sandbox.watching("Pod", self._see_pod, namespace))
            stack.enter_context(sandbox.watching("Pod", self._holds.see_pod, names.NAMESPACE))
            stack.enter_context(sandbox.watching("Service", self._ledger.see_service, namespace))
            stack.enter_context(sandbox.watching("Workflow", self._load.see, namespace))
            if dra := self._plan.has(DRA):
                self._devices.install()
                see_claim = self._devices.see_claim
                stack.enter_context(sandbox.watching("ResourceClaim", see_claim, namespace))
            if self._plan.has(KUEUE):
                self._quota.install()
                see_workload = self._quota.see_workload
                stack.enter_context(sandbox.watching("Workload", see_workload, namespace))
            victims = self._dice("victims")
            nodes = NodeFaults(self._stage, self._ledger, self._training, victims, dra=dra)
            programs = ProgramFaults(self._load, self._plan.patience)
            stack.enter_context(self._in_background(self._training.run))
            self._began = time.monotonic()
            self._drive(
                self._replica_faults(),
                self._meanwhile("wire", wire.deck, gap=20),
                self._meanwhile("nodes", nodes.deck, gap=3),
                self._meanwhile("programs", programs.deck, gap=20),
                self._sample_memory(),
            )
            self._load.at_once = {}
            self._drive(self._settle())
        return self.report

    def keep_logs(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for process in self._sandbox.supervisor.processes:
            shutil.copy(process.log, folder)
        kinds = "workflows,gangs,pods,jobs,services,nodes,events"
        kinds += ",resourceclaims,resourceslices" * self._plan.has(DRA)
        kinds += ",workloads" * self._plan.has(KUEUE)
        (folder / "cluster.yaml").write_text(self._sandbox.kubectl("get", kinds, "-A", "-oyaml"))

    def _start_regang(self, wire: WireFaults) -> None:
        sandbox = self._sandbox
        sandbox.api.create(_SHORT_WAITS)
        # A broken DRA node rejects no pod. It leaves the pod waiting.
        flags = ["--wedged-after=10"] * self._plan.has(DRA)
        kubeconfigs = self._proxy.kubeconfigs(wire.token_file)
        sandbox.regang.start(2, flags=flags, kubeconfigs=kubeconfigs, wait=False)
        self._stage.add_namespace(self._stage.namespace)
        self._stage.enable_plugin()
        self._stage.pods.on_start(self._starting)
        sandbox.simulator.stop_seconds = 3
        sandbox.regang.wait_armed()

    @contextmanager
    def _in_background(self, work: Callable[[], Coroutine[Any, Any, None]]) -> Iterator[None]:
        call = self._sandbox.background.call
        task = call(lambda: asyncio.create_task(work()))
        try:
            yield
        finally:
            if not call(task.cancel):
                task.result()

    def _see_pod(self, pod: Object, exists: bool) -> None:
        self._ledger.see_pod(pod, exists)
        self._training.see_pod(pod)
        self._quota.see_pod(pod, exists)
        for queue in self._queues:
            queue.see_pod(pod, exists)

    def _starting(self, pod: Object) -> outcomes.Outcome | str | None:
        if not workflow_of(pod):
            return None
        self._ledger.starting(pod)
        self._ledger.counts[f"pods placed by {pod['spec']['schedulerName']}"] += 1
        return outcomes.no_healthy_devices() if self._replicas.rejects(pod) else script_for(pod)

    def _dice(self, purpose: str) -> random.Random:
        return random.Random(f"{self._plan.seed} {purpose}")

    def _drive(self, *tracks: Steps) -> None:
        """Steps the tracks in turn until all have ended, tending the load meanwhile."""
        for _ in itertools.zip_longest(*tracks):
            self._load.tick()
            for queue in self._queues:
                queue.tick()
            self._holds.patrol(self._load.running)
            self._sandbox.background.call(self._ledger.patrol)
            self._quota.patrol(self._load.running)
            self._sandbox.background.call(self._devices.patrol)
            self.report.longest_half_bound = self._ledger.longest_half_bound
            self.report.seconds = time.monotonic() - self._began
            self._tell_breaches()
            time.sleep(0.1)

    def _tell_breaches(self) -> None:
        for promise, breaches in self.report.broken.items():
            if breaches and promise == self._plan.until_broken:
                raise _Shown
            for breach in breaches[self._told[promise] :]:
                self._told[promise] += 1
                log.warning('"%s" is broken: %s', promise, breach)

    def _before(self, share: float) -> bool:
        return time.monotonic() < self._began + self._plan.seconds * share

    def _chosen(self, deck: list[Fault]) -> list[Fault]:
        wanted = self._plan.faults
        return [fault for fault in deck if wanted is None or fault.__name__ in wanted]

    def _replica_faults(self) -> Steps:
        """No restart follows the first third, nor a change of leader the second: leaks show."""
        dice, played, replicas = self._dice("replicas"), self.report.faults, self._replicas
        every = self._chosen(replicas.lethal + replicas.survivable)
        yield from deal(every, dice, lambda: self._before(1 / 3), played, gap=5)
        self._restarts_over = True
        if self._before(1):
            gentle = self._chosen(replicas.survivable)
            yield from deal(gentle, dice, lambda: self._before(2 / 3), played, gap=20)
            races = self._chosen([replicas.race])
            yield from deal(races, dice, lambda: self._before(1), played, gap=20)
        yield from pause(self._began + self._plan.seconds - time.monotonic())
        self._faults_over = True

    def _meanwhile(self, name: str, deck: list[Fault], gap: float) -> Steps:
        dice, played = self._dice(name), self.report.faults
        return deal(self._chosen(deck), dice, lambda: not self._faults_over, played, gap)

    def _sample_memory(self) -> Steps:
        while not self._faults_over:
            if self._restarts_over:
                processes = (psutil.Process(each.pid) for each in self._sandbox.regang.replicas)
                resident = [each.memory_info().rss / 2**20 for each in processes]
                self.report.megabytes.setdefault(int(self.report.seconds // 60), resident)
            yield from pause(_SAMPLE_EVERY, lambda: self._faults_over)

    def _settle(self) -> Steps:
        patience, broken = self._plan.patience, self.report.broken
        yield from pause(2 * patience, lambda: not self._load.unsettled)
        if self._load.unsettled:
            for workflow in list(self._load.workflows.values()):
                self._sandbox.background.call(partial(self._ledger.judge, workflow))
            return
        for queue in self._queues:
            queue.close()
        checks: dict[Promise, Callable[[], list[str]]] = {
            Promise.TIDY: self._leftovers,
            Promise.NO_HOLD: self._holds.leftovers,
        }
        if self._plan.has(DRA):
            checks[Promise.DEVICES] = self._devices.leftovers
        if self._plan.has(KUEUE):
            checks[Promise.QUOTA] = self._quota.leftovers
        yield from pause(patience, lambda: not any(leftovers() for leftovers in checks.values()))
        for promise, leftovers in checks.items():
            broken[promise] += leftovers()

    def _leftovers(self) -> list[str]:
        api = self._stage.api
        tainted = [
            node
            for node in api.list("Node")
            if any(taint["key"] == names.TAINT for taint in node["spec"].get("taints", ()))
        ]
        left = [*api.list("Pod"), *api.list("Service"), *api.list("Gang"), *tainted]
        return [f"{obj['kind']} {obj['metadata']['name']}" for obj in left]
