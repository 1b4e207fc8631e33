"""Reads the end of a container's log. The controller and the CLI must judge by the same lines."""

from collections.abc import Awaitable, Callable

# Each of a pod's ranks may print a few hundred lines after the one that names the fault.
TAIL_LINES = 3000
TAIL_BYTES = 512 << 10

# The server counts its byte limit from the first line, so it must be loose to reach the last.
_READ_BYTES = 4 << 20


async def read_tail(get_log: Callable[[dict[str, str]], Awaitable[bytes]]) -> bytes | None:
    """Returns the log's last lines, or None if they are so long that the end is out of reach.

    `get_log` requests the pod's `log` subresource with the query parameters that it is given.
    """
    # A progress bar makes very long lines, and then fewer must do.
    for lines in (TAIL_LINES, TAIL_LINES // 10):
        tail = await get_log({"tailLines": str(lines), "limitBytes": str(_READ_BYTES)})
        if len(tail) < _READ_BYTES:
            return tail[-TAIL_BYTES:]
    return None
