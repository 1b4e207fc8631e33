"""Workflows as gangs see them. A namespace's are watched only while a gang there needs them."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

import msgspec

from regang.api import names, resources
from regang.argo.compressed_nodes import unpack_nodes
from regang.argo.workflow import Arguments, Reference, filled
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.meta import Key, Meta, Object, Owner, PartialStruct
from regang.kube.selectors import LabelSelector

ENDED_BADLY = ("Failed", "Error")

# A DAG stays Pending after a memoized resubmit.
_LIVE = ("Pending", "Running")
_FIRST_LIST_SECONDS = 0.5


class PodGC(PartialStruct):
    strategy: str = ""
    label_selector: LabelSelector | None = None
    delete_delay_duration: str = ""


class Template(PartialStruct):
    name: str = ""
    parallelism: int | None = None
    metadata: Meta | None = None
    plugin: dict[str, object] | None = None

    def __post_init__(self) -> None:
        self.plugin = self.plugin and dict.fromkeys(self.plugin)


class Spec(PartialStruct):
    shutdown: str = ""
    active_deadline_seconds: int | None = None
    parallelism: int | None = None
    pod_gc: PodGC | None = msgspec.field(default=None, name="podGC")
    templates: tuple[Template, ...] = ()
    arguments: Arguments = msgspec.field(default_factory=Arguments)


class Node(PartialStruct):
    name: str = ""
    type: str = ""
    phase: str = ""
    message: str = ""
    boundary_id: str = msgspec.field(default="", name="boundaryID")
    template_name: str = ""
    template_ref: Reference | None = None
    template_scope: str = ""
    inputs: Arguments | None = None

    @property
    def done(self) -> bool:
        """`argo resubmit --memoized` skips the pods that have succeeded."""
        skipped = self.phase == "Skipped" and self.message.startswith("original pod:")
        return skipped or self.phase == "Succeeded"


class Status(PartialStruct):
    phase: str = ""
    started_at: str | None = None
    finished_at: str | None = None
    stored_workflow_template_spec: Spec | None = None
    stored_templates: dict[str, Template] = {}
    nodes: dict[str, Node] = {}
    compressed_nodes: bytes = b""

    def __post_init__(self) -> None:
        self._keep(self.nodes)

    def unpack(self) -> None:
        """Put off until a gang asks, since the cache holds its namespace's other workflows too."""
        if self.compressed_nodes:
            self._keep(unpack_nodes(self.compressed_nodes, Node))
            self.compressed_nodes = b""

    def _keep(self, nodes: dict[str, Node]) -> None:
        """Only the nodes that can end a gang or count towards one, by name."""
        live = {k for k, n in nodes.items() if n.phase in _LIVE and n.type != "Pod"}
        self.nodes = {
            node.name: node
            for key, node in nodes.items()
            if node.phase in ENDED_BADLY or key in live or (node.done and node.boundary_id in live)
        }


class Workflow(Object):
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)

    @property
    def in_force(self) -> Spec:
        return self.status.stored_workflow_template_spec or self.spec

    @property
    def completed(self) -> bool:
        return self.status.phase in ("Succeeded", *ENDED_BADLY)

    def templates(self) -> Iterator[Template]:
        yield from self.in_force.templates
        yield from self.status.stored_templates.values()

    def template_of(self, node: Node) -> Template | None:
        if reference := node.template_ref:
            return self.status.stored_templates.get(f"{reference.scope}/{reference.template}")
        stored = self.status.stored_templates.get(f"{node.template_scope}/{node.template_name}")
        local = (each for each in self.in_force.templates if each.name == node.template_name)
        return stored or next(local, None)

    def label_of(self, node: Node, key: str) -> str:
        """A label of the node's pod, from its template."""
        template = self.template_of(node)
        written = template.metadata.labels.get(key, "") if template and template.metadata else ""
        return filled(written, self.metadata, self.in_force.arguments, node.inputs)


class _Namespace:
    def __init__(self, client: Client, namespace: str, tasks: asyncio.TaskGroup) -> None:
        unfinished = {"labelSelector": f"{names.ARGO_COMPLETED}!=true"}
        self.cache = Cache(client, resources.WORKFLOWS.path(namespace), Workflow, params=unfinished)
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
    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._namespaces: dict[str, _Namespace] = {}
        self._followed: dict[Key, str] = {}

    async def follow(self, key: Key, owner: Owner, wake: Callable[[Key], None]) -> Workflow | None:
        """The Workflow, perhaps a little out of date. `wake(key)` is called when it changes."""
        if self._followed.get(key) != owner.name:
            self.forget(key)
        if key[0] not in self._namespaces:
            self._namespaces[key[0]] = _Namespace(self._client, key[0], self._tasks)
        namespace = self._namespaces[key[0]]
        namespace.followers.setdefault(owner.name, {})[key] = wake
        self._followed[key] = owner.name
        # Or each of a new leader's gangs would read its Workflow for itself.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LIST_SECONDS):
                await namespace.cache.synced()
        cached = namespace.cache.get(key[0], owner.name)
        if cached and cached.metadata.uid == owner.uid:
            cached.status.unpack()
            return cached
        return await self.read(key[0], owner)

    async def read(self, namespace: str, owner: Owner) -> Workflow | None:
        found = await self._client.find(resources.WORKFLOWS.path(namespace, owner.name), Workflow)
        if found is None or found.metadata.uid != owner.uid:
            return None
        found.status.unpack()
        return found

    def forget(self, key: Key) -> None:
        if (name := self._followed.pop(key, None)) is None:
            return
        namespace = self._namespaces[key[0]]
        del namespace.followers[name][key]
        if not namespace.followers[name]:
            del namespace.followers[name]
        if not namespace.followers:
            self._namespaces.pop(key[0]).task.cancel()
