"""One contender's run, in a sandbox of its own."""

import itertools
import logging
import math
import random
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from threading import Barrier

from benchmarks.chaos.batch_queue import BatchQueue, ordinary_pod
from benchmarks.goodput import contenders, scenario
from benchmarks.goodput.accounting import Account
from benchmarks.goodput.contenders import Contender
from benchmarks.goodput.scenario import Fault, Kind, Scenario
from benchmarks.goodput.training import Job
from benchmarks.goodput.world import World
from benchmarks.scheduler.arena import cpu_seconds
from regang_sandbox.api import ApiError, Object
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace, has_ended

log = logging.getLogger(__name__)

_TICK = 1 / 30
_SETS_UP_WITHIN = 600
# Kueue's FailureRecoveryPolicy waits out the grace period, and then a minute that has no setting.
_FORCED_AFTER = 1.5


@dataclass(frozen=True)
class Result:
    """What a run measured. Times are in the scenario's minutes."""

    totals: dict[Account, float]
    struck: list[Fault]
    recoveries: list[tuple[Kind, float]]
    bug_reruns: int
    given_up: int
    """How often a sound job's workflow failed for good."""
    ordinary_waits: list[float]
    ordinary_failed: int


def measure(contender: Contender, plan: Scenario, all_set_up: Barrier, verbose: bool) -> Result:
    """Plays the scenario, once no other contender is using the machine to start its programs."""
    if verbose:
        logging.basicConfig(format=f"{contender.title}: %(message)s")
        logging.getLogger(__package__).setLevel(logging.INFO)
    with Sandbox() as sandbox:
        stage = contenders.set_up(sandbox, contender, plan)
        fleet = (f"gpu-{index}" for index in range(scenario.NODES))
        stage.nodes.add(*fleet, gpus=scenario.GPUS_PER_NODE)
        run = _Run(stage, contender, plan)
        with (
            sandbox.watching("Node", run.world.see_node),
            sandbox.watching("Pod", run.see_pod, stage.namespace),
            sandbox.watching("Workflow", run.see_workflow, stage.namespace),
        ):
            run.start_gangs()
            all_set_up.wait(_SETS_UP_WITHIN)
            before = _cpu_seconds(sandbox)
            result = run.play()
            used = _cpu_seconds(sandbox) - before
            log.info("CPU seconds: %s", {name: round(each) for name, each in used.items()})
            return result


def _cpu_seconds(sandbox: Sandbox) -> Counter[str]:
    running = (each for each in sandbox.supervisor.processes if each.running)
    return Counter({each.name: cpu_seconds(each) for each in running}, nodes=time.process_time())


