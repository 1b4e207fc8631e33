"""Stores each namespace's claims in one ConfigMap, which is in regang's own namespace."""

import asyncio
import logging
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from regang.api import names, resources
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Object
from regang_controller.services.quota.claims import Claims

log = logging.getLogger(__name__)

_PREFIX = "regang-quota-"


class _ConfigMap(Object):
    data: dict[str, str] = {}


class _Stored(NamedTuple):
    version: str
    claims: Claims


_ABSENT = _Stored("", {})


class ClaimStore:
    """Any replica may write. Each write names the version that it was decided from."""

    def __init__(self, client: Client, own_namespace: str) -> None:
        self._namespace = own_namespace
        selector = {"labelSelector": names.QUOTA_CLAIMS}
        self.cache = Cache(client, self._path(), _ConfigMap, params=selector)
        self.listeners: list[Callable[[str], None]] = []
        """Each is called with the namespace whose claims have changed."""
        self.namespace_listeners: list[Callable[[], None]] = []
        """Each is called when `namespaces` changes."""
        self._client = client
        self._stored: dict[str, _Stored] = {}
        self._owner: dict[str, str] | None = None
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    @property
    def namespaces(self) -> list[str]:
        """The namespaces in which any gang has a claim."""
        return sorted(self._stored)

    def get(self, namespace: str) -> Claims:
        """Returns the claims as last seen, including any that have expired."""
        return self._stored.get(namespace, _ABSENT).claims

    async def read(self, namespace: str) -> Claims:
        """Returns the claims as the API server has them."""
        self._note(namespace, await self._client.find(self._path(namespace), _ConfigMap))
        return self.get(namespace)

    async def update[T](
        self, client: Client, namespace: str, decide: Callable[[Claims], tuple[Claims, T]]
    ) -> T:
        """Stores the claims that `decide` returns, and asks it again if another wrote first."""
        async with self._locks.setdefault(namespace, asyncio.Lock()):
            while True:
                old = self._stored.get(namespace, _ABSENT)
                claims, result = decide(old.claims)
                try:
                    if claims != old.claims or (old.version and not claims):
                        self._note(namespace, await self._write(client, namespace, old, claims))
                    return result
                except ApiError as error:
                    if error.status != 409 and not (error.status == 404 and old.version):
                        raise
                await self.read(namespace)

    def on_config_map(self, old: _ConfigMap | None, new: _ConfigMap | None) -> None:
        if (changed := new or old) and changed.metadata.name.startswith(_PREFIX):
            self._note(changed.metadata.name.removeprefix(_PREFIX), new)

    def on_webhook_configuration(self, _old: Object | None, new: Object | None) -> None:
        """Notes the owner of new ConfigMaps, so that they go when regang is uninstalled."""
        kind = resources.WEBHOOK_CONFIGURATIONS
        identity = {"name": new.metadata.name, "uid": new.metadata.uid} if new else None
        self._owner = identity and {"apiVersion": kind.api_version, "kind": kind.kind, **identity}

    async def _write(
        self, client: Client, namespace: str, old: _Stored, claims: Claims
    ) -> _ConfigMap | None:
        path = self._path(namespace)
        if not claims:
            await client.request(
                "DELETE", path, {"preconditions": {"resourceVersion": old.version}}
            )
            return None
        metadata: dict[str, Any] = {
            "name": _PREFIX + namespace,
            "resourceVersion": old.version,
            "labels": {names.QUOTA_CLAIMS: namespace},
            "ownerReferences": [self._owner] if self._owner else [],
        }
        body = {"metadata": metadata, "data": {"claims": msgspec.json.encode(claims).decode()}}
        method, path = ("PUT", path) if old.version else ("POST", self._path())
        return msgspec.json.decode(await client.request(method, path, body), type=_ConfigMap)

    def _note(self, namespace: str, found: _ConfigMap | None) -> None:
        had_claims = namespace in self._stored
        if found is None:
            self._stored.pop(namespace, None)
        else:
            self._stored[namespace] = _Stored(found.metadata.resource_version, _claims_in(found))
        for listener in self.listeners:
            listener(namespace)
        if had_claims != (namespace in self._stored):
            for namespace_listener in self.namespace_listeners:
                namespace_listener()

    def _path(self, namespace: str = "") -> str:
        return resources.CONFIG_MAPS.path(self._namespace, namespace and _PREFIX + namespace)


def _claims_in(config_map: _ConfigMap) -> Claims:
    try:
        return msgspec.json.decode(config_map.data.get("claims", "{}"), type=Claims)
    except msgspec.DecodeError as error:
        log.warning("ignoring the ConfigMap %s: %s", config_map.metadata.name, error)
        return {}
