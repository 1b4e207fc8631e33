"""Shows the views the GPUs that DRA hands out, as if a device plugin had listed them."""

import contextlib
from collections.abc import Iterator, Sequence

from regang.api import resources
from regang.cli import evidence
from regang.dra_caches import DraCaches
from regang.kube import gpus
from regang.kube.cache import Cache, Handler
from regang.kube.client import Client, ignore_status
from regang.kube.dra import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from regang.kube.inventory import NO_DRA, Inventory, nodes_of
from regang.kube.meta import Key, Object
from regang.kube.nodes import Node
from regang.kube.pods import Pod


async def is_in_use(client: Client) -> bool:
    """Returns whether the cluster has a DeviceClass that the caller may see."""
    with ignore_status(403, 404):
        return bool(await client.list(resources.DEVICE_CLASSES.path(), Object))
    return False


async def read(client: Client, namespace: str = "") -> Inventory:
    """Lists the DRA objects, and goes without those that the caller may not list."""

    async def listed[T: Object](
        kind: resources.Resource, within: str, into: type[T]
    ) -> dict[Key, T]:
        found = await evidence.listed_if_allowed(client, kind, within, into)
        return {each.key: each for each in found or ()}

    return Inventory(
        await listed(resources.DEVICE_CLASSES, "", DeviceClass),
        await listed(resources.RESOURCE_CLAIM_TEMPLATES, namespace, ResourceClaimTemplate),
        await listed(resources.RESOURCE_CLAIMS, namespace, ResourceClaim),
        (await listed(resources.RESOURCE_SLICES, "", ResourceSlice)).values(),
    )


async def warn_of_missing_rights(client: Client) -> None:
    """Says which kinds a cache would go without, since it would only retry in silence."""
    kinds = (
        resources.RESOURCE_SLICES,
        resources.RESOURCE_CLAIMS,
        resources.RESOURCE_CLAIM_TEMPLATES,
    )
    for kind in kinds if await is_in_use(client) else ():
        await evidence.listed_if_allowed(client, kind, "", Object, fieldSelector="metadata.name=-")


async def in_pods(client: Client, namespace: str, pods: Sequence[Pod]) -> list[Pod]:
    """Returns the pods with their claims' GPUs. It reads nothing unless one has a claim."""
    has_claims = any(pod.spec.resource_claims for pod in pods)
    dra = await read(client, namespace) if has_claims else NO_DRA
    return [gpus.with_claims(pod, dra) for pod in pods]


class Feed:
    """Passes on every change of a pod or a node, and of the claims and slices behind its GPUs."""

    def __init__(self, dra: DraCaches, on_pod: Handler[Pod], on_node: Handler[Node]) -> None:
        self._dra, self._on_pod, self._on_node = dra, on_pod, on_node
        self._pods: dict[Key, tuple[Pod, Pod]] = {}
        """The pods that have claims, as stored and as last passed on."""

    @contextlib.contextmanager
    def following(self, pods: Cache[Pod], nodes: Cache[Node]) -> Iterator[None]:
        dra = self._dra

        def on_node(old: Node | None, new: Node | None) -> None:
            self._on_node(old, new and gpus.with_dra(new, dra))

        def on_slice(old: ResourceSlice | None, new: ResourceSlice | None) -> None:
            for name in {name for each in (old, new) if each for name in nodes_of(each)}:
                if node := nodes.get("", name):
                    on_node(node, node)

        with (
            nodes.subscribe(on_node),
            pods.subscribe(self._pass_on),
            dra.slice_cache.subscribe(on_slice),
            dra.claim_cache.subscribe(self._on_claim),
            dra.template_cache.subscribe(self._on_definition),
            dra.class_cache.subscribe(self._on_definition),
        ):
            yield

    def _pass_on(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.key in self._pods:
            _, old = self._pods.pop(old.key)
        shown = new and gpus.with_claims(new, self._dra)
        if new and shown and new.spec.resource_claims:
            self._pods[new.key] = new, shown
        self._on_pod(old, shown)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for claim in filter(None, (old, new)):
            owners = {owner.name for owner in claim.metadata.owner_references}
            for name in owners | {user.name for user in claim.status.reserved_for}:
                self._recount((claim.metadata.namespace, name))

    def _on_definition(self, old: Object | None, new: Object | None) -> None:
        namespace = (new or old or Object()).metadata.namespace
        for key in [key for key in self._pods if namespace in ("", key[0])]:
            self._recount(key)

    def _recount(self, key: Key) -> None:
        if known := self._pods.get(key):
            stored, shown = known
            if gpus.of_pod(stored, self._dra) != gpus.of_pod(shown):
                self._pass_on(stored, stored)
