"""Workflows as gangs see them. A namespace's are watched only while a gang there needs them."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

import msgspec

from regang.api import names
from regang.kube import resources
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.meta import Key, Meta, Object, Owner, Slim
from regang.kube.selectors import LabelSelector
from regang_controller.argo.definitions import Reference

ENDED_BADLY = ("Failed", "Error")

_FIRST_LIST_SECONDS = 0.5


class PodGC(Slim):
    strategy: str = ""
    label_selector: LabelSelector | None = None
    delete_delay_duration: str = ""


class Template(Slim):
    name: str = ""
    parallelism: int | None = None
    metadata: Meta | None = None
    plugin: dict[str, object] | None = None

    def __post_init__(self) -> None:
        self.plugin = self.plugin and dict.fromkeys(self.plugin)


class Spec(Slim):
    shutdown: str = ""
    active_deadline_seconds: int | None = None
    parallelism: int | None = None
    pod_gc: PodGC | None = msgspec.field(default=None, name="podGC")
    templates: tuple[Template, ...] = ()


class Node(Slim):
    name: str = ""
    type: str = ""
    phase: str = ""
    message: str = ""
    boundary_id: str = msgspec.field(default="", name="boundaryID")
    template_name: str = ""
    template_ref: Reference | None = None


class Status(Slim):
    phase: str = ""
    started_at: str | None = None
    finished_at: str | None = None
    stored_workflow_template_spec: Spec | None = None
    stored_templates: dict[str, Template] = {}
    nodes: dict[str, Node] = {}

    def __post_init__(self) -> None:
        """Keeps only the nodes that can end a gang or count towards one, by name."""
        running = {k for k, n in self.nodes.items() if n.phase == "Running" and n.type != "Pod"}
        self.nodes = {
            node.name: node
            for key, node in self.nodes.items()
            if node.phase in ENDED_BADLY
            or key in running
            or (node.phase == "Succeeded" and node.boundary_id in running)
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
        """None also where WorkflowTemplates share the name, and it could be either's."""
        name = node.template_ref.template if node.template_ref else node.template_name
        found = [template for template in self.templates() if template.name == name]
        return found[0] if found and all(each == found[0] for each in found) else None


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


class Workflows:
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
            return cached
        return await self.read(key[0], owner)

    async def read(self, namespace: str, owner: Owner) -> Workflow | None:
        found = await self._client.find(resources.WORKFLOWS.path(namespace, owner.name), Workflow)
        return found if found and found.metadata.uid == owner.uid else None

    def forget(self, key: Key) -> None:
        if (name := self._followed.pop(key, None)) is None:
            return
        namespace = self._namespaces[key[0]]
        del namespace.followers[name][key]
        if not namespace.followers[name]:
            del namespace.followers[name]
        if not namespace.followers:
            self._namespaces.pop(key[0]).task.cancel()