class _Run:
    """Acts as the cluster's users, who keep it full and resubmit a job that has failed."""

    def __init__(self, stage: Workspace, contender: Contender, plan: Scenario) -> None:
        self.world = World(stage.api, stage.sandbox.simulator, plan)
        self._stage, self._contender = stage, contender
        self._plan = plan
        self._call = stage.sandbox.background.call
        self._dice = random.Random(f"{plan.seed} jobs")
        self._ordinary = BatchQueue(
            stage, Counter(), scenario.ORDINARY_WAITING, partial(_ordinary_pod, plan)
        )
        self._jobs: list[Job] = []
        self._numbers = itertools.count()
        self._over: set[str] = set()
        self._deleted_at: dict[str, tuple[float, str]] = {}
        self._given_up = 0
        self._now = 0.0

    def see_pod(self, pod: Object, exists: bool) -> None:
        self.world.see_pod(pod)
        self._ordinary.see_pod(pod, exists)
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        is_live = exists and pod["status"]["phase"] in ("Pending", "Running")
        if node and is_live and "deletionTimestamp" in pod["metadata"]:
            self._deleted_at.setdefault(name, (self._now, node))
        else:
            self._deleted_at.pop(name, None)

    def see_workflow(self, workflow: Object, exists: bool) -> None:
        nodes = workflow.get("status", {}).get("nodes", {}).values()
        if has_ended(workflow) or any(
            (node["type"], node.get("templateName")) == ("Retry", self._contender.retried)
            and node["phase"] in ("Failed", "Error")
            for node in nodes
        ):
            self._over.add(workflow["metadata"]["name"])

    def start_gangs(self) -> None:
        for _ in range(scenario.GANGS):
            self._submit_sound_job()
        self._stage.pods.running(scenario.GANGS * scenario.GANG_SIZE)

    def play(self) -> Result:
        bugs = [fault.due for fault in self._plan.faults if fault.kind == Kind.BUG]
        began, end = time.monotonic(), self._plan.minutes
        while self._now < end:
            time.sleep(self._plan.seconds(_TICK))
            self._now = min((time.monotonic() - began) / self._plan.seconds(1), end)
            for call in self._call(partial(self.world.advance, self._now)):
                call()
            if bugs and bugs[0] <= self._now:
                del bugs[0]
                self._submit(self._new_job(math.inf))
            for workflow in self._over.copy() & self.world.jobs.keys():
                self._follow_up(workflow)
            if not self._contender.with_regang:
                self._force_deletions()
            self._ordinary.tick()
        return self._result()

    def _new_job(self, work: float) -> Job:
        self._jobs.append(Job(f"job-{len(self._jobs)}", work, self.world.books, self._plan.timeout))
        return self._jobs[-1]

    def _submit_sound_job(self) -> None:
        self._submit(self._new_job(self._dice.uniform(*scenario.JOB_MINUTES)))

    def _submit(self, job: Job) -> None:
        name = f"{job.name}-{next(self._numbers)}"
        self.world.jobs[name] = job
        self._stage.submit(contenders.workflow(self._contender, name, self._plan))

    def _follow_up(self, workflow: str) -> None:
        job = self.world.jobs.pop(workflow)
        if not self._contender.with_regang:
            # This stands for an exit handler, without which a failed group would keep its quota.
            self._stage.api.delete("Workflow", workflow)
            self._stage.api.delete("Workload", workflow)
        log.info("%5.1f %s: workflow ended", self._now, job.name)
        if job.left <= 0:
            self._submit_sound_job()
        elif not job.has_bug:
            self._given_up += 1
            self._submit(job)

    def _force_deletions(self) -> None:
        """Does to scale what Kueue's FailureRecoveryPolicy does with a pod on a dead node."""
        for name, (at, node) in self._deleted_at.copy().items():
            is_dead = self._stage.sandbox.simulator.kubelets[node].fault.kind == "dead"
            if is_dead and self._now > at + _FORCED_AFTER:
                failed = {"status": {"phase": "Failed"}}
                try:
                    self._stage.api.patch("Pod", name, failed, sub="status")
                except ApiError as error:
                    if error.status != 404:
                        raise
                self._stage.api.delete("Pod", name, grace=0)

    def _result(self) -> Result:
        sound = [job for job in self._jobs if not job.has_bug]
        for job in sound:
            job.note_recovery(self._now)
        return Result(
            totals=self.world.books.close(),
            struck=[fault for fault in self._plan.faults if fault not in self.world.to_come],
            recoveries=[each for job in sound for each in job.recoveries],
            bug_reruns=sum(max(job.bugs_hit - 1, 0) for job in self._jobs),
            given_up=self._given_up,
            ordinary_waits=self.world.ordinary_waits,
            ordinary_failed=self.world.ordinary_failed,
        )


def _ordinary_pod(plan: Scenario, number: int) -> Object:
    minutes = random.Random(f"{plan.seed} {number}").uniform(*scenario.ORDINARY_MINUTES)
    pod = ordinary_pod(number, round(plan.seconds(minutes), 1), scenario.GPUS_PER_NODE)
    pod["metadata"]["labels"] = dict(contenders.IN_THE_QUEUE)
    return pod
