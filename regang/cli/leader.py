"""Learns from the leader's Lease whether regang's controller runs, and under which names."""

import time

from regang.api import names, resources
from regang.kube.client import Client, ignore_status
from regang.kube.leases import Lease
from regang.kube.meta import epoch


async def lease(client: Client, home: str | None) -> Lease | None:
    """Returns the Lease in regang's namespace, or None if the caller may not read it.

    One that does not exist reads as one that nobody holds.
    """
    if home:
        with ignore_status(403):
            return await client.find(resources.LEASES.path(home, names.LEASE), Lease) or Lease()
    return None


def scheduler_names(lease: Lease | None) -> frozenset[str] | None:
    """Returns every `schedulerName` that regang answers to, or None if that is not known."""
    if lease is None:
        return None
    listed = lease.metadata.annotations.get(names.SCHEDULER_NAMES, "")
    return frozenset((names.SCHEDULER, *filter(None, listed.split(","))))


def outage(lease: Lease, unchanged_for: float | None = None) -> str:
    """Returns how the Lease shows that the controller is down, or "" if it does not.

    Our clock may be wrong, so a caller that has watched the Lease go unrenewed for
    `unchanged_for` seconds should say so.
    """
    spec = lease.spec
    if not spec.holder_identity or not spec.renew_time:
        return "regang's controller is down: no replica holds the Lease"
    age = time.time() - epoch(spec.renew_time) if unchanged_for is None else unchanged_for
    if age > spec.lease_duration_seconds:
        return f"regang's controller is down: its Lease was last renewed at {spec.renew_time[:19]}Z"
    return ""
