"""Serves the page to the one who started it, and to nobody else who can reach loopback."""

import secrets
from collections.abc import Callable
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from regang.cli.web.board import Board

_ASSETS = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")


def application(board: Board, token: str, trouble: Callable[[], str | None]) -> web.Application:
    """Builds the dashboard's web application.

    Everything lives under /`token`/. `trouble` says why the board may be stale, if it is.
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

    async def state(request: web.Request) -> web.Response:
        if cause := trouble():
            return web.Response(status=503, text=cause)
        tag = {"ETag": f'"{board.version}"'}
        if request.headers.get("If-None-Match") == tag["ETag"]:
            return web.Response(status=304, headers=tag)
        body = msgspec.json.encode(board.state())
        return web.Response(body=body, content_type="application/json", headers=tag)

    async def asset(request: web.Request) -> web.Response:
        if (found := _ASSETS.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        content = files(__package__).joinpath("page", found[0]).read_bytes()
        return web.Response(body=content, content_type=found[1], charset="utf-8")

    app = web.Application(middlewares=[guard])
    app.add_routes([web.get("/{token}/state", state), web.get("/{token}/{name:.*}", asset)])
    return app
