"""One replica's life: caches and webhooks at all times, and the loops while it leads."""

import asyncio
import contextlib
import functools
import logging
import signal
import time

from regang.kube import resources
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.credentials import Credentials
from regang.kube.meta import Object
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller import serving
from regang_controller.admission import app as webhooks
from regang_controller.admission.identity import Identity
from regang_controller.admission.registration import Registrar
from regang_controller.admission.returned import Returned
from regang_controller.argo.prospects import Prospects
from regang_controller.cluster import Cluster, Term
from regang_controller.election import Election
from regang_controller.events import Recorder
from regang_controller.failures.fenced import FencedPods
from regang_controller.failures.recording import Failures
from regang_controller.failures.rerunning import Rerunner
from regang_controller.failures.restoring import StatusRestorer
from regang_controller.failures.wedged import WedgedPods
from regang_controller.gangs import loop as gangs
from regang_controller.health.avoidance import Avoidance
from regang_controller.health.loop import NodeHealth
from regang_controller.health.other_pods import OtherPods
from regang_controller.health.witnesses import Witnesses
from regang_controller.judge import Judge
from regang_controller.policy import Policies
from regang_controller.scheduler import loop as scheduler
from regang_controller.settings import Settings

log = logging.getLogger(__name__)


async def run(settings: Settings, credentials: Credentials) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Client(credentials) as client:
        await _Replica(settings, client).run(stop)


def _view(settings: Settings, client: Client) -> Cluster:
    namespaces = Cache(client, resources.NAMESPACES.path(), Object)
    policies = Policies(client, namespaces)
    return Cluster(
        settings=settings,
        client=client,
        pods=Cache(client, resources.PODS.path(), Pod),
        nodes=Cache(client, resources.NODES.path(), Node),
        namespaces=namespaces,
        policies=policies,
        judge=Judge(client, policies, time.time),
        avoidance=Avoidance(),
    )


class _Replica:
    def __init__(self, settings: Settings, client: Client) -> None:
        self.cluster = cluster = _view(settings, client)
        self.election = Election(client, settings.namespace)
        self.identity = Identity(cluster)
        self.registrar = Registrar(cluster, self.identity)
        self.prospects = Prospects(client, cluster.policies)
        self.witnesses = Witnesses(cluster)
        self.returned = Returned()
        self.ready = asyncio.Event()
        app = webhooks.build(cluster, self.identity, self.election, self.prospects, self.returned)
        self.webhooks = serving.Server(app, settings.host, settings.port, self.identity.tls)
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
        cluster, policies = self.cluster, self.cluster.policies
        caches = (
            cluster.pods,
            cluster.nodes,
            cluster.namespaces,
            policies.stored,
            self.registrar.stored,
        )
        with contextlib.ExitStack() as handlers:
            handlers.enter_context(policies.stored.subscribe(policies.on_policy))
            handlers.enter_context(
                self.registrar.stored.subscribe(policies.on_webhook_configuration)
            )
            handlers.enter_context(cluster.pods.subscribe(cluster.judge.on_pod))
            handlers.enter_context(cluster.pods.subscribe(self.witnesses.on_pod))
            handlers.enter_context(cluster.pods.subscribe(self.returned.on_pod))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.identity.run(self.registrar.trusts))
                # A replica that wins at once need list only once.
                await self.election.tried.wait()
                for cache in caches:
                    tasks.create_task(cache.run())
                for cache in caches:
                    await cache.synced()
                await self.identity.ready.wait()
                await self.webhooks.listening()
                self.identity.accepting = True
                await self.registrar.introduce()
                self.ready.set()
                log.info("ready")

    async def _lead(self, client: Client, won_at: float) -> None:
        cluster = self.cluster
        # The last leader's binds and taints must be in view before we decide anything.
        fresh = functools.partial(Cache.synced, since=won_at)
        await asyncio.gather(fresh(cluster.pods), fresh(cluster.nodes), self.ready.wait())
        term = Term(cluster=cluster, client=client, events=Recorder(client))
        health = NodeHealth(term)
        async with asyncio.TaskGroup() as tasks:
            for loop in (
                term.events.run(),
                health.run(),
                OtherPods(cluster, self.witnesses, health).run(),
                Failures(term, self.prospects, self.witnesses, health).run(),
                WedgedPods(term, self.witnesses, health).run(),
                FencedPods(term, self.prospects).run(),
                Rerunner(term).run(),
                StatusRestorer(term).run(),
                scheduler.run(term),
                gangs.run(term),
                self.registrar.maintain(term),
                cluster.policies.report(client, cluster.clock),
            ):
                tasks.create_task(loop)
