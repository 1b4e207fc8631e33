"""Caches the Workflows that own gangs. It watches a namespace only while a gang there needs it."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from regang.api import names, resources
from regang.argo.workflow import ENDED_BADLY, UNFINISHED, NodeStatus, Status, Workflow
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.meta import Key, Owner

_FIRST_LIST_SECONDS = 0.5


class _PrunedStatus(Status):
    """A status that drops most nodes as it is read."""

    def _keep(self, by_id: dict[str, NodeStatus]) -> None:
        # A DAG stays Pending after a memoized resubmit.
        live = {k for k, n in by_id.items() if n.phase in UNFINISHED and n.type != "Pod"}
        needed = {
            key: node
            for key, node in by_id.items()
            if node.phase in ENDED_BADLY or key in live or (node.done and node.boundary_id in live)
        }
        super()._keep(needed)


class PrunedWorkflow(Workflow):
    """A Workflow with only the nodes that can end a gang or count towards one.

    These are the failed nodes, the unfinished groups, and the successes within those groups.
    """

    status: _PrunedStatus = msgspec.field(default_factory=_PrunedStatus)


class _Namespace:
    """The watch on one namespace's unfinished Workflows, and the gangs that follow each."""

    def __init__(self, client: Client, namespace: str, tasks: asyncio.TaskGroup) -> None:
        unfinished = {"labelSelector": f"{names.ARGO_COMPLETED}!=true"}
        path = resources.WORKFLOWS.path(namespace)
        self.cache = Cache(client, path, PrunedWorkflow, params=unfinished)
        self.followers: dict[str, dict[Key, Callable[[Key], None]]] = {}
        self.task = tasks.create_task(self._run())

    async def _run(self) -> None:
        with self.cache.subscribe(self._changed):
            await self.cache.run()

    def _changed(self, old: Workflow | None, new: Workflow | None) -> None:
        if workflow := new or old:
            for key, wake in self.followers.get(workflow.metadata.name, {}).items():
                wake(key)


class WorkflowCache:
    """Gives a gang its Workflow, pruned, and wakes the gang when that Workflow changes."""

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._namespaces: dict[str, _Namespace] = {}
        self._followed: dict[Key, str] = {}

    async def follow(self, key: Key, owner: Owner, wake: Callable[[Key], None]) -> Workflow | None:
        """Returns the cached Workflow, and from now on calls `wake(key)` when it changes."""
        if self._followed.get(key) != owner.name:
            self.forget(key)
        if key[0] not in self._namespaces:
            self._namespaces[key[0]] = _Namespace(self._client, key[0], self._tasks)
        namespace = self._namespaces[key[0]]
        namespace.followers.setdefault(owner.name, {})[key] = wake
        self._followed[key] = owner.name
        # Without this short wait, each of a new leader's gangs would fetch its own Workflow.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LIST_SECONDS):
                await namespace.cache.synced()
        cached = namespace.cache.get(key[0], owner.name)
        if cached and cached.metadata.uid == owner.uid:
            return cached
        return await self.read(key[0], owner)

    async def read(self, namespace: str, owner: Owner) -> Workflow | None:
        """Fetches the Workflow from the API server. Returns None if that very one is gone."""
        path = resources.WORKFLOWS.path(namespace, owner.name)
        found = await self._client.find(path, PrunedWorkflow)
        return found if found and found.metadata.uid == owner.uid else None

    def forget(self, key: Key) -> None:
        """Stops waking a gang, and ends its namespace's watch if it was the last one there."""
        if (name := self._followed.pop(key, None)) is None:
            return
        namespace = self._namespaces[key[0]]
        del namespace.followers[name][key]
        if not namespace.followers[name]:
            del namespace.followers[name]
        if not namespace.followers:
            self._namespaces.pop(key[0]).task.cancel()
