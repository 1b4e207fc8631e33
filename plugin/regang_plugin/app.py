"""Serves Argo's calls. Argo reads any status but 200 as Failed, so errors go into the reply."""

import contextlib
import hmac
import logging
from collections.abc import AsyncIterator

import msgspec
from fastapi import FastAPI, Request, Response

from regang.api.gang import Phase
from regang_plugin.api import Api
from regang_plugin.executor import Executor
from regang_plugin.protocol import Call, Refusal, Reply, Template, reply

log = logging.getLogger(__name__)

# This is more than etcd can store, so no real call reaches it.
MAX_CALL_BYTES = 2 * 1024 * 1024


def create_app(token: bytes, api: Api) -> FastAPI:
    """Builds the web application, which answers only calls that carry `token`."""
    executor = Executor(api)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await executor.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)

    @app.post("/api/v1/template.execute")
    async def execute(request: Request) -> Response:
        offered = request.headers.get("Authorization", "").encode("latin-1")
        if not hmac.compare_digest(offered, b"Bearer " + token):
            return Response("this call lacks Argo's token", 403, media_type="text/plain")
        answer = await _answer(executor, request)
        return Response(msgspec.json.encode(answer), media_type="application/json")

    return app


async def _answer(executor: Executor, request: Request) -> Reply:
    try:
        call, body = _parse(await _read(request))
        return {} if body is None else await executor.execute(call, body)
    except Refusal as refusal:
        return reply(Phase.FAILED, str(refusal))
    except Exception as error:
        log.exception("cannot answer a call")
        return reply(Phase.ERROR, f"regang's plugin failed with {type(error).__name__}")


async def _read(request: Request) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_CALL_BYTES:
            raise Refusal(f"the template is larger than {MAX_CALL_BYTES // 2**20} MiB")
    return bytes(content)


def _parse(content: bytes) -> tuple[Call, msgspec.Raw | None]:
    """Returns the call, and the body of its plugin if that is ours."""
    try:
        call = msgspec.json.decode(content, type=Call)
        plugin = msgspec.json.decode(call.template, type=Template).plugin or {}
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(f"not a template.execute call: {error}") from None
    except RecursionError:
        raise Refusal("the template is nested too deeply") from None
    return call, plugin.get("gang")
