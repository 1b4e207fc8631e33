"""Runs both forms of gang for one term as leader."""

import asyncio
import contextlib

from regang.kube import resources
from regang.kube.cache import Cache
from regang_controller.cluster import Term
from regang_controller.gangs.agents import Agents
from regang_controller.gangs.lifecycle import Gangs
from regang_controller.gangs.quota import QUOTAS, Quota
from regang_controller.gangs.services import Services
from regang_controller.gangs.steps import StepGangs
from regang_controller.gangs.stored import Gang
from regang_controller.gangs.workflows import Workflows


async def run(term: Term) -> None:
    stored = Cache(term.client, resources.GANGS.path(), Gang)
    quotas = Cache(term.client, QUOTAS.path(), Quota)
    services = Services(term.client)
    caches = (stored, quotas, services.cache)
    async with asyncio.TaskGroup() as tasks:
        for cache in caches:
            tasks.create_task(cache.run())
        for cache in caches:
            await cache.synced()

        workflows = Workflows(term.client, tasks)
        gangs = Gangs(term, stored, quotas, services, workflows)
        steps = StepGangs(term, services, workflows)
        agents = Agents(term, workflows)
        with contextlib.ExitStack() as subscriptions:
            for subscription in (
                stored.subscribe(gangs.gang_changed),
                quotas.subscribe(gangs.quota_changed),
                services.cache.subscribe(gangs.service_changed),
                services.cache.subscribe(steps.service_changed),
                term.cluster.pods.subscribe(gangs.pod_changed),
                term.cluster.pods.subscribe(steps.pod_changed),
                term.cluster.pods.subscribe(agents.pod_changed),
            ):
                subscriptions.enter_context(subscription)
            tasks.create_task(gangs.turns.queue.run(workers=4))
            tasks.create_task(steps.queue.run(workers=8))
            tasks.create_task(agents.queue.run(workers=1))
            await gangs.queue.run(workers=16)
