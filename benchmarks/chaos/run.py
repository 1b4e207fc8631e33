"""One chaos run, from an empty sandbox to the report."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import psutil

from benchmarks.chaos import ledger as promises
from benchmarks.chaos.faults import (
    ControllerFaults,
    NodeFaults,
    Steps,
    WireFaults,
    deal,
    pause,
    wait,
)
from benchmarks.chaos.ledger import Ledger, workflow_of
from benchmarks.chaos.load import Load, script_for
from benchmarks.chaos.proxy import Proxy
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes import outcomes
from regang_sandbox.processes import LOOPBACK
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace

_SHORT_QUARANTINES = {
    "apiVersion": names.API_VERSION,
    "kind": "ClusterRetryPolicy",
    "metadata": {"name": names.POLICY},
    "spec": {"quarantine": {"durations": ["10s"], "suspectFor": "10s", "maxPercent": 100}},
}
# The replicas are left alive for the last part of a long run, so that a leak would show.
_CALM_SHARE = 1 / 3
_SETTLE = 240


@dataclass
class Report:
    broken: dict[str, list[str]]
    counts: Counter[str]
    faults: Counter[str] = field(default_factory=Counter)
    takeovers: dict[str, list[float]] = field(default_factory=dict)
    leader_megabytes: list[float] = field(default_factory=list)
    longest_half_bound: float = 0


class Run:
    def __init__(self, sandbox: Sandbox, seed: int) -> None:
        self._sandbox, self._seed = sandbox, seed
        self._stage = stage = Workspace(sandbox, "chaos")
        self._ledger = Ledger(sandbox.simulator)
        self._load = Load(stage, self._ledger, seed)
        self._proxy = Proxy(sandbox.control_plane, replicas=2, seed=seed)
        self._proxy.gang_of = self._ledger.gang_of
        self._controller = ControllerFaults(stage, self._proxy, self._load)
        self._report = Report(self._ledger.broken, self._ledger.counts)
        self._faults_over = False

    def play(self, seconds: float) -> Report:
        sandbox, report = self._sandbox, self._report
        with ExitStack() as stack:
            sandbox.regang.install()
            # As Argo ships: its cache is less prone to going stale when the API server restarts.
            sandbox.argo.start(env={"INFORMER_WRITE_BACK": "false"})
            sandbox.start_kubernetes()
            sandbox.background.run(self._proxy.serve())
            stack.callback(lambda: sandbox.background.run(self._proxy.close()))
            wire = WireFaults(self._stage, self._proxy)
            self._start_regang(wire)
            stack.callback(sandbox.regang.kill)
            stack.enter_context(sandbox.watching("Pod", self._ledger.see))
            stack.enter_context(sandbox.watching("Workflow", self._load.see))
            end = time.monotonic() + seconds
            self._drive(self._replica_and_wire_faults(wire, end, seconds), self._node_faults())
            self._load.open = False
            self._drive(self._settle())
        report.broken[promises.FENCED] += self._proxy.deposed_binds
        report.counts["binds by regang"] = self._proxy.binds
        report.faults += self._proxy.injected
        report.takeovers = self._controller.takeovers
        report.longest_half_bound = self._ledger.longest_half_bound
        return report

    def _start_regang(self, wire: WireFaults) -> None:
        sandbox, credentials = self._sandbox, self._sandbox.control_plane.credentials
        sandbox.api.create(_SHORT_QUARANTINES)
        kubeconfigs = [
            credentials.kubeconfig(f"replica-{port}", f"https://{LOOPBACK}:{port}", wire.token_file)
            for port in self._proxy.ports
        ]
        sandbox.regang.start(2, kubeconfigs=kubeconfigs)
        self._stage.add_namespace(self._stage.namespace)
        self._stage.enable_plugin()
        self._stage.pods.on_start(self._starting)
        sandbox.simulator.stop_seconds = 2
        sandbox.regang.wait_armed()

    def _starting(self, pod: Object) -> outcomes.Outcome | str:
        self._ledger.starting(pod)
        if self._controller.rejections_owed and workflow_of(pod).startswith("step-"):
            self._controller.rejections_owed -= 1
            self._ledger.counts["rejections while both replicas were down"] += 1
            return outcomes.no_healthy_devices()
        return script_for(pod)

    def _dice(self, purpose: str) -> random.Random:
        return random.Random(f"{self._seed} {purpose}")

    def _drive(self, *tracks: Iterable[None]) -> None:
        """Steps the tracks in turn until all have ended, tending the load meanwhile."""
        for _ in itertools.zip_longest(*tracks):
            self._load.tick()
            self._sandbox.background.call(self._ledger.patrol)
            time.sleep(0.1)

    def _replica_and_wire_faults(self, wire: WireFaults, end: float, seconds: float) -> Steps:
        calm, dice, log = end - seconds * _CALM_SHARE, self._dice("replicas"), self._report.faults
        yield from deal(
            self._controller.deck + wire.deck, dice, lambda: time.monotonic() < calm, log
        )
        while time.monotonic() < end:
            yield from deal(wire.deck, dice, lambda: False, log)
            if self._proxy.leader is not None:
                leader = psutil.Process(self._sandbox.regang.replicas[self._proxy.leader].pid)
                self._report.leader_megabytes.append(leader.memory_info().rss / 2**20)
        self._faults_over = True

    def _node_faults(self) -> Steps:
        dice = self._dice("nodes")
        deck = NodeFaults(self._stage, dice).deck
        return deal(deck, dice, lambda: not self._faults_over, self._report.faults)

    def _settle(self) -> Steps:
        with suppress(TimeoutError):
            yield from wait(lambda: not self._load.unsettled, "the workflows", _SETTLE)
        if self._load.unsettled:
            self._report.broken[promises.ENDS] += sorted(self._load.unsettled)
            return
        for _ in range(_SETTLE // 2):
            if not self._leftovers():
                return
            yield from pause(1)
        self._report.broken[promises.TIDY] += self._leftovers()

    def _leftovers(self) -> list[str]:
        api = self._stage.api
        tainted = [
            node
            for node in api.list("Node")
            if any(taint["key"] == names.TAINT for taint in node["spec"].get("taints", ()))
        ]
        left = [*api.list("Pod"), *api.list("Service"), *api.list("Gang"), *tainted]
        return [f"{obj['kind']} {obj['metadata']['name']}" for obj in left]
