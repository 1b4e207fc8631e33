"""All the simulated kubelets, fed by one watch of nodes and one of pods."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any

from regang_sandbox.api import Object
from regang_sandbox.background import Background
from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.nodes.agents import Agent
from regang_sandbox.nodes.connection import Connection
from regang_sandbox.nodes.executor import is_agent
from regang_sandbox.nodes.faults import SIMULATED
from regang_sandbox.nodes.kubelet import Kubelet
from regang_sandbox.nodes.outcomes import Outcome
from regang_sandbox.nodes.programs import BRIEFLY
from regang_sandbox.nodes.server import serve
from regang_sandbox.nodes.worker import Worker
from regang_sandbox.processes import Supervisor, free_port

log = logging.getLogger(__name__)
Rule = Callable[[Object], Outcome | str | None]


class Simulator:
    connection: Connection

    def __init__(
        self, supervisor: Supervisor, control_plane: ControlPlane, background: Background
    ) -> None:
        self.port = free_port()
        self.background = background
        self.resend_seconds = 10.0
        self.kubelets: dict[str, Kubelet] = {}
        self.run_seconds = BRIEFLY
        """How long a step's command runs if it is not interpreted, unless an annotation says."""
        self.stop_seconds = 0.0
        """How long a program takes to obey SIGTERM, unless its pod's annotation says."""
        self.overcommits: list[list[Object]] = []
        """For each pod bound to a node with no room for it: that pod, then those it found there."""
        self.double_allocations: list[list[Object]] = []
        """For each refusal of a device in use: the pod, its claim, and the claim that has it."""
        self.rules: dict[str, Rule] = {}
        self.holds: dict[str, asyncio.Event] = {}
        self._supervisor = supervisor
        self._control_plane = control_plane
        self._bound: dict[str, dict[str, Object]] = defaultdict(dict)
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        if not self._tasks:
            self.background.call(lambda: self.spawn(self._run()))

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def worker(self, namespace: str, name: str, dead: bool = False) -> Worker | None:
        """Returns the pod's worker, if its node is up or, with `dead`, if it is down."""
        for kubelet in self.kubelets.values():
            for worker in (
                kubelet.workers.values() if (kubelet.fault.kind == "dead") == dead else ()
            ):
                metadata = worker.pod["metadata"]
                if (metadata["namespace"], metadata["name"]) == (namespace, name):
                    return worker
        return None

    def outcome_for(self, pod: Object) -> Outcome | str | None:
        rule = self.rules.get(pod["metadata"]["namespace"])
        try:
            return rule(pod) if rule and not is_agent(pod) else None
        except Exception:
            log.exception("the rule for %s failed", pod["metadata"]["name"])
            return None

    async def released(self, namespace: str) -> None:
        if hold := self.holds.get(namespace):
            await hold.wait()

    def agent(self, pod: Object) -> Agent:
        return Agent(self._supervisor, self._control_plane, pod)

    def replay(self, kubelet: Kubelet) -> None:
        """Shows a kubelet the pods that were bound to its node while it was away."""
        for pod in self._bound[kubelet.name].values():
            kubelet.see_pod(pod, True)

    async def _run(self) -> None:
        self.connection = connection = Connection(self._control_plane.api)
        server = await serve(self.port, self._control_plane.credentials, self.worker)
        try:
            await asyncio.gather(
                connection.follow("/api/v1/nodes", self._see_node),
                connection.follow("/api/v1/pods", self._see_pod, fieldSelector="spec.nodeName!="),
            )
        finally:
            await connection.session.close()
            await server.cleanup()

    def _see_node(self, node: Object, exists: bool) -> None:
        name = node["metadata"]["name"]
        if not exists:
            if kubelet := self.kubelets.pop(name, None):
                kubelet.abandon()
        elif kubelet := self.kubelets.get(name):
            kubelet.see_node(node)
        elif SIMULATED in node["metadata"].get("annotations", {}):
            self.kubelets[name] = kubelet = Kubelet(self, node)
            kubelet.see_node(node)
            self.replay(kubelet)

    def _see_pod(self, pod: Object, exists: bool) -> None:
        node, uid = pod["spec"]["nodeName"], pod["metadata"]["uid"]
        self._bound[node][uid] = pod
        if not exists:
            del self._bound[node][uid]
        if kubelet := self.kubelets.get(node):
            kubelet.see_pod(pod, exists)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("the node simulator failed", exc_info=error)
