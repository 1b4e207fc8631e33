"""The kubelets' HTTPS endpoint, which only the API server's certificate may call."""

import asyncio
import ssl
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from aiohttp import web

from regang_sandbox.credentials import Credentials
from regang_sandbox.nodes.outcomes import TERMINATED
from regang_sandbox.nodes.worker import Worker
from regang_sandbox.processes import LOOPBACK

# The API server gives up connecting to a kubelet after this many seconds.
_DIAL_TIMEOUT = 30


def select(lines: list[tuple[float, str]], query: Mapping[str, str], now: float) -> bytes:
    """Applies a log request's options in a kubelet's order: the tail, the time, then the size."""
    if "tailLines" in query:
        lines = lines[max(len(lines) - int(query["tailLines"]), 0) :]
    since = 0.0
    if "sinceSeconds" in query:
        since = now - int(query["sinceSeconds"])
    elif "sinceTime" in query:
        since = datetime.fromisoformat(query["sinceTime"]).timestamp()
    prefix = "%Y-%m-%dT%H:%M:%S.%f000Z " if query.get("timestamps") == "true" else ""
    text = "".join(
        datetime.fromtimestamp(at, UTC).strftime(prefix) + line for at, line in lines if at >= since
    )
    return text.encode()[: int(query.get("limitBytes", 0)) or None]


async def _hang(request: web.Request, is_dead: Callable[[], object]) -> None:
    """Answers nothing while the node is dead, and at last drops the connection."""
    give_up = time.monotonic() + _DIAL_TIMEOUT
    while is_dead() and request.transport:
        if time.monotonic() > give_up:
            request.transport.abort()
        await asyncio.sleep(0.1)


async def serve(
    port: int, credentials: Credentials, find: Callable[[str, str, bool], Worker | None]
) -> web.AppRunner:
    def worker_of(request: web.Request) -> Worker:
        worker = find(request.match_info["namespace"], request.match_info["pod"], False)
        if not worker:
            raise web.HTTPNotFound(text="the pod is not on a running node")
        return worker

    async def logs(request: web.Request) -> web.Response:
        namespace, pod = request.match_info["namespace"], request.match_info["pod"]
        await _hang(request, lambda: find(namespace, pod, True))
        worker, container = worker_of(request), request.match_info["container"]
        # A followed log ends with its container. Here all of it comes then.
        while request.query.get("follow") == "true" and worker.runs(container):
            if request.transport is None:
                raise web.HTTPRequestTimeout
            await asyncio.sleep(0.1)
        process = worker.agent.processes.get(container) if worker.agent else None
        lines = worker.outputs[container].lines
        if process:
            # A real process's file has no times but that of its last write.
            at = process.log.stat().st_mtime
            lines = [(at, line) for line in process.output().splitlines(keepends=True)]
        body = select(lines, request.query, time.time())
        return web.Response(body=body, content_type="text/plain")

    async def execute(request: web.Request) -> web.Response:
        """Argo stops a pod by running `argoexec kill` in it."""
        if "kill" in " ".join(request.query.getall("command", [])):
            worker_of(request).end(TERMINATED)
        raise web.HTTPBadRequest(text="simulated containers run no commands")

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", execute)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=credentials.certificate)
    tls.load_cert_chain(credentials.certificate, credentials.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
    return runner
