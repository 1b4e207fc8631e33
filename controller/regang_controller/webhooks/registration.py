"""Fills in the webhook configuration, and arms its `Fail` entry only while we can be reached."""

import asyncio
import base64
import logging
from typing import Any

from prometheus_client import Gauge

from regang import webhook_probe
from regang.api import names, resources
from regang.kube.backoff import exponential
from regang.kube.cache import Cache
from regang.kube.client import Client, ignore_status
from regang.kube.errors import ApiError
from regang.kube.meta import Object
from regang_controller.context import Context, LeaderContext
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.webhooks import configuration
from regang_controller.webhooks.cert_rotator import CertRotator
from regang_controller.webhooks.certificates import Authority

log = logging.getLogger(__name__)

_REACHABLE = Gauge(
    "regang_webhook_reachable", "1 on the leader while the API server can reach the webhooks."
)
_PROBE_EVERY = 60.0
_MISSES_TO_DISARM = 8


class Configuration(Object):
    """Holds the MutatingWebhookConfiguration as the API server has it."""

    webhooks: list[dict[str, Any]] = []


class Registrar:
    """Keeps the webhook configuration up to date. It never recreates one that was deleted."""

    def __init__(self, context: Context, cert_rotator: CertRotator) -> None:
        by_name = {"fieldSelector": f"metadata.name={names.WEBHOOKS}"}
        path = resources.WEBHOOK_CONFIGURATIONS.path()
        self.stored = Cache(context.client, path, Configuration, params=by_name)
        self._context = context
        self._cert_rotator = cert_rotator

    def trusts(self, authority: Authority) -> bool:
        bundles = (entry["clientConfig"].get("caBundle", "") for entry in self._entries())
        return any(authority.certificate in base64.b64decode(bundle) for bundle in bundles)

    async def introduce(self) -> None:
        """Points the webhooks at this replica as it starts, without waiting to be the leader.

        A crashed leader's Lease outlasts it, and calls would go to its address until then.
        """
        try:
            await self._apply(self._context.client, reachable=self._armed())
        except ApiError as error:
            log.info("leaving the webhook configuration to the leader: %s", error)

    async def maintain(self, leader: LeaderContext) -> None:
        """Probes the webhooks through the API server, and keeps their entries current."""
        reachable = self._armed()

        async def reconcile(_name: str) -> None:
            await self._apply(leader.client, reachable=reachable)

        def wake(*_: object) -> None:
            queue.add(names.WEBHOOKS)

        queue = WorkQueue("webhooks", reconcile)
        watched = (
            self._context.policies.listeners,
            self._cert_rotator.listeners,
            self._context.quotas.store.namespace_listeners,
        )
        for listeners in watched:
            listeners.append(wake)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(queue.run(workers=1))
                wake()
                misses = 0
                while True:
                    reached = await self._probe(leader.client)
                    misses = 0 if reached else min(misses + (reached is False), 99)
                    if misses == _MISSES_TO_DISARM:
                        log.warning("the API server cannot reach the webhooks; see `regang doctor`")
                    reachable = bool(reached) or (reachable and misses < _MISSES_TO_DISARM)
                    _REACHABLE.set(reachable)
                    wake()
                    pause = 1 if reached is None else exponential(misses, base=0.05, cap=5)
                    await asyncio.sleep(_PROBE_EVERY if reached else pause)
        finally:
            _REACHABLE.set(0)
            for listeners in watched:
                listeners.remove(wake)

    async def _probe(self, client: Client) -> bool | None:
        """Returns whether the API server reaches the webhooks, or None if it is itself failing."""
        try:
            return await webhook_probe.reaches_webhook(client, self._context.settings.namespace)
        except ApiError:
            return None

    def _entries(self) -> list[dict[str, Any]]:
        stored = self.stored.get("", names.WEBHOOKS)
        return stored.webhooks if stored else []

    def _armed(self) -> bool:
        return any(entry["failurePolicy"] == "Fail" for entry in self._entries())

    async def _apply(self, client: Client, *, reachable: bool) -> None:
        context = self._context
        stored = self.stored.get("", names.WEBHOOKS)
        namespace = context.namespaces.get("", context.settings.namespace)
        if stored is None or namespace is None:
            return
        wanted = configuration.desired(
            context.settings,
            context.policies.current,
            self._cert_rotator.authorities,
            reachable=reachable,
            with_claims=context.quotas.store.namespaces,
        )
        owner = stored.owner("Namespace")
        if owner and owner.uid == namespace.metadata.uid and _agrees(stored.webhooks, wanted):
            return
        reference = {"name": namespace.metadata.name, "uid": namespace.metadata.uid}
        metadata = {
            "resourceVersion": stored.metadata.resource_version,
            "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", **reference}],
        }
        path = resources.WEBHOOK_CONFIGURATIONS.path("", names.WEBHOOKS)
        with ignore_status(404):
            await client.patch(path, {"metadata": metadata, "webhooks": wanted})


def _agrees(stored: list[dict[str, Any]], wanted: list[dict[str, Any]]) -> bool:
    """Returns whether the stored configuration already says what we want.

    AKS adds expressions of its own to each namespaceSelector, and puts back any that go.
    """

    def ours(entry: dict[str, Any]) -> dict[str, Any]:
        selector = dict(entry.get("namespaceSelector", {}))
        added = ("control-plane", "kubernetes.azure.com/managedby")
        expressions = selector.get("matchExpressions", [])
        selector["matchExpressions"] = [each for each in expressions if each["key"] not in added]
        return entry | {"namespaceSelector": selector}

    return list(map(ours, stored)) == list(map(ours, wanted))
