"""HTTP servers that share the controller's event loop, and the probes' endpoints."""

import asyncio
import contextlib
import ssl
from collections.abc import Iterator

import uvicorn
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest


class Server(uvicorn.Server):
    """Serves one HTTP application on the controller's event loop."""

    def __init__(self, app: FastAPI, host: str, port: int, tls: ssl.SSLContext | None = None):
        config = uvicorn.Config(
            app,
            host=host,
            port=port,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            # Longer than the API server keeps an idle connection, so that it never uses a dead one.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=8,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the controller, which decides in which order its parts stop."""
        yield

    async def listening(self) -> None:
        while not self.started:  # noqa: ASYNC110 - uvicorn offers no event for it
            await asyncio.sleep(0.005)


def probes(ready: asyncio.Event) -> FastAPI:
    """Builds the application that answers the kubelet's probes and serves the metrics."""
    app = FastAPI(openapi_url=None)

    @app.get("/healthz")
    async def healthz() -> Response:
        return Response("ok\n")

    @app.get("/readyz")
    async def readyz() -> Response:
        return Response("ok\n") if ready.is_set() else Response("not ready\n", status_code=503)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return app
