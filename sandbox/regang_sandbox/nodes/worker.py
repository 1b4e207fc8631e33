"""The life of one pod on a simulated node."""

import asyncio
import time
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from regang_sandbox.api import Object
from regang_sandbox.nodes import admission, outcomes, programs, statuses
from regang_sandbox.nodes.agents import Agent
from regang_sandbox.nodes.connection import MERGE
from regang_sandbox.nodes.driver import Driver, claim_names
from regang_sandbox.nodes.executor import Step, is_agent, variables
from regang_sandbox.nodes.outcomes import Exit, Outcome, Rejection, Wedged
from regang_sandbox.nodes.programs import Output
from regang_sandbox.nodes.reporter import Reporter

if TYPE_CHECKING:
    from regang_sandbox.nodes.simulator import Simulator

STOP_SECONDS = "sandbox.regang.io/stop-seconds"


class Worker:
    def __init__(self, simulator: Simulator, pod: Object, driver: Driver) -> None:
        self.pod = pod
        self.requests = admission.requests(pod["spec"])
        # The kubelet's admission leaves out the extended resources that a claim serves.
        served = pod["status"].get("extendedResourceClaimStatus", {}).get("requestMappings", ())
        for mapping in served:
            del self.requests[mapping["resourceName"]]
        self.reporter = Reporter(simulator, pod)
        self.outputs: dict[str, Output] = defaultdict(Output)
        self.agent: Agent | None = None
        self._simulator = simulator
        self._driver = driver
        self._spec = pod["spec"]
        self._step = Step.of(pod)
        self._mains = [
            container
            for container in self._spec["containers"]
            if not self._step or container["name"] in self._step.mains
        ]
        self._started, self._started_at = statuses.now(), time.time()
        self._ran = False
        self._ended: dict[str, Object] = {}
        self._ending: asyncio.Future[Exit] = asyncio.Future()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._reporting: asyncio.Task[None] | None = None

    @property
    def active(self) -> bool:
        """Whether the pod takes up room on its node."""
        return not statuses.is_terminal(self.reporter.own)

    def runs(self, container: str) -> bool:
        return self.active and self._ran and container not in self._ended

    def start(self, outcome: Outcome | str | None) -> None:
        """`outcome` decides the pod's fate, or is a script to run in place of its command."""
        if statuses.is_terminal(self.pod["status"]):
            self.reporter.own = self.pod["status"]
        elif isinstance(outcome, Rejection):
            later = statuses.never_started(
                self._spec, self._started, outcome.reason, outcome.message
            )
            self.reporter.set(statuses.rejected(outcome, self._started), later)
        else:
            self._tasks.append(self._simulator.spawn(self._live(outcome)))
        self.report(True)
        self.see(self.pod)

    def report(self, reachable: bool) -> None:
        if self._reporting:
            self._reporting.cancel()
        self._reporting = self._simulator.spawn(self.reporter.run()) if reachable else None

    def see(self, pod: Object) -> None:
        self.pod = pod
        self.reporter.see(pod)
        if not self.active:
            return
        metadata, stored = pod["metadata"], pod["status"]
        slow = float(
            metadata.get("annotations", {}).get(STOP_SECONDS, self._simulator.stop_seconds)
        )
        if seconds := pod["spec"].get("activeDeadlineSeconds"):
            left = max(self._started_at + seconds - time.time(), 0) + slow
            self._end_in(f"deadline {seconds}", left, outcomes.DEADLINE_EXCEEDED)
        if (grace := metadata.get("deletionGracePeriodSeconds")) is not None:
            how = outcomes.KILLED if slow > grace else outcomes.TERMINATED
            self._end_in(f"deletion {grace}", min(slow, grace), how)
        if statuses.is_terminal(stored):
            reason, message = stored.get("reason", ""), stored.get("message", "")
            self.end(replace(outcomes.TERMINATED, pod_reason=reason, pod_message=message))

    def end(self, how: Exit) -> None:
        if not self._ending.done():
            self._ending.set_result(how)

    def override(self, status: Object) -> None:
        """Makes `status` the kubelet's own. The programs no longer end the pod."""
        for task in self._tasks[0 if statuses.is_terminal(status) else 1 :]:
            task.cancel()
        if statuses.is_terminal(status):
            self._driver.unprepare(self.pod)
        self.reporter.set(status)

    def power_off(self) -> None:
        """The containers die unseen. The API server hears of it only if the node returns."""
        self.report(False)
        self.end(outcomes.LOST_IN_REBOOT)

    def abandon(self) -> None:
        self.report(False)
        self._driver.unprepare(self.pod)
        for task in self._tasks:
            task.cancel()
        for timer in self._timers.values():
            timer.cancel()

    def _end_in(self, cause: str, seconds: float, how: Exit) -> None:
        if cause not in self._timers:
            self._timers[cause] = asyncio.get_running_loop().call_later(seconds, self.end, how)

    async def _live(self, outcome: Exit | Wedged | str | None) -> None:
        running = self._simulator.spawn(self._run(outcome))
        self._tasks.append(running)
        how = await self._ending
        running.cancel()
        self._driver.unprepare(self.pod)
        if not self._ran:
            reason, message = how.pod_reason, how.pod_message
            self.reporter.set(statuses.never_started(self._spec, self._started, reason, message))
            return
        for container in self._mains:
            if container["name"] not in self._ended:
                self._exit(container, how if how.container in ("", container["name"]) else Exit())
        if step := self._step:
            self._ended["wait"] = statuses.terminated(self._started, Exit(how.wait_code))
            if not how.wait_code:
                closed, path = step.closed(self.outputs["main"]), f"{step.results}/{step.node_id}"
                await self._simulator.connection.insist("PATCH", path, closed, MERGE)
        self.reporter.set(statuses.finished(self._spec, self._started, self._ended, how))

    async def _run(self, outcome: Exit | Wedged | str | None) -> None:
        while claim_names(self.pod) and (refusal := await self._driver.prepare(self.pod)):
            waiting = "PodInitializing" if "initContainers" in self._spec else "ContainerCreating"
            self.reporter.set(statuses.wedged(self._spec, self._started, Wedged(waiting, "")))
            await self._driver.complain(self.pod, refusal)
        if isinstance(outcome, Wedged):
            self.reporter.set(statuses.wedged(self._spec, self._started, outcome))
            return
        if is_agent(self.pod):
            self.agent = self._simulator.agent(self.pod)
            await self.agent.mount()
        if self._step:
            await self._simulator.connection.insist("POST", self._step.results, self._step.opened())
        self._ran = True
        if isinstance(outcome, Exit):
            self.end(outcome)
            return
        self.reporter.set(statuses.running(self._spec, self._started, self._ended))
        if self.agent:
            await self.agent.run()
        elif self._spec["restartPolicy"] != "Always":
            await asyncio.gather(*(self._execute(c, outcome) for c in self._mains))
            self.end(Exit())

    async def _execute(self, container: Object, script: str | None) -> None:
        output = self.outputs[container["name"]]
        script = script or programs.script_of(container, self._step.source if self._step else "")
        if statements := programs.parse(script, variables(container)):
            code = await programs.run(statements, output)
        else:
            code = await programs.pretend(self.pod["metadata"], output, self._simulator.run_seconds)
            await self._simulator.released(self.pod["metadata"]["namespace"])
        message = output.files.get(container["terminationMessagePath"], "")
        self._exit(container, Exit(code, message=message))
        if not self._step and len(self._ended) < len(self._mains):
            self.reporter.set(statuses.running(self._spec, self._started, self._ended))

    def _exit(self, container: Object, how: Exit) -> None:
        output = self.outputs[container["name"]]
        output.write(how.log)
        if how.code == outcomes.TERMINATED.code and output.on_sigterm is not None:
            how = replace(how, code=output.on_sigterm)
        if self._step and how.code and how.reason in ("", "Error"):
            output.write(f"Error: exit status {how.code}\n")  # as Argo's emissary does
        falls_back = container["terminationMessagePolicy"] == "FallbackToLogsOnError"
        if how.code and falls_back and not how.message:
            how = replace(how, message=output.log[-2048:])
        self._ended[container["name"]] = statuses.terminated(self._started, how)
