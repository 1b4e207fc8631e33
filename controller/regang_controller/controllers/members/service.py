"""Manages a gang's headless Service, which gives its members their DNS names."""

from regang.api import resources
from regang.api.names import SERVICE
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Key, Object, Owner

NOT_ENABLED = "has manifests/plugin been applied to this namespace?"


class Services:
    """Creates and deletes the Services of both forms of gang."""

    def __init__(self, client: Client) -> None:
        self._client = client
        path = resources.SERVICES.path()
        self.cache = Cache(client, path, Object, params={"labelSelector": SERVICE})

    async def ensure(self, key: Key, owner: Owner) -> None:
        """Creates the Service if it is missing. Raises 409 if its name belongs to another owner."""
        namespace, name = key
        found = self.cache.get(*key) or await self._read(key)
        if found is None:
            reference = {"apiVersion": owner.api_version, "kind": owner.kind}
            reference |= {"name": owner.name, "uid": owner.uid}
            service = {
                "metadata": {
                    "name": name,
                    "labels": {SERVICE: name},
                    "ownerReferences": [reference],
                },
                "spec": {
                    "clusterIP": "None",
                    "selector": {SERVICE: name},
                    # A rendezvous comes before readiness.
                    "publishNotReadyAddresses": True,
                },
            }
            await self._client.create(resources.SERVICES.path(namespace), service)
        elif not _owns(owner, found):
            raise ApiError(409, f"Service {name} exists, and belongs to something else")

    async def discard(self, key: Key, owner: Owner) -> None:
        """Removes a Service so new that the cache may not have it."""
        if (found := await self._read(key)) and _owns(owner, found):
            await self._client.delete(resources.SERVICES.path(*key), uid=found.metadata.uid)

    async def remove(self, key: Key, owner_kind: str) -> None:
        """Deletes the Service, if the cache shows it as that of a gang of this kind."""
        found = self.cache.get(*key)
        if found and found.owner(owner_kind) and found.metadata.labels[SERVICE] == key[1]:
            await self._client.delete(resources.SERVICES.path(*key), uid=found.metadata.uid)

    async def _read(self, key: Key) -> Object | None:
        return await self._client.find(resources.SERVICES.path(*key), Object)


def _owns(owner: Owner, service: Object) -> bool:
    return any(each.uid == owner.uid for each in service.metadata.owner_references)
