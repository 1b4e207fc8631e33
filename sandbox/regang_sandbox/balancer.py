"""A loopback stand-in for a Service: each connection goes to one of the replicas that is up."""

import asyncio
import random
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from regang_sandbox.processes import LOOPBACK


async def balance(front: socket.socket, backends: Callable[[], list[int]]) -> asyncio.Server:
    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ports = backends()
        with closing(writer), suppress(asyncio.CancelledError):
            for backend in random.sample(ports, len(ports)):
                try:
                    replies, requests = await asyncio.open_connection(LOOPBACK, backend)
                except OSError:
                    continue
                await asyncio.gather(_copy(reader, requests), _copy(replies, writer))
                return

    return await asyncio.start_server(forward, sock=front)


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with closing(target), suppress(OSError):
        while data := await source.read(65536):
            target.write(data)
            await target.drain()
