"""The parts of a Workflow that say which retry strategy governs a node."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from regang.argo.compressed_nodes import unpack_nodes
from regang.argo.node_names import Level, levels
from regang.kube.meta import Meta, Object, PartialStruct, epoch

_TAG = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


class Backoff(PartialStruct):
    duration: str | int = ""
    factor: str | int = 0
    cap: str | int = ""
    max_duration: str | int = ""


class Strategy(PartialStruct):
    limit: str | int | None = None
    retry_policy: str = ""
    expression: str = ""
    backoff: Backoff | None = None

    @property
    def policy(self) -> str:
        return self.retry_policy or ("Always" if self.expression else "OnFailure")


class Reference(PartialStruct):
    name: str = ""
    template: str = ""
    cluster_scope: bool = False

    @property
    def scope(self) -> str:
        return f"{'cluster' if self.cluster_scope else 'namespaced'}/{self.name}"


class Parameter(PartialStruct):
    name: str = ""
    value: object = None


class Arguments(PartialStruct):
    parameters: tuple[Parameter, ...] = ()


class Call(PartialStruct):
    """How a task or a hook names its template."""

    template: str = ""
    template_ref: Reference | None = None
    inline: "Template | None" = None


class ContinueOn(PartialStruct):
    error: bool = False


class Task(Call):
    name: str = ""
    depends: str = ""
    continue_on: ContinueOn | None = None


class Dag(PartialStruct):
    tasks: tuple[Task, ...] = ()


class Template(PartialStruct):
    name: str = ""
    metadata: Meta | None = None
    retry_strategy: Strategy | None = None
    inputs: Arguments | None = None
    dag: Dag | None = None
    steps: tuple[tuple[Task, ...], ...] = ()
    container_set: PartialStruct | None = None
    daemon: bool = False
    fail_fast: bool = False

    @property
    def tasks(self) -> list[Task]:
        return [*self.dag.tasks] if self.dag else [step for group in self.steps for step in group]

    def task(self, name: str) -> Task | None:
        return next((task for task in self.tasks if task.name == name), None)

    def passes_on_error(self, task: Task) -> bool:
        """Steps turns a child's Error into Failed, and a DAG may handle it."""
        handled = re.compile(rf"(?<![\w-]){re.escape(task.name)}\.Errored")
        if not self.dag or (task.continue_on and task.continue_on.error):
            return False
        return not any(handled.search(other.depends) for other in self.tasks)


def filled(text: str, workflow: Meta, arguments: Arguments, inputs: Arguments | None) -> str:
    """Argo stores templates as they were written. A tag that is not known here stays."""
    if "{{" not in text:
        return text
    values = {f"workflow.{key}": getattr(workflow, key) for key in ("name", "namespace", "uid")}
    for holder, given in (("workflow", arguments), ("inputs", inputs or Arguments())):
        known = (each for each in given.parameters if each.value is not None)
        values |= {f"{holder}.parameters.{each.name}": str(each.value) for each in known}
    return _TAG.sub(lambda tag: values.get(tag[1], tag[0]), text)


class Spec(PartialStruct):
    entrypoint: str = ""
    on_exit: str = ""
    hooks: dict[str, Call] = {}
    shutdown: str = ""
    active_deadline_seconds: int | None = None
    templates: tuple[Template, ...] = ()
    template_defaults: Template | None = None
    pod_metadata: Meta | None = None
    retry_strategy: Strategy | None = None
    workflow_template_ref: Reference | None = None
    arguments: Arguments = msgspec.field(default_factory=Arguments)

    @property
    def exit_handler(self) -> Call | None:
        return Call(self.on_exit) if self.on_exit else self.hooks.get("exit")


class NodeStatus(PartialStruct):
    id: str = ""
    name: str = ""
    type: str = ""
    boundary_id: str = msgspec.field(default="", name="boundaryID")
    """The id of the DAG or Steps that holds this node."""
    phase: str = ""
    started_at: str | None = None
    template_name: str = ""
    template_ref: Reference | None = None
    template_scope: str = ""
    inputs: Arguments | None = None


