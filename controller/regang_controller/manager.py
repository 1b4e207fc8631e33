"""Starts one replica: its caches and webhooks at once, and its controllers while it leads."""

import asyncio
import contextlib
import functools
import logging
import signal
import time

from regang.api import names, resources
from regang.dra_caches import DraCaches
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.credentials import Credentials
from regang.kube.meta import Object
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.context import Context, LeaderContext
from regang_controller.controllers import gangs
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.failure.controller import FailureReconciler
from regang_controller.controllers.failure.orphaned_pods import OrphanedPodReconciler
from regang_controller.controllers.failure.other_pods import OtherPods
from regang_controller.controllers.failure.status_restorer import StatusRestorer
from regang_controller.controllers.failure.stuck_pods import StuckPodReconciler
from regang_controller.controllers.failure.unclear_failures import UnclearFailures
from regang_controller.controllers.incident.controller import IncidentReconciler
from regang_controller.controllers.incident.deleted import RecentlyDeleted
from regang_controller.controllers.nodehealth.controller import NodeHealthReconciler
from regang_controller.controllers.podgroup.controller import PodGroupReconciler
from regang_controller.controllers.rerun.controller import RerunReconciler
from regang_controller.controllers.stall.controller import StallReconciler
from regang_controller.runtime import serving
from regang_controller.runtime.election import Election
from regang_controller.runtime.events import Recorder
from regang_controller.scheduler.scheduler import Scheduler
from regang_controller.services.classifier import Classifier
from regang_controller.services.failed_nodes import FailedNodeCache
from regang_controller.services.policy import Policies
from regang_controller.services.quota.admission import QuotaAdmission
from regang_controller.services.retry_predictor import RetryPredictor
from regang_controller.settings import Settings
from regang_controller.webhooks import server as webhooks
from regang_controller.webhooks.cert_rotator import CertRotator
from regang_controller.webhooks.queued_members import QueuedMembers
from regang_controller.webhooks.recreated_pods import RecreatedPods
from regang_controller.webhooks.registration import Registrar

log = logging.getLogger(__name__)


async def run(settings: Settings, credentials: Credentials) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Client(credentials) as client:
        await _Replica(settings, client).run(stop)


def _view(settings: Settings, client: Client) -> Context:
    namespaces = Cache(client, resources.NAMESPACES.path(), Object)
    policies, dra = Policies(client, namespaces), DraCaches(client)
    return Context(
        settings=settings,
        client=client,
        pods=Cache(client, resources.PODS.path(), Pod),
        nodes=Cache(client, resources.NODES.path(), Node),
        namespaces=namespaces,
        dra=dra,
        policies=policies,
        classifier=Classifier(client, policies, time.time),
        failed_nodes=FailedNodeCache(),
        quotas=QuotaAdmission(settings, client, policies, dra, time.time),
    )


class _Replica:
    def __init__(self, settings: Settings, client: Client) -> None:
        self.context = context = _view(settings, client)
        answers_to = {names.SCHEDULER_NAMES: ",".join(settings.scheduler_names)}
        self.election = Election(client, settings.namespace, answers_to)
        self.cert_rotator = CertRotator(context)
        self.registrar = Registrar(context, self.cert_rotator)
        self.predictor = RetryPredictor(client, context.policies)
        self.attribution = NodeAttribution(context)
        self.deleted = RecentlyDeleted(context, self.attribution)
        self.recreated = RecreatedPods()
        self.queued = QueuedMembers()
        self.ready = asyncio.Event()
        app = webhooks.build(
            context, self.cert_rotator, self.election, self.predictor, self.recreated, self.queued
        )
        self.webhooks = serving.Server(app, settings.host, settings.port, self.cert_rotator.tls)
        self.probes = serving.Server(
            serving.probes(self.ready), settings.host, settings.metrics_port
        )

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            servers = [tasks.create_task(each.serve()) for each in (self.probes, self.webhooks)]
            election = tasks.create_task(self.election.run(self._lead))
            following = tasks.create_task(self._follow())
            await stop.wait()
            log.info("stopping")
            self.ready.clear()
            election.cancel()
            self.probes.should_exit = self.webhooks.should_exit = True
            await asyncio.wait([election, *servers])
            following.cancel()

    async def _follow(self) -> None:
        context, policies = self.context, self.context.policies
        caches = (
            context.pods,
            context.nodes,
            context.namespaces,
            context.dra,
            policies.stored,
            self.registrar.stored,
            *context.quotas.caches,
        )
        with contextlib.ExitStack() as handlers:
            handlers.enter_context(policies.stored.subscribe(policies.on_policy))
            handlers.enter_context(
                self.registrar.stored.subscribe(policies.on_webhook_configuration)
            )
            handlers.enter_context(context.pods.subscribe(context.classifier.on_pod))
            handlers.enter_context(context.pods.subscribe(self.deleted.on_pod))
            handlers.enter_context(context.nodes.subscribe(self.deleted.on_node))
            handlers.enter_context(context.pods.subscribe(self.attribution.on_pod))
            handlers.enter_context(context.pods.subscribe(self.recreated.on_pod))
            handlers.enter_context(context.quotas.following(context.pods, self.registrar.stored))
            handlers.enter_context(context.pods.subscribe(self.queued.on_pod))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.cert_rotator.run(self.registrar.trusts))
                # A replica that wins at once need list only once.
                await self.election.tried.wait()
                for cache in caches:
                    tasks.create_task(cache.run())
                for cache in caches:
                    await cache.synced()
                await self.cert_rotator.ready.wait()
                await self.webhooks.listening()
                self.cert_rotator.accepting = True
                await self.registrar.introduce()
                self.ready.set()
                log.info("ready")

    async def _lead(self, client: Client, won_at: float) -> None:
        context = self.context
        # The last leader's binds and taints must be in view before we decide anything.
        fresh = functools.partial(Cache.synced, since=won_at)
        await asyncio.gather(fresh(context.pods), fresh(context.nodes), self.ready.wait())
        leader = LeaderContext(context=context, client=client, events=Recorder(client))
        scheduler = Scheduler.of(leader)
        health = NodeHealthReconciler(leader, scheduler.is_binding_to)
        unclear = UnclearFailures(context, self.attribution, health)
        async with asyncio.TaskGroup() as tasks:
            for loop in (
                leader.events.run(),
                health.run(),
                OtherPods(context, self.attribution, health).run(),
                unclear.run(),
                FailureReconciler(leader, self.predictor, self.attribution, health, unclear).run(),
                StuckPodReconciler(leader, self.attribution, health).run(),
                OrphanedPodReconciler(leader, self.predictor).run(),
                RerunReconciler(leader).run(),
                StallReconciler(leader, self.predictor).run(),
                StatusRestorer(leader).run(),
                IncidentReconciler(leader, self.attribution, self.deleted).run(),
                scheduler.run(),
                PodGroupReconciler(
                    leader, scheduler.informers.pod_groups, scheduler.is_binding
                ).run(),
                gangs.run(leader, scheduler.retries),
                self.registrar.maintain(leader),
                context.policies.report(client, context.clock),
            ):
                tasks.create_task(loop)
