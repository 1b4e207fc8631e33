"""Serves the page to the one who started it, and to nobody else who can reach loopback."""

import secrets
import time
from collections.abc import Callable
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from regang.cli.web.board import Board, Choice
from regang.cli.web.freshness import Status

_SCRIPTS = ("chart", "dom", "format", "grid", "node", "page", "rows")
_ASSETS = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
} | {f"{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")


def application(board: Board, token: str, status: Callable[[], Status]) -> web.Application:
    """Builds the dashboard's web application.

    Everything lives under /`token`/. `status` says how far the board can be trusted.
    """

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A page elsewhere can point a name of its own at 127.0.0.1. Any port will do, for tunnels.
        if request.headers.get("Host", "").partition(":")[0] not in _LOOPBACK_NAMES:
            raise web.HTTPForbidden(text="The dashboard answers only as 127.0.0.1 or localhost.")
        offered = request.match_info.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(offered, token.encode()):
            raise web.HTTPNotFound(text="Open the address that `regang dashboard` printed.")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def news(_request: web.Request) -> web.Response:
        # The chart moves on, and a wait costs more, even if no object changes.
        version = f"{board.version}-{int(time.time() // 60)}"
        return _json(msgspec.to_builtins(status()) | {"version": version})

    async def state(request: web.Request) -> web.Response:
        try:
            choice = msgspec.convert(dict(request.query), Choice, strict=False)
        except msgspec.ValidationError as error:
            raise web.HTTPBadRequest(text=f"The address is wrong: {error}") from error
        return _json(board.state(choice))

    async def asset(request: web.Request) -> web.Response:
        if (found := _ASSETS.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        content = files(__package__).joinpath("page", found[0]).read_bytes()
        return web.Response(body=content, content_type=found[1], charset="utf-8")

    app = web.Application(middlewares=[guard])
    app.add_routes(
        [
            web.get("/{token}/status", news),
            web.get("/{token}/state", state),
            web.get("/{token}/{name:.*}", asset),
        ]
    )
    return app


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