class Status(PartialStruct):
    phase: str = ""
    started_at: str | None = None
    stored_workflow_template_spec: Spec | None = None
    stored_templates: dict[str, Template] = {}
    nodes: dict[str, NodeStatus] = {}
    """By name."""
    compressed_nodes: bytes = b""
    task_results_completion_status: dict[str, bool] = {}

    def __post_init__(self) -> None:
        nodes = self.nodes or unpack_nodes(self.compressed_nodes, NodeStatus)
        self.nodes = {node.name: node for node in nodes.values()}


class Workflow(Object):
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)

    @property
    def running_spec(self) -> Spec:
        return self.status.stored_workflow_template_spec or self.spec

    def is_ending(self, now: float) -> bool:
        """Argo retries nothing once a workflow is stopped or late, not even its exit handler."""
        limit, began = self.running_spec.active_deadline_seconds, self.status.started_at
        late = limit is not None and began and now > epoch(began) + limit
        return bool(late or self.spec.shutdown or self.running_spec.shutdown)

    def template_at(self, path: Sequence[Level]) -> Template | None:
        """The template of the path's last level, unless Argo has yet to store it."""
        spec = self.running_spec
        scope, template = "", None
        for depth, level in enumerate(path):
            call: Call | None = template.task(level.task) if template else None
            node = self.status.nodes.get(level.node_name)
            # Only its record says which template a hook ran, or what a tag in a name stood for.
            if node and (node.template_name or node.template_ref) and not (call and call.inline):
                call = Call(node.template_name, node.template_ref)
                scope = "" if node.template_scope.startswith("local") else node.template_scope
            elif depth == 0:
                call = Call(spec.entrypoint)
            elif depth == 1 and level.task == "onExit" and not call:
                call = spec.exit_handler
            if call and (reference := call.template_ref):
                scope, call = reference.scope, Call(reference.template)
            template = (call.inline or self._named(scope, call.template)) if call else None
        return template

    def strategy_of(self, template: Template, node_name: str) -> Strategy | None:
        """The template's, field by field over `templateDefaults`; failing both, the workflow's."""
        spec = self.running_spec
        defaults = spec.template_defaults and spec.template_defaults.retry_strategy
        layers = [each for each in (defaults, template.retry_strategy) if each]
        layers = layers or ([spec.retry_strategy] if spec.retry_strategy else [])
        if not layers:
            return None

        def merged(parts: Sequence[PartialStruct]) -> dict[str, Any]:
            return {
                key: self._substituted(value, node_name) if isinstance(value, str) else value
                for each in parts
                for key, value in msgspec.to_builtins(each).items()
            }

        backoff = merged([each.backoff for each in layers if each.backoff])
        return msgspec.convert(merged(layers) | {"backoff": backoff or None}, Strategy)

    def pod_label(self, node_name: str, key: str) -> str:
        """Returns a label that Argo gives the node's pod, or an empty string."""
        spec = self.running_spec
        templates = (
            self.template_at(levels(self.metadata.name, node_name)),
            spec.template_defaults,
        )
        layers = (*(each.metadata for each in templates if each), spec.pod_metadata)
        written = (each.labels[key] for each in layers if each and key in each.labels)
        return self._substituted(next(written, ""), node_name)

    def _named(self, scope: str, name: str) -> Template | None:
        name = self._substituted(name)
        if scope:
            return self.status.stored_templates.get(f"{scope}/{name}")
        return next((each for each in self.running_spec.templates if each.name == name), None)

    def _substituted(self, text: str, node_name: str = "") -> str:
        node = self.status.nodes.get(node_name)
        return filled(
            text, self.metadata, self.running_spec.arguments, node.inputs if node else None
        )
