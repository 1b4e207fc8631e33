"""The whole sandbox, as parts that start one by one."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

from regang_sandbox.api import Object
from regang_sandbox.argo import Argo
from regang_sandbox.background import Background
from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.installation import Installation
from regang_sandbox.kueue import Kueue
from regang_sandbox.nodes.connection import Connection
from regang_sandbox.nodes.fleet import Nodes
from regang_sandbox.nodes.pods import Pods
from regang_sandbox.nodes.simulator import Simulator
from regang_sandbox.processes import Supervisor
from regang_sandbox.waiting import until


class Sandbox:
    """Entering it starts etcd and the API server. Everything else starts on request.

    with Sandbox() as sandbox:
        sandbox.start_stock()
        sandbox.regang.start(replicas=2)
        sandbox.nodes.add("gpu-0", "gpu-1")
    """

    def __init__(self, apiserver_flags: Sequence[str] = ()) -> None:
        self._apiserver_flags = apiserver_flags

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.supervisor = Supervisor()
            stack.callback(self.supervisor.close)
            self.folder = self.supervisor.folder
            self.control_plane = plane = ControlPlane(self.supervisor, self._apiserver_flags)
            stack.callback(plane.api.http.close)
            self.api, self.kubeconfig, self.kubectl = plane.api, plane.kubeconfig, plane.kubectl
            self.argo = Argo(self.supervisor, plane)
            stack.callback(self.argo.close)
            self.kueue = Kueue(self.supervisor, plane)
            self.background = Background()
            stack.callback(self.background.close)
            self.regang = Installation(self.supervisor, plane, self.background)
            self.simulator = Simulator(self.supervisor, plane, self.background)
            self.nodes = Nodes(self.api, self.simulator)
            self.pods = Pods(self.api, self.simulator)
            plane.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @contextmanager
    def watching(
        self, kind: str, notify: Callable[[Object, bool], None], namespace: str = ""
    ) -> Iterator[None]:
        """Calls `notify(object, exists)`, on another thread, for each object and each change."""
        path, listed = self.api.path(kind, namespace=namespace), threading.Event()

        async def follow() -> None:
            connection = Connection(self.api)
            async with connection.session:
                await connection.follow(path, notify, listed.set)

        task = self.background.call(lambda: asyncio.create_task(follow()))
        try:
            until(listed.is_set, f"a list of {kind}")
            yield
        finally:
            if not self.background.call(task.cancel):
                task.result()

    def start_stock(self, with_argo: bool = True) -> None:
        """Everything but regang's controller."""
        self.regang.install()
        if with_argo:
            self.argo.start()
        self.start_kubernetes()

    def start_kubernetes(self) -> None:
        """kube-controller-manager and kube-scheduler.

        Install CRDs first: the garbage collector looks for new ones only every 30 seconds.
        """
        self.control_plane.controller_manager.start()
        self.control_plane.scheduler.start()
