"""The most that any scheduler could bind: a loop that posts bindings, and does nothing else."""

import asyncio
import time

from benchmarks.scheduler.arena import NAMESPACE, REGANG, Arena, arena
from benchmarks.scheduler.workloads import Backlog

_IN_FLIGHT = 32


def rate(backlog: Backlog) -> float:
    """Returns how many of the backlog's pods the loop binds a second."""
    with arena(backlog.nodes) as fresh:
        objects = backlog.objects(REGANG)
        fresh.load(objects)
        pods = [each["metadata"]["name"] for each in objects[: backlog.pods]]
        return asyncio.run(_post(fresh, pods, backlog.nodes))


async def _post(fresh: Arena, pods: list[str], nodes: int) -> float:
    path, remaining = fresh.sandbox.api.path("Pod", namespace=NAMESPACE), enumerate(pods)
    answered: list[float] = []
    async with fresh.session() as session:

        async def post() -> None:
            for index, name in remaining:
                target = {"name": f"node-{index % nodes:05}"}
                binding = {"metadata": {"name": name}, "target": target}
                async with session.post(f"{path}/{name}/binding", json=binding) as reply:
                    await reply.read()
                answered.append(time.perf_counter())

        await asyncio.gather(*(post() for _ in range(_IN_FLIGHT)))
    return (len(answered) - 1) / (answered[-1] - answered[0])
