"""The simulator's own connection to the API server, which shares no code with regang's."""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any

import aiohttp

from regang_sandbox.api import Api, Object

log = logging.getLogger(__name__)
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
UNREACHABLE = 599


class Connection:
    def __init__(self, api: Api) -> None:
        self.session = aiohttp.ClientSession(
            api.server,
            connector=aiohttp.TCPConnector(ssl=api.tls, limit=64),
            headers={"Authorization": f"Bearer {api.token}", "User-Agent": "kubelet"},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**22,
        )

    async def send(
        self, method: str, path: str, body: Any, media: str = "application/json", node: str = ""
    ) -> tuple[int, Object]:
        """The reply's code and body. With `node`, the call is made under that node's identity."""
        headers = {"Content-Type": media}
        if node:
            headers |= {"Impersonate-User": f"system:node:{node}"}
            headers |= {"Impersonate-Group": "system:nodes"}
        try:
            async with self.session.request(method, path, json=body, headers=headers) as response:
                reply: Object = await response.json()
                code = response.status
        except (aiohttp.ClientError, OSError) as error:
            code, reply = UNREACHABLE, {"message": str(error)}
        if code >= 400 and code != 404:
            log.info("%s %s: %s %s", method, path, code, reply.get("message"))
        return code, reply

    async def insist(
        self, method: str, path: str, body: Any, media: str = "application/json", node: str = ""
    ) -> int:
        """As `send`, but through outages of the API server."""
        while True:
            code, _ = await self.send(method, path, body, media, node)
            if code < 500 and code != 429:
                return code
            await asyncio.sleep(0.5)

    async def follow(
        self,
        path: str,
        notify: Callable[[Object, bool], None],
        synced: Callable[[], None] = lambda: None,
        **query: str,
    ) -> None:
        """Calls `notify(object, exists)` for every change, for ever."""
        known: dict[str, Object] = {}

        def note(obj: Object, exists: bool) -> None:
            known[obj["metadata"]["uid"]] = obj
            if not exists:
                del known[obj["metadata"]["uid"]]
            notify(obj, exists)

        while True:
            try:
                async with self.session.get(path, params=query, raise_for_status=True) as response:
                    listed = await response.json()
                present = {obj["metadata"]["uid"] for obj in listed["items"]}
                for uid in known.keys() - present:
                    note(known[uid], False)
                for obj in listed["items"]:
                    note(obj, True)
                synced()
                watch = query | {
                    "watch": "1",
                    "resourceVersion": listed["metadata"]["resourceVersion"],
                }
                async with self.session.get(path, params=watch, raise_for_status=True) as response:
                    async for line in response.content:
                        event = json.loads(line)
                        if event["type"] != "ERROR":
                            note(event["object"], event["type"] != "DELETED")
            except (aiohttp.ClientError, OSError, ValueError) as error:
                log.info("watch of %s: %r", path, error)
                await asyncio.sleep(0.5)
