"""Serves namespaces in rotation, so that one's backlog holds up no other's entries."""

import asyncio
from collections import OrderedDict


class RoundRobinQueue[V]:
    """Keeps a queue for each namespace, and takes one entry from each in rotation."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, OrderedDict[str, V]] = OrderedDict()
        self._count = 0
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return self._count

    def put(self, namespace: str, key: str, value: V) -> None:
        """Adds an entry. A key that is already queued keeps its place."""
        line = self._lines.setdefault(namespace, OrderedDict())
        self._count += key not in line
        line[key] = value
        self._filled.set()

    async def filled(self) -> None:
        while not self._count:
            self._filled.clear()
            await self._filled.wait()

    def take(self) -> tuple[str, V]:
        namespace = next(iter(self._lines))
        self._lines.move_to_end(namespace)
        return self._remove(namespace, newest=False)

    def shed(self) -> None:
        """Drops the newest entry of the longest line."""
        self._remove(max(self._lines, key=lambda each: len(self._lines[each])), newest=True)

    def _remove(self, namespace: str, *, newest: bool) -> tuple[str, V]:
        entry = self._lines[namespace].popitem(last=newest)
        self._count -= 1
        if not self._lines[namespace]:
            del self._lines[namespace]
        return entry
