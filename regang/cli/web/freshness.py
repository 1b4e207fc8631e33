"""Finds out whether the dashboard's data is current, and whether regang's controller runs."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from regang.api import resources
from regang.cli import leader
from regang.cli.views.verdicts import View
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.leases import Lease

_CHECK_EVERY = 1.0
_ANSWER_WITHIN = 4.0
# A live leader renews its Lease in less. Until then, an old renewal may be our own clock's fault.
_RENEWAL = 5.0


class Status(View):
    """How far the page can be trusted."""

    stale: str = ""
    """Why the data may be out of date."""
    age: float | None = 0
    """The seconds since the data was last known to be current. None until it has been read."""
    outage: str | None = ""
    """How regang's controller shows that it is down. None if its Lease may not be read."""
    history: str = ""
    """Why the Incidents are missing or out of date."""


class Freshness:
    """Asks the API server every second, since a watch of a frozen server just stays quiet."""

    def __init__(
        self,
        client: Client,
        home: str | None,
        needed: Mapping[str, Cache[Any]],
        incidents: Cache[Any],
        on_lease: Callable[[Lease | None], None],
    ) -> None:
        """`needed` is by the plural of each kind. `home` is regang's namespace."""
        self._lease: Lease | None = None
        self._client = client
        self._home = home
        self._needed = needed
        self._incidents = incidents
        self._on_lease = on_lease
        self._error: ApiError | None = None
        self._current_at: float | None = None
        self._first_seen_at = self._renewed_at = self._asked_at = 0.0

    async def run(self) -> None:
        while True:
            await self._check()
            await asyncio.sleep(_CHECK_EVERY)

    def status(self) -> Status:
        now = time.monotonic()
        broken = [_cannot_follow(*each) for each in self._needed.items() if each[1].error]
        stale = self._error.message if self._error else next(iter(broken), "")
        listed = [cache.listed_at for cache in self._needed.values()]
        if min(listed) < 0 or not self._asked_at:
            return Status(stale or "Reading the cluster", None)
        if not stale or self._current_at is None:
            self._current_at = min(listed) if stale else self._asked_at
        return Status(stale, now - self._current_at, self._outage(), self._history())

    async def _check(self) -> None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(_ANSWER_WITHIN):
                lease = await leader.lease(self._client, self._home)
                if lease is None:
                    await self._client.request("GET", resources.NODES.path(), params={"limit": "1"})
        except TimeoutError:
            self._error = ApiError(0, "The API server does not answer")
        except ApiError as error:
            self._error = error
        else:
            if lease != self._lease or self._error:
                self._renewed_at = began
            self._first_seen_at = self._first_seen_at or began
            self._lease, self._error, self._asked_at = lease, None, began
            self._on_lease(lease)
            # The data's age must move on while no page asks for it.
            self.status()

    def _history(self) -> str:
        if self._incidents.error and not self._error:
            return _cannot_follow("incidents", self._incidents)
        return "Reading the incidents" if self._incidents.listed_at < 0 else ""

    def _outage(self) -> str | None:
        if self._lease is None:
            return None
        unchanged_for = self._asked_at - self._renewed_at
        never_renewed = self._renewed_at == self._first_seen_at and unchanged_for > _RENEWAL
        by_our_clock = leader.outage(self._lease) if never_renewed else ""
        return by_our_clock or leader.outage(self._lease, unchanged_for)


def _cannot_follow(kind: str, cache: Cache[Any]) -> str:
    return f"Cannot follow {kind}: {cache.error}"
