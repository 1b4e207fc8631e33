"""Draining a backlog that was there before the scheduler started."""

import asyncio
import time
from typing import NamedTuple

from benchmarks.scheduler.arena import Arena, arena, cpu_seconds
from benchmarks.scheduler.workloads import Backlog, claiming


class Drain(NamedTuple):
    rate: float
    """Pods a second, from the first binding to the last."""
    from_launch: float
    own_cpu: float
    """Milliseconds a pod, over the same span as `rate`."""
    server_cpu: float


def drain(backlog: Backlog, scheduler: str) -> Drain:
    dra = backlog.twist is claiming
    with arena(backlog.nodes, gpus=0 if dra else 8) as fresh:
        (fresh.load_with_claims if dra else fresh.load)(backlog.objects(scheduler))
        return asyncio.run(_race(fresh, backlog.pods, scheduler))


async def _race(fresh: Arena, pods: int, scheduler: str) -> Drain:
    async with fresh.session() as session, fresh.watching(session) as bindings:
        launched = time.perf_counter()
        process = fresh.launch(scheduler)
        first = await bindings.reach(1)
        timed, own, server = pods - bindings.count, cpu_seconds(process), fresh.server_seconds()
        last = await bindings.reach(pods, pause=0.005)
        return Drain(
            timed / (last - first),
            pods / (last - launched),
            1000 * (cpu_seconds(process) - own) / timed,
            1000 * (fresh.server_seconds() - server) / timed,
        )
