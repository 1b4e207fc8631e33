"""Elects the leader with a Lease, without comparing the clocks of two machines."""

import asyncio
import contextlib
import logging
import os
import socket
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime

import msgspec
from prometheus_client import Gauge

from regang.api import names, resources
from regang.kube.client import Client, ignore_status
from regang.kube.errors import ApiError
from regang.kube.leases import Lease, LeaseSpec
from regang.kube.retrying import retry_transient

log = logging.getLogger(__name__)

_LEADING = Gauge("regang_leader", "1 on the leader, and 0 on the other replicas.")

LEASE_SECONDS = 15
# A leader stops writing this long after its last renewal began: well before anyone may take over.
_WRITE_FOR = 10.0
_RENEW_EVERY = 2.0
_POLL_EVERY = 0.5
_STOPS_WITHIN = 20.0

Lead = Callable[[Client, float], Awaitable[None]]
"""Runs the leader's loops, given a fenced client and the monotonic time of the election."""


class Election:
    """Competes for the Lease, and runs the leader's loops while this replica holds it."""

    def __init__(
        self, client: Client, namespace: str, annotations: Mapping[str, str] | None = None
    ) -> None:
        """`annotations` go on the Lease while this replica holds it."""
        self._annotations = annotations
        self.tried = asyncio.Event()
        self._client = client
        self._namespace = namespace
        self._path = resources.LEASES.path(namespace, names.LEASE)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._lease: Lease | None = None
        self._changed_at = 0.0
        self._write_until = 0.0

    @property
    def leader_alive(self) -> bool:
        held = self._lease is not None and bool(self._lease.spec.holder_identity)
        return held and time.monotonic() - self._changed_at < LEASE_SECONDS

    async def run(self, lead: Lead) -> None:
        try:
            while True:
                won = await self._claim()
                self.tried.set()
                if won:
                    await self._serve(lead)
                await asyncio.sleep(_POLL_EVERY)
        finally:
            await self._release()

    async def _serve(self, lead: Lead) -> None:
        log.info("leading as %s", self._identity)
        over = False

        def fence() -> None:
            if over or time.monotonic() >= self._write_until:
                raise ApiError(0, "no longer sure of being the leader")

        leading = asyncio.ensure_future(lead(self._client.fenced(fence), time.monotonic()))
        _LEADING.set(1)
        try:
            pause = _RENEW_EVERY
            while not (await asyncio.wait([leading], timeout=pause))[0]:
                deadline = self._write_until
                renewed = time.monotonic() < deadline and await self._claim()
                if time.monotonic() >= min(deadline, self._write_until):
                    log.warning("lost the Lease")
                    return
                pause = _RENEW_EVERY if renewed else _POLL_EVERY
            log.error(
                "the leader's loops stopped; starting them again", exc_info=leading.exception()
            )
        finally:
            over = True
            _LEADING.set(0)
            leading.cancel()
            if not (await asyncio.wait([leading], timeout=_STOPS_WITHIN))[0]:
                # Such a replica would look healthy, and never lead again.
                log.critical("the leader's loops do not stop; exiting")
                os._exit(1)

    async def _claim(self) -> bool:
        began = time.monotonic()
        try:
            async with asyncio.timeout(4):
                self._observe(await self._client.find(self._path, Lease))
                holding = self._lease.spec if self._lease else LeaseSpec()
                ours = holding.holder_identity == self._identity
                if not ours and self._taken():
                    self._write_until = 0
                    return False
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                acquired = holding.acquire_time if ours else now
                transitions = holding.lease_transitions + (not ours)
                await self._store(
                    LeaseSpec(self._identity, LEASE_SECONDS, acquired, now, transitions)
                )
        except (ApiError, TimeoutError) as error:
            log.warning("cannot claim the Lease: %s", str(error) or "timed out")
            return False
        self._write_until = began + _WRITE_FOR
        return True

    def _taken(self) -> bool:
        # Whoever held a Lease that has been deleted may still believe in it.
        deleted_under_another = self._lease is None and time.monotonic() >= self._write_until
        recent = self._changed_at and time.monotonic() - self._changed_at < LEASE_SECONDS
        return self.leader_alive or bool(deleted_under_another and recent)

    def _observe(self, lease: Lease | None) -> None:
        if lease and (self._lease is None or lease.spec != self._lease.spec):
            self._changed_at = time.monotonic()
        self._lease = lease

    async def _store(self, holding: LeaseSpec) -> None:
        metadata = {"name": names.LEASE, "annotations": self._annotations}
        method, path = "POST", resources.LEASES.path(self._namespace)
        if self._lease:
            metadata["resourceVersion"] = self._lease.metadata.resource_version
            method, path = "PUT", self._path
        reply = await self._client.request(method, path, {"metadata": metadata, "spec": holding})
        self._observe(msgspec.json.decode(reply, type=Lease))

    async def _release(self) -> None:
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(3):
                while not await self._give_up():
                    log.debug("a renewal that we had cancelled arrived first")

    @retry_transient(6)
    async def _give_up(self) -> bool:
        self._observe(await self._client.find(self._path, Lease))
        with ignore_status(409):
            if self._lease and self._lease.spec.holder_identity == self._identity:
                await self._store(msgspec.structs.replace(self._lease.spec, holder_identity=""))
            return True
        return False
