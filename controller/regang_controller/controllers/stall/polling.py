"""Runs one round of the queries that a Silence asks for."""

import asyncio
from collections.abc import Awaitable, Callable

from regang_controller.controllers.stall.silence import Answer, Nothing, Query, Silence

_AT_ONCE = 16


async def has_stalled(
    silence: Silence, read: Callable[[Query], Awaitable[Answer]], clock: Callable[[], float]
) -> bool:
    """Reads as few logs as it can, and returns whether the step or gang has stalled."""
    silence.note_followed(await read(silence.query_followed()), clock())
    queries = silence.queries_due(clock())
    if not queries:
        return False
    size = 1
    while queries:
        batch, queries = queries[:size], queries[size:]
        answers = await asyncio.gather(*map(read, batch))
        for query, answer in zip(batch, answers, strict=True):
            if not isinstance(answer, Nothing):
                silence.note_progress(query.log, answer, clock())
                return False
        if Nothing.UNREADABLE in answers:
            silence.restart(clock())
            return False
        size = min(size * 2, _AT_ONCE)
    return silence.note_all_silent(clock())
