"""Runs the controllers of both forms of gang while this replica leads."""

import asyncio
import contextlib

from regang.api import resources
from regang.kube.cache import Cache
from regang_controller.context import LeaderContext
from regang_controller.controllers.agentpod.controller import AgentPodReconciler
from regang_controller.controllers.gang.controller import GangReconciler
from regang_controller.controllers.gang.early_report import EarlyReporter
from regang_controller.controllers.gang.types import Gang
from regang_controller.controllers.kueue.controller import KueueReconciler
from regang_controller.controllers.members.retry_reservations import RetryReservations
from regang_controller.controllers.members.service import Services
from regang_controller.controllers.quota.controller import QuotaReconciler
from regang_controller.controllers.stepgang.controller import StepGangReconciler
from regang_controller.scheduler.reservation.retry_room import RetryRoom
from regang_controller.services.workflow_cache import WorkflowCache


async def run(leader: LeaderContext, room: RetryRoom) -> None:
    """Fills the caches that only the gang controllers need, then runs them until cancelled."""
    stored = Cache(leader.client, resources.GANGS.path(), Gang)
    quotas = leader.context.quotas.ledgers.cache
    services = Services(leader.client)
    caches = (stored, services.cache)
    async with asyncio.TaskGroup() as tasks:
        for cache in caches:
            tasks.create_task(cache.run())
        for cache in caches:
            await cache.synced()

        workflows = WorkflowCache(leader.client, tasks)
        retries = RetryReservations(leader, room, workflows)
        gangs = GangReconciler(leader, stored, quotas, services, workflows, retries)
        reports = EarlyReporter(leader, stored)
        steps = StepGangReconciler(leader, services, workflows, retries)
        agents = AgentPodReconciler(leader, workflows)
        queued = KueueReconciler(leader, stored, workflows, room)
        with contextlib.ExitStack() as subscriptions:
            for subscription in (
                stored.subscribe(gangs.gang_changed),
                stored.subscribe(reports.gang_changed),
                quotas.subscribe(gangs.quota_changed),
                services.cache.subscribe(gangs.service_changed),
                services.cache.subscribe(steps.service_changed),
                leader.context.pods.subscribe(gangs.pod_changed),
                leader.context.pods.subscribe(steps.pod_changed),
                leader.context.pods.subscribe(agents.pod_changed),
                leader.context.pods.subscribe(queued.pod_changed),
            ):
                subscriptions.enter_context(subscription)
            tasks.create_task(gangs.creation_queue.queue.run(workers=4))
            tasks.create_task(QuotaReconciler(leader, stored, workflows).run())
            tasks.create_task(retries.run())
            tasks.create_task(reports.queue.run(workers=4))
            tasks.create_task(steps.queue.run(workers=8))
            tasks.create_task(agents.queue.run(workers=1))
            tasks.create_task(queued.queue.run(workers=4))
            await gangs.queue.run(workers=16)
