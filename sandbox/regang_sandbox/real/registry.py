"""The image registry of real nodes, which answers for every registry's name.

Each image is a folder, so any process can add one.
"""

import hashlib
from pathlib import Path
from urllib.parse import quote

from aiohttp import web

from regang_sandbox.real import images
from regang_sandbox.real.network import GATEWAY

PORT = 5000
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def full_name(name: str) -> str:
    """The name as a node asks for it: `trainer` is `docker.io/library/trainer:latest`."""
    first, slash, _ = name.partition("/")
    if not (slash and (first == "localhost" or {".", ":"} & set(first))):
        name = f"docker.io/{name}"
    if name.startswith("docker.io/") and name.count("/") == 1:
        name = name.replace("/", "/library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


class Registry:
    """The registry of the sandbox whose folder this is."""

    def __init__(self, sandbox_folder: Path) -> None:
        self.shelf = sandbox_folder / "registry"

    def add(self, name: str, image: str) -> None:
        """Offers an image of the store under this name."""
        images.store().export(image, self.shelf, full_name(name))

    async def serve(self, stand_ins: Path) -> web.AppRunner:
        """Starts to serve. The images in `stand_ins` are offered too."""
        self.shelf.mkdir()
        self._shelves = (self.shelf, stand_ins)
        application = web.Application()
        application.router.add_get("/v2/{name:.+}/blobs/sha256:{digest:[0-9a-f]+}", self._blob)
        application.router.add_get("/v2/{name:.+}/manifests/{tag}", self._manifest)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, GATEWAY, PORT).start()
        return runner

    async def _blob(self, request: web.Request) -> web.StreamResponse:
        for file in self._files(f"*/{request.match_info['digest']}"):
            return web.FileResponse(file)
        raise web.HTTPNotFound

    async def _manifest(self, request: web.Request) -> web.StreamResponse:
        # containerd tells a mirror which registry it meant. It asks by tag, and then by digest.
        tag = request.match_info["tag"]
        name = quote(f"{request.query.get('ns')}/{request.match_info['name']}:{tag}", safe="")
        for file in self._files("*/manifest.json"):
            body = file.read_bytes()
            digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
            if file.parent.name == name or digest == tag:
                headers = {"Content-Type": _MANIFEST, "Docker-Content-Digest": digest}
                return web.Response(body=body, headers=headers)
        raise web.HTTPNotFound

    def _files(self, pattern: str) -> list[Path]:
        return [file for shelf in self._shelves for file in shelf.glob(pattern)]
