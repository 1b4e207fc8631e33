"""A loopback proxy between the controller's replicas and the API server, which can misbehave."""

import asyncio
import json
import random
import ssl
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import aiohttp
from aiohttp import web

from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.processes import LOOPBACK, free_port

_FORWARDED = ("Authorization", "Accept", "Content-Type", "User-Agent")
_EXPIRED = {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}


class Proxy:
    """Each replica has a port of its own, so the proxy knows who leads and who binds."""

    def __init__(self, control_plane: ControlPlane, replicas: int, seed: int) -> None:
        self.ports = [free_port() for _ in range(replicas)]
        self.error_rate = 0.0
        self.retired_tokens: set[str] = set()
        self.injected: Counter[str] = Counter()
        self.leader: int | None = None
        self.led_since = 0.0
        self.binds = 0
        self.deposed_binds: list[str] = []
        self.cut_gang: Callable[[], None] | None = None
        """Called once, after one member of a gang is bound and before the next is."""
        self._control_plane = control_plane
        self._dice = random.Random(seed)
        self._watches: set[asyncio.Task[None]] = set()
        self._severed: dict[str, int] = {}
        self.gang_of: Callable[[str], str | None] = lambda pod: None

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
            handler = partial(self._handle, replica)
            runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.1)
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

    async def _handle(self, replica: int, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("Authorization", "").removeprefix("Bearer ") in self.retired_tokens:
            return self._refuse(401)
        mishap = self._dice.choice((429, 500, 0)) if self._dice.random() < self.error_rate else None
        if mishap:
            return self._refuse(mishap)
        with suppress(aiohttp.ClientError, ConnectionError):
            body = await request.read()
            if request.path.endswith("/binding") and not self._may_bind(replica, request):
                return _hang_up(request)
            headers = {
                name: request.headers[name] for name in _FORWARDED if name in request.headers
            }
            send = self._upstream.request(
                request.method, request.rel_url, data=body, headers=headers
            )
            async with send as reply:
                if "watch" in request.query and reply.ok:
                    return await self._stream(request, reply)
                content = await reply.read()
            if "/leases" in request.path and request.method != "GET" and reply.ok:
                self._note_lease(replica, json.loads(content))
            if mishap is None:
                return web.Response(
                    body=content, status=reply.status, content_type=reply.content_type
                )
            self.injected["lost replies"] += 1
        return _hang_up(request)

    def _refuse(self, code: int) -> web.Response:
        self.injected[f"{code} replies"] += 1
        status = {"kind": "Status", "status": "Failure", "code": code, "message": "injected"}
        return web.json_response(status, status=code)

    def _note_lease(self, replica: int, lease: dict) -> None:
        leader = replica if lease["spec"].get("holderIdentity") else None
        if leader != self.leader:
            self.leader, self.led_since = leader, time.monotonic()

    def _may_bind(self, replica: int, request: web.BaseRequest) -> bool:
        pod = request.path.split("/")[-2]
        self.binds += 1
        if self.leader not in (replica, None):
            self.deposed_binds.append(pod)
        if not (gang := self.gang_of(pod)):
            return True
        if self._severed.get(gang) == replica:
            return False
        if self.cut_gang:
            # This member's binding goes through. Its peers' are already on their way, and are lost.
            self._severed[gang] = replica
            cut, self.cut_gang = self.cut_gang, None
            cut()
            asyncio.get_running_loop().call_later(2, self._severed.clear)
        return True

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
            self.injected["410 on a watch"] += 1
            await response.write(json.dumps({"type": "ERROR", "object": _EXPIRED}).encode() + b"\n")
        else:
            relay.result()
        return response


def _hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()
