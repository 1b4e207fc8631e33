"""A loopback proxy between the controller's replicas and the API server, which can misbehave."""

import asyncio
import json
import random
import ssl
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.processes import LOOPBACK, free_port

_FORWARDED = ("Authorization", "Accept", "Content-Type", "User-Agent")
_EXPIRED = {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}
_EVERY_REPLICA_WRITES = ("/leases", "/secrets", "/mutatingwebhookconfigurations")
_LOST_REPLY = 0
MISHAPS = {429: "429", 500: "500", _LOST_REPLY: "lost reply"}


@dataclass
class Ambush:
    """Lets one member of each gang be bound, and holds the others' binds until `outcome` is set."""

    gang_of: Callable[[str], str | None]
    first: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    """The node that a held bind names, by gang."""
    outcome: asyncio.Future[int | None] = field(default_factory=asyncio.Future)
    """A status to answer with, or None to pass the binds on."""

    async def hold(self, pod: str, node: str) -> int | None:
        gang = self.gang_of(pod)
        if not gang or self.first.setdefault(gang, pod) == pod:
            return None
        self.held[gang] = node
        return await asyncio.shield(self.outcome)


@dataclass
class Term:
    replica: int
    holder: str
    at_work: float | None = None
    """When its loops first wrote, which they do only once they have read the cluster afresh."""


class Proxy:
    """Each replica has a port of its own, so the proxy knows who leads and who writes."""

    def __init__(self, control_plane: ControlPlane, replicas: int, seed: int) -> None:
        self.ports = [free_port() for _ in range(replicas)]
        self.error_rate = 0.0
        self.last_mishap = 0.0
        self.retired_tokens: set[str] = set()
        self.injected: Counter[str] = Counter()
        self.term: Term | None = None
        self.deposed_writes: list[str] = []
        self.ambush: Ambush | None = None
        self._control_plane = control_plane
        self._dice = random.Random(seed)
        self._watches: set[asyncio.Task[None]] = set()

    def kubeconfigs(self, token: str | Path) -> list[Path]:
        write = self._control_plane.credentials.kubeconfig
        return [write(f"via-{port}", f"https://{LOOPBACK}:{port}", token) for port in self.ports]

    async def serve(self) -> None:
        credentials = self._control_plane.credentials
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(credentials.certificate, credentials.key)
        connector = aiohttp.TCPConnector(ssl=self._control_plane.api.tls, limit=0)
        self._upstream = aiohttp.ClientSession(
            self._control_plane.server, connector=connector, timeout=aiohttp.ClientTimeout()
        )
        self._runners = []
        for replica, port in enumerate(self.ports):
            server = web.Server(partial(self._handle, replica), access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
            self._runners.append(runner)

    async def close(self) -> None:
        for runner in self._runners:
            await runner.cleanup()
        await self._upstream.close()

    def expire_watches(self) -> None:
        for relay in self._watches:
            relay.cancel()

    def mishap(self, request: web.BaseRequest) -> int | None:
        return self._dice.choice(list(MISHAPS)) if self._dice.random() < self.error_rate else None

    async def _handle(self, replica: int, request: web.BaseRequest) -> web.StreamResponse:
        try:
            body = await request.read()
        except aiohttp.ClientError, ConnectionError:
            return web.Response(status=400)
        self._note_write(replica, request)
        if request.headers.get("Authorization", "").removeprefix("Bearer ") in self.retired_tokens:
            self._count("401")
            return _refusal(401)
        mishap = self.mishap(request)
        if mishap:
            self._count(MISHAPS[mishap])
            return _refusal(mishap)
        with suppress(aiohttp.ClientError, ConnectionError):
            if (ambush := self.ambush) and request.path.endswith("/binding"):
                pod, node = request.path.split("/")[-2], json.loads(body)["target"]["name"]
                if status := await ambush.hold(pod, node):
                    return _refusal(status)
            headers = {key: request.headers[key] for key in _FORWARDED if key in request.headers}
            send = partial(self._upstream.request, data=body, headers=headers)
            async with send(request.method, request.rel_url) as reply:
                if "watch" in request.query and reply.ok:
                    return await self._stream(request, reply)
                content = await reply.read()
            if _is_claim(request) and reply.ok:
                self._note_lease(replica, json.loads(content)["spec"].get("holderIdentity"))
            if mishap is None:
                return web.Response(
                    body=content, status=reply.status, content_type=reply.content_type
                )
            self._count(MISHAPS[mishap])
        if request.transport:
            request.transport.abort()
        return web.Response()

    def _count(self, mishap: str) -> None:
        self.injected[mishap] += 1
        self.last_mishap = time.monotonic()

    def _note_lease(self, replica: int, holder: str | None) -> None:
        if holder and not (self.term and self.term.holder == holder):
            self.term = Term(replica, holder)

    def _note_write(self, replica: int, request: web.BaseRequest) -> None:
        if request.method == "GET" or not self.term:
            return
        leaders_own = not any(part in request.path for part in _EVERY_REPLICA_WRITES)
        if self.term.replica != replica:
            self.deposed_writes += [f"{request.method} {request.path}"] * leaders_own
        elif leaders_own or "dryRun" in request.query:
            self.term.at_work = self.term.at_work or time.monotonic()

    async def _stream(
        self, request: web.BaseRequest, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)

        async def relay_lines() -> None:
            partial_line = b""
            async for chunk in reply.content.iter_any():
                lines, newline, partial_line = (partial_line + chunk).rpartition(b"\n")
                await response.write(lines + newline)

        relay = asyncio.create_task(relay_lines())
        self._watches.add(relay)
        await asyncio.wait([relay])
        self._watches.discard(relay)
        if relay.cancelled():
            await response.write(json.dumps({"type": "ERROR", "object": _EXPIRED}).encode() + b"\n")
            self._count("410")
        else:
            relay.result()
        return response


def _is_claim(request: web.BaseRequest) -> bool:
    """The leader's probe of the webhooks is a dry run of another Lease."""
    return "/leases" in request.path and request.method != "GET" and "dryRun" not in request.query


def _refusal(code: int) -> web.Response:
    status = {"kind": "Status", "status": "Failure", "code": code, "message": "injected"}
    return web.json_response(status, status=code)
