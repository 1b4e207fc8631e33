"""Makes the plugin's calls to the API server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

import httpx
import msgspec

from regang.kube.errors import ApiError
from regang.kube.retrying import retry_transient

if TYPE_CHECKING:
    from regang.kube.credentials import Credentials


_WATCH_SECONDS = 60
# A call makes several requests, and Argo gives up on it after 30 s.
_REQUEST_SECONDS = 5


class Api:
    """A small client of the API server.

    It connects on first use, so that the plugin starts fast and never upsets other templates.
    """

    def __init__(self, kubeconfig: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._connection: tuple[Credentials, httpx.AsyncClient] | None = None
        self._connecting = asyncio.Lock()

    async def close(self) -> None:
        if self._connection:
            await self._connection[1].aclose()

    async def find[T](self, path: str, into: type[T]) -> T | None:
        """Gets an object, or returns None if it does not exist."""
        try:
            return msgspec.json.decode(await self._request("GET", path), type=into)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def create(self, path: str, body: object) -> bool:
        """Creates an object. Returns False if the name is taken, as after a repeated request."""
        try:
            await self._request("POST", path, body)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def delete(self, path: str, *, uid: str) -> None:
        """Deletes an object in the foreground, so that it stays until all that it owns has gone."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Foreground"}
        try:
            await self._request("DELETE", path, options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def watch(self, path: str, selector: str) -> AsyncIterator[str]:
        """Yields an event for each object that exists, then for each change, for about a minute."""
        query = {"watch": "true", "labelSelector": selector, "timeoutSeconds": str(_WATCH_SECONDS)}
        async with self._open("GET", path, None, query, silence=_WATCH_SECONDS + 10) as response:
            partial = ""
            # Not aiter_lines, which also splits at Unicode's line breaks inside strings.
            async for text in response.aiter_text():
                *lines, partial = (partial + text).split("\n")
                for line in lines:
                    yield line

    @retry_transient(3)
    async def _request(self, method: str, path: str, body: object = None) -> bytes:
        async with self._open(method, path, body, {}, silence=_REQUEST_SECONDS) as response:
            return await response.aread()

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Any, query: Mapping[str, str], *, silence: float
    ) -> AsyncIterator[httpx.Response]:
        async with self._connecting:
            self._connection = self._connection or await asyncio.to_thread(self._connect)
        credentials, client = self._connection
        try:
            async with client.stream(
                method,
                credentials.server + path,
                params=query,
                json=body,
                headers=await asyncio.to_thread(credentials.headers),
                timeout=httpx.Timeout(_REQUEST_SECONDS, read=silence),
                extensions={"sni_hostname": credentials.tls_server_name},
            ) as response:
                if not response.is_success:
                    raise ApiError.from_reply(response.status_code, await response.aread())
                yield response
        except httpx.HTTPError as error:
            raise ApiError(0, f"no answer from {credentials.server}: {error!r}") from error

    def _connect(self) -> tuple[Credentials, httpx.AsyncClient]:
        from regang.kube import credentials

        try:
            found = credentials.load(self._kubeconfig)
        except credentials.CredentialsError as error:
            raise ApiError(0, str(error)) from error
        return found, httpx.AsyncClient(verify=found.tls, proxy=found.proxy, trust_env=False)
