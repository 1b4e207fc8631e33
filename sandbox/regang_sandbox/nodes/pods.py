"""Deciding what the pods of one namespace do on simulated nodes."""

import asyncio

from regang_sandbox.api import Api, Object
from regang_sandbox.nodes.agents import Agent
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.nodes.simulator import Rule, Simulator
from regang_sandbox.nodes.worker import Worker
from regang_sandbox.waiting import until


class Pods:
    """A `pod` is a name in this namespace, or the object. Calls wait for it to reach a node."""

    def __init__(self, api: Api, simulator: Simulator) -> None:
        self._api = api
        self._simulator = simulator
        self._call = simulator.background.call

    def within(self, namespace: str) -> Pods:
        return Pods(self._api.within(namespace), self._simulator)

    def running(self, count: int = 1, labels: str = "") -> list[Object]:
        """Waits for at least `count` Running pods, agents aside. They are ordered by name."""
        selector = ",".join(filter(None, (labels, "workflows.argoproj.io/component!=agent")))

        def enough() -> list[Object] | None:
            pods = self._api.list("Pod", labels=selector, fields="status.phase=Running")
            return pods if len(pods) >= count else None

        return until(enough, f"{count} running pods {labels}")

    def hold(self) -> None:
        """Commands that the simulator does not interpret keep running, until `release` or `end`."""
        self._simulator.holds.setdefault(self._api.namespace, asyncio.Event())

    def release(self) -> None:
        if hold := self._simulator.holds.pop(self._api.namespace, None):
            self._call(hold.set)

    def on_start(self, rule: Rule) -> None:
        """`rule(pod)` gives each admitted pod an outcome, a script to run, or None for neither."""
        self._simulator.rules[self._api.namespace] = rule

    def end(self, pod: str | Object, how: Exit | int = 0) -> None:
        worker = self._worker(pod)
        self._call(lambda: worker.end(Exit(how) if isinstance(how, int) else how))

    def set_status(self, pod: str | Object, status: Object, log: str = "") -> None:
        """Makes `status` the kubelet's own, which it writes and then defends."""
        worker = self._worker(pod)
        worker.outputs[worker.pod["spec"]["containers"][-1]["name"]].write(log)
        self._call(lambda: worker.override(status))

    def agent(self, workflow: str) -> Agent:
        """The running agent of a workflow, with its processes and the plugin's port and token."""

        def started() -> Agent | None:
            worker = self._find(self._api.namespace, f"{workflow}-1340600742-agent")
            agent = worker.agent if worker else None
            main = agent.processes.get("main") if agent else None
            return agent if main and main.running else None

        return until(started, f"the agent of {workflow}")

    def reset(self) -> None:
        self.release()
        self._simulator.rules.pop(self._api.namespace, None)

    def _find(self, namespace: str, name: str) -> Worker | None:
        return self._call(lambda: self._simulator.worker(namespace, name))

    def _worker(self, pod: str | Object) -> Worker:
        metadata = {"name": pod} if isinstance(pod, str) else pod["metadata"]
        namespace, name = metadata.get("namespace", self._api.namespace), metadata["name"]

        def started() -> Worker | None:
            worker = self._find(namespace, name)
            return worker if worker and worker.reporter.own else None

        return until(started, f"pod {name} to reach a simulated node")
