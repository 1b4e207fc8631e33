"""An async client of the API server. It never retries: its callers reconcile instead."""

import asyncio
import contextlib
import copy
import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Self

import aiohttp
import msgspec

from regang.kube.credentials import Credentials, Headers
from regang.kube.errors import ApiError
from regang.kube.meta import PartialStruct

Params = Mapping[str, str] | None

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"

_TIMEOUT = 15.0
_TOKEN_LIFE = 30.0
_REREAD_PAUSE = 0.5
_PAGE = "500"


class ListMeta(PartialStruct):
    """The metadata of a list."""

    resource_version: str = ""
    continue_: str = msgspec.field(default="", name="continue")


class Page(PartialStruct):
    """One page of a list, with its items not yet decoded."""

    metadata: ListMeta = msgspec.field(default_factory=ListMeta)
    items: list[msgspec.Raw] | None = None


class _Bearer:
    """Caches the authentication headers, and reads them again when they are old or refused."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._headers: Headers = []
        self._lock = asyncio.Lock()
        self._read_at = -math.inf
        self.refused = False

    async def headers(self) -> Headers:
        if self._stale():
            async with self._lock:
                if self._stale():
                    read = self._credentials.headers
                    self._headers = await asyncio.to_thread(read, refused=self.refused)
                    self._read_at, self.refused = time.monotonic(), False
        return self._headers

    def _stale(self) -> bool:
        return time.monotonic() - self._read_at >= (_REREAD_PAUSE if self.refused else _TOKEN_LIFE)


@functools.cache
def _time_limit(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds)


class _FencedBody(aiohttp.BytesPayload):
    """A request body that runs the write check again just before it is sent.

    Connecting may have taken any length of time since the first check.
    """

    def __init__(self, content: bytes, check: Callable[[], None]) -> None:
        super().__init__(content)
        self._check = check

    async def write_with_length(self, writer: Any, content_length: int | None) -> None:
        self._check()
        await super().write_with_length(writer, content_length)


class Client:
    """Sends requests to the API server. A request that fails raises ApiError."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._bearer = _Bearer(credentials)
        self._before_write: Callable[[], None] | None = None
        # No pool limit, so no write queues between its fence and the wire.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=credentials.tls, limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "regang", "Accept-Encoding": "identity"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def fenced(self, check: Callable[[], None]) -> Self:
        """Returns a client on the same connections, whose writes `check` may refuse by raising."""
        fenced = copy.copy(self)
        fenced._before_write = check
        return fenced

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params = None,
        content_type: str = JSON,
        accept: str = "",
        within: float = _TIMEOUT,
    ) -> bytes:
        """Sends `body` as JSON, unless it is bytes."""
        async with self._open(
            method, path, body, params, content_type, _time_limit(within), accept
        ) as reply:
            return await reply.read()

    async def get[T](
        self, path: str, into: type[T], *, params: Params = None, within: float = _TIMEOUT
    ) -> T:
        reply = await self.request("GET", path, params=params, within=within)
        return msgspec.json.decode(reply, type=into)

    async def find[T](self, path: str, into: type[T]) -> T | None:
        """Gets an object, or returns None if it does not exist."""
        with ignore_status(404):
            return await self.get(path, into)
        return None

    async def create(self, path: str, body: object, *, params: Params = None) -> bytes:
        return await self.request("POST", path, body, params=params)

    async def patch(self, path: str, body: object, *, content_type: str = MERGE) -> bytes:
        return await self.request("PATCH", path, body, content_type=content_type)

    async def delete(self, path: str, *, uid: str, grace: int | None = None) -> None:
        """Deletes that very object. It is no error if it is gone, or its name has been reused."""
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace}
        with ignore_status(404, 409):
            await self.request("DELETE", path, options)

    async def pages(self, path: str, *, params: Params = None) -> AsyncIterator[Page]:
        query = {**(params or {}), "limit": _PAGE}
        while True:
            page = await self.get(path, Page, params=query, within=60)
            yield page
            if not page.metadata.continue_:
                return
            query["continue"] = page.metadata.continue_

    async def list[T](self, path: str, into: type[T], *, params: Params = None) -> list[T]:
        decoder = msgspec.json.Decoder(into)
        pages = self.pages(path, params=params)
        return [decoder.decode(item) async for page in pages for item in page.items or ()]

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, *, params: Params, silence: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Yields the chunks of a long reply, and fails after `silence` seconds without one."""
        limit = aiohttp.ClientTimeout(connect=_TIMEOUT, sock_read=silence)
        async with self._open("GET", path, None, params, JSON, limit) as reply:
            yield reply.content.iter_any()

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        body: Any,
        params: Params,
        content_type: str,
        limit: aiohttp.ClientTimeout,
        accept: str = "",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = [*await self._bearer.headers(), ("Content-Type", content_type)]
        if accept:
            headers.append(("Accept", accept))
        data: Any = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        if self._before_write and method != "GET":
            self._before_write()
            data = data and _FencedBody(data, self._before_write)
        try:
            async with self._session.request(
                method,
                self._credentials.server + path,
                params=params,
                data=data,
                headers=headers,
                timeout=limit,
                server_hostname=self._credentials.tls_server_name,
                proxy=self._credentials.proxy,
                allow_redirects=False,
            ) as reply:
                if reply.status == 401:
                    self._bearer.refused = True
                if reply.status >= 300:
                    raise ApiError.from_reply(reply.status, await reply.read())
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "timed out"
            raise ApiError(0, f"no answer from {self._credentials.server}: {cause}") from error


class ignore_status:
    """Suppresses API errors with these HTTP statuses, like contextlib.suppress."""

    def __init__(self, *statuses: int) -> None:
        self._statuses = statuses

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        return isinstance(error, ApiError) and error.status in self._statuses
