"""Fills in the webhook configuration, and arms its `Fail` entry only while we can be reached."""

import asyncio
import base64
import logging
from typing import Any

from prometheus_client import Gauge

from regang import probe
from regang.api import names
from regang.kube import resources
from regang.kube.cache import Cache
from regang.kube.client import Client, tolerating
from regang.kube.errors import ApiError
from regang.kube.meta import Object
from regang_controller.admission import entries
from regang_controller.admission.certificates import Authority
from regang_controller.admission.identity import Identity
from regang_controller.cluster import Cluster, Term
from regang_controller.workqueue import WorkQueue

log = logging.getLogger(__name__)

_REACHABLE = Gauge(
    "regang_webhook_reachable", "1 on the leader while the API server can reach the webhooks."
)
_PROBE_EVERY = 60.0
_MISSES_TO_DISARM = 8


class Configuration(Object):
    webhooks: list[dict[str, Any]] = []


class Registrar:
    """It only ever patches: a configuration that was deleted stays deleted."""

    def __init__(self, cluster: Cluster, identity: Identity) -> None:
        by_name = {"fieldSelector": f"metadata.name={names.WEBHOOKS}"}
        path = resources.WEBHOOK_CONFIGURATIONS.path()
        self.stored = Cache(cluster.client, path, Configuration, params=by_name)
        self._cluster = cluster
        self._identity = identity

    def trusts(self, authority: Authority) -> bool:
        bundles = (entry["clientConfig"].get("caBundle", "") for entry in self._entries())
        return any(authority.certificate in base64.b64decode(bundle) for bundle in bundles)

    async def introduce(self) -> None:
        """A crashed leader's Lease outlasts it, and its address must not."""
        try:
            await self._apply(self._cluster.client, reachable=self._armed())
        except ApiError as error:
            log.info("leaving the webhook configuration to the leader: %s", error)

    async def maintain(self, term: Term) -> None:
        reachable = self._armed()

        async def reconcile(_name: str) -> None:
            await self._apply(term.client, reachable=reachable)

        def wake(*_: object) -> None:
            queue.add(names.WEBHOOKS)

        queue = WorkQueue("webhooks", reconcile)
        watched = (self._cluster.policies.listeners, self._identity.listeners)
        for listeners in watched:
            listeners.append(wake)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(queue.run(workers=1))
                wake()
                misses = 0
                while True:
                    reached = await self._probe(term.client)
                    misses = 0 if reached else min(misses + (reached is False), 99)
                    if misses == _MISSES_TO_DISARM:
                        log.warning("the API server cannot reach the webhooks; see `regang doctor`")
                    reachable = bool(reached) or (reachable and misses < _MISSES_TO_DISARM)
                    _REACHABLE.set(reachable)
                    wake()
                    pause = 1 if reached is None else min(0.05 * 2**misses, 5)
                    await asyncio.sleep(_PROBE_EVERY if reached else pause)
        finally:
            _REACHABLE.set(0)
            for listeners in watched:
                listeners.remove(wake)

    async def _probe(self, client: Client) -> bool | None:
        """None if the API server itself is in trouble, which says nothing about the webhooks."""
        try:
            return await probe.reaches_webhook(client, self._cluster.settings.namespace)
        except ApiError:
            return None

    def _entries(self) -> list[dict[str, Any]]:
        stored = self.stored.get("", names.WEBHOOKS)
        return stored.webhooks if stored else []

    def _armed(self) -> bool:
        return any(entry["failurePolicy"] == "Fail" for entry in self._entries())

    async def _apply(self, client: Client, *, reachable: bool) -> None:
        cluster = self._cluster
        stored = self.stored.get("", names.WEBHOOKS)
        namespace = cluster.namespaces.get("", cluster.settings.namespace)
        if stored is None or namespace is None:
            return
        wanted = entries.desired(
            cluster.settings,
            cluster.policies.current,
            self._identity.authorities,
            reachable=reachable,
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
        with tolerating(404):
            await client.patch(path, {"metadata": metadata, "webhooks": wanted})


def _agrees(stored: list[dict[str, Any]], wanted: list[dict[str, Any]]) -> bool:
    """AKS adds expressions of its own to each namespaceSelector, and puts back any that go."""

    def ours(entry: dict[str, Any]) -> dict[str, Any]:
        selector = dict(entry.get("namespaceSelector", {}))
        added = ("control-plane", "kubernetes.azure.com/managedby")
        expressions = selector.get("matchExpressions", [])
        selector["matchExpressions"] = [each for each in expressions if each["key"] not in added]
        return entry | {"namespaceSelector": selector}

    return list(map(ours, stored)) == list(map(ours, wanted))
