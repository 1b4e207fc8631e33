"""A fresh control plane, a scheduler to run on it, and a cheap way to see pods being bound."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import aiohttp
import msgspec
import psutil

from benchmarks.scheduler import workloads
from regang_sandbox.api import Object
from regang_sandbox.nodes import slices
from regang_sandbox.processes import Process
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until

NAMESPACE = "bench"
REGANG, KUBE = "regang", "default-scheduler"
PROTOBUF = {"Accept": "application/vnd.kubernetes.protobuf"}


@dataclass
class Arena:
    sandbox: Sandbox

    def launch(self, scheduler: str) -> Process:
        if scheduler == KUBE:
            self.sandbox.control_plane.scheduler.start()
            return self.sandbox.control_plane.scheduler
        self.sandbox.regang.start(wait=False)
        return self.sandbox.regang.replicas[0]

    @asynccontextmanager
    async def session(self) -> AsyncIterator[aiohttp.ClientSession]:
        api = self.sandbox.api
        async with aiohttp.ClientSession(
            api.server,
            connector=aiohttp.TCPConnector(ssl=api.tls),
            headers={"Authorization": f"Bearer {api.token}", **PROTOBUF},
            json_serialize=lambda body: msgspec.json.encode(body).decode(),
            timeout=aiohttp.ClientTimeout(sock_read=120),
            raise_for_status=True,
        ) as session:
            yield session

    async def create(self, session: aiohttp.ClientSession, objects: Sequence[Object]) -> None:
        path, remaining = (
            self.sandbox.api.path(objects[0]["kind"], namespace=NAMESPACE),
            iter(objects),
        )

        async def post() -> None:
            for each in remaining:
                async with session.post(path, json=each) as reply:
                    await reply.read()

        await asyncio.gather(*(post() for _ in range(32)))

    def load(self, objects: Sequence[Object]) -> None:
        async def load() -> None:
            async with self.session() as session:
                await self.create(session, objects)

        asyncio.run(load())

    def load_with_claims(self, pods: Sequence[Object]) -> None:
        """Publishes each node's GPUs through DRA, and loads the pods and a claim for each."""
        api, manager = self.sandbox.api, self.sandbox.control_plane.controller_manager
        self.load([slices.device_class(slices.GPU_CLASS, slices.GPU_DRIVER, "gpu")])
        self.load([slices.gpu_slice(node, 8) for node in api.list("Node")])
        self.load([slices.claim_template(workloads.TEMPLATE)])
        self.load(pods)

        def made() -> bool:
            time.sleep(2)
            return all("resourceClaimStatuses" in p["status"] for p in api.list("Pod", NAMESPACE))

        # As in the other rows, it takes no share of the CPU during the run.
        manager.start()
        until(made, "a claim for each pod", 600)
        manager.kill()

    @asynccontextmanager
    async def watching(self, session: aiohttp.ClientSession) -> AsyncIterator[Bindings]:
        """Pods that are bound from now on."""
        api = self.sandbox.api
        path = api.path("Pod", namespace=NAMESPACE)
        version = api.request("GET", path, limit=1).json()["metadata"]["resourceVersion"]
        query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": version}
        async with session.get(path, params=query, read_bufsize=2**24) as reply:
            yield Bindings(reply.content)

    def server_seconds(self) -> float:
        plane = self.sandbox.control_plane
        return cpu_seconds(plane.apiserver) + cpu_seconds(plane.etcd)


class Bindings:
    """Counts a protobuf watch's frames without decoding them, so as to take little of the CPU."""

    def __init__(self, stream: aiohttp.StreamReader) -> None:
        self._stream = stream
        self._buffer = b""
        self.count = 0

    async def reach(self, count: int, *, pause: float = 0) -> float:
        """The time at which that many were bound. A pause lets each read take in many."""
        while self.count < count:
            time.sleep(pause)  # noqa: ASYNC251 (the point is that the event loop sleeps too)
            if not (chunk := await self._stream.readany()):
                raise RuntimeError(f"the watch ended after {self.count} of {count} bindings")
            data, start = self._buffer + chunk, 0
            while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
                self.count, start = self.count + 1, end
            self._buffer = data[start:]
        return time.perf_counter()


def cpu_seconds(process: Process) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


@contextmanager
def arena(nodes: int, gpus: int = 8) -> Iterator[Arena]:
    with Sandbox() as sandbox:
        sandbox.regang.install()
        sandbox.control_plane.create_namespace(NAMESPACE)
        fresh = Arena(sandbox)
        fresh.load(workloads.nodes(nodes, gpus))
        yield fresh
