"""The kubelets' HTTPS endpoint, which only the API server's certificate may call."""

import asyncio
import ssl
from collections.abc import Callable

from aiohttp import web

from regang_sandbox.credentials import Credentials
from regang_sandbox.nodes.outcomes import TERMINATED
from regang_sandbox.nodes.worker import Worker
from regang_sandbox.processes import LOOPBACK


async def serve(
    port: int, credentials: Credentials, find: Callable[[str, str], Worker | None]
) -> web.AppRunner:
    def worker_of(request: web.Request) -> Worker:
        worker = find(request.match_info["namespace"], request.match_info["pod"])
        if not worker:
            raise web.HTTPNotFound(text="the pod is not on a running node")
        return worker

    async def logs(request: web.Request) -> web.Response:
        worker, container = worker_of(request), request.match_info["container"]
        # A followed log ends with its container. Here all of it comes then.
        while request.query.get("follow") == "true" and worker.runs(container):
            if request.transport is None:
                raise web.HTTPRequestTimeout
            await asyncio.sleep(0.1)
        process = worker.agent.processes.get(container) if worker.agent else None
        text = process.output() if process else worker.outputs[container].log
        if tail := int(request.query.get("tailLines", 0)):
            text = "".join(text.splitlines(keepends=True)[-tail:])
        limit = int(request.query.get("limitBytes", 0)) or None
        return web.Response(body=text.encode()[:limit], content_type="text/plain")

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
