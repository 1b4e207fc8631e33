"""Asks a kubelet when a container last showed progress. Only a time leaves this module."""

import asyncio
import logging
import math
from concurrent.futures import Executor

from prometheus_client import Counter

from regang.api import resources
from regang.kube.errors import ApiError
from regang.kube.meta import timestamp
from regang_controller.context import Context
from regang_controller.controllers.stall.scanner import Scanner
from regang_controller.controllers.stall.silence import Answer, Nothing, Query

log = logging.getLogger(__name__)

_READS = Counter(
    "regang_stall_log_reads",
    "Logs read to look for progress, by result: progress, silent or unreadable.",
    ["result"],
)

_DEADLINE = 10
# A line's timestamp, and enough of its text to tell Argo's own lines from the program's.
_LINE_BYTES = 256
# A kubelet serves only the current file, which it rotates at 10 MiB by default.
_FILE_BYTES = 32 << 20


class LogReader:
    """Reads logs. `scanning` runs the users' patterns, so that a slow one holds up no webhook."""

    def __init__(self, context: Context, scanning: Executor) -> None:
        self._context = context
        self._scanning = scanning

    async def read(self, query: Query) -> Answer:
        """Answers the query. Any trouble makes the log unreadable, and never silent."""
        answer: Answer = Nothing.UNREADABLE
        node = self._context.nodes.get("", query.log.node)
        ready = node.condition("Ready") if node else None
        # A request to a dead node would only wait for its deadline.
        if ready and ready.status != "Unknown":
            try:
                async with asyncio.timeout(_DEADLINE):
                    answer = await self._scan(query)
            except (ApiError, TimeoutError) as error:
                log.debug("cannot read the log of %s: %r", "/".join(query.log.pod), error)
        _READS.labels(answer.value if isinstance(answer, Nothing) else "progress").inc()
        return answer

    async def _scan(self, query: Query) -> Answer:
        scanner, size = Scanner(query.pattern), 0
        path = resources.PODS.path(*query.log.pod, "log")
        reply = self._context.client.stream(path, params=parameters(query), silence=_DEADLINE)
        async with reply as chunks:
            async for chunk in chunks:
                size += len(chunk)
                if query.pattern:
                    await asyncio.wrap_future(self._scanning.submit(scanner.feed, chunk))
                else:
                    scanner.feed(chunk)
        return scanner.finish(was_cut=size >= _FILE_BYTES)


def parameters(query: Query) -> dict[str, str]:
    """Returns the options of the query's log request."""
    options = {"container": query.log.container, "timestamps": "true"}
    if query.pattern:
        options["limitBytes"] = str(_FILE_BYTES)
    else:
        options |= {"tailLines": "1", "limitBytes": str(_LINE_BYTES)}
    if query.since_time is not None:
        options["sinceTime"] = timestamp(query.since_time)
    elif query.since_seconds is not None:
        options["sinceSeconds"] = str(math.ceil(query.since_seconds))
    return options
