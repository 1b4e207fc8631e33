"""Argo's Workflow, as the controller, the plugin and the command line all read it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from regang.argo.compressed_nodes import MAX_BYTES, unpack_nodes
from regang.argo.node_names import Level, levels
from regang.argo.templates import Arguments, Call, Reference, Strategy, Template
from regang.kube.meta import Meta, Object, PartialStruct, epoch
from regang.kube.selectors import LabelSelector

# Phases of a workflow or a node
UNFINISHED = ("Pending", "Running")
ENDED_BADLY = ("Failed", "Error")
FINAL = ("Succeeded", *ENDED_BADLY)

_TAG = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


class PodGC(PartialStruct):
    """When Argo deletes a workflow's finished pods."""

    strategy: str = ""
    label_selector: LabelSelector | None = None
    delete_delay_duration: str = ""


class Spec(PartialStruct):
    """A Workflow's spec."""

    entrypoint: str = ""
    on_exit: str = ""
    hooks: dict[str, Call] = {}
    shutdown: str = ""
    active_deadline_seconds: int | None = None
    parallelism: int | None = None
    templates: tuple[Template, ...] = ()
    template_defaults: Template | None = None
    pod_metadata: Meta | None = None
    pod_gc: PodGC | None = msgspec.field(default=None, name="podGC")
    retry_strategy: Strategy | None = None
    workflow_template_ref: Reference | None = None
    arguments: Arguments = msgspec.field(default_factory=Arguments)

    @property
    def exit_handler(self) -> Call | None:
        return Call(self.on_exit) if self.on_exit else self.hooks.get("exit")


class NodeStatus(PartialStruct):
    """Argo's record of one node of a workflow: a pod, a plugin step, a DAG, a Retry and so on."""

    id: str = ""
    name: str = ""
    type: str = ""
    boundary_id: str = msgspec.field(default="", name="boundaryID")
    """The id of the DAG or Steps that holds this node."""
    phase: str = ""
    message: str = ""
    host_node_name: str = ""
    started_at: str | None = None
    finished_at: str | None = None
    template_name: str = ""
    template_ref: Reference | None = None
    template_scope: str = ""
    inputs: Arguments | None = None

    @property
    def done(self) -> bool:
        """Returns whether it succeeded, here or in the run that a memoized resubmit copied."""
        skipped = self.phase == "Skipped" and self.message.startswith("original pod:")
        return skipped or self.phase == "Succeeded"


class Status(PartialStruct):
    """A Workflow's status. Read its nodes through `nodes`, which unpacks them if it must."""

    phase: str = ""
    message: str = ""
    started_at: str | None = None
    finished_at: str | None = None
    stored_workflow_template_spec: Spec | None = None
    stored_templates: dict[str, Template] = {}
    outputs: Arguments | None = None
    task_results_completion_status: dict[str, bool] = {}
    offload_node_status_version: str = ""
    """Set if Argo keeps the nodes in its database, where we cannot read them."""
    compressed_nodes: str = ""
    unpacked_nodes: dict[str, NodeStatus] = msgspec.field(default_factory=dict, name="nodes")
    unpack_error: str = ""
    """Why the compressed nodes could not be read. This field is ours, and not Argo's."""

    def __post_init__(self) -> None:
        if self.unpacked_nodes:
            self.compressed_nodes = ""
            self._keep(self.unpacked_nodes)

    @property
    def nodes(self) -> dict[str, NodeStatus]:
        """Returns the nodes by name, or none if they are offloaded or cannot be unpacked."""
        if self.compressed_nodes:
            self.unpack()
        return self.unpacked_nodes

    @property
    def nodes_are_hidden(self) -> bool:
        """Returns whether the workflow has nodes that we cannot read."""
        return not self.nodes and bool(self.unpack_error or self.offload_node_status_version)

    def unpack(self, limit: int = MAX_BYTES) -> None:
        """Unpacks the compressed nodes, if there are any. It tries only once."""
        compressed, self.compressed_nodes = self.compressed_nodes, ""
        if compressed:
            try:
                self._keep(unpack_nodes(compressed, NodeStatus, limit))
            except ValueError as error:
                self.unpack_error = str(error)

    def _keep(self, by_id: dict[str, NodeStatus]) -> None:
        for key, node in by_id.items():
            node.id = key
        self.unpacked_nodes = {node.name: node for node in by_id.values()}


class Workflow(Object):
    """A Workflow, with look-ups for the template, retry strategy and labels behind a node."""

    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)

    @property
    def running_spec(self) -> Spec:
        """Returns the spec that Argo runs, into which it has merged a `workflowTemplateRef`."""
        return self.status.stored_workflow_template_spec or self.spec

    @property
    def completed(self) -> bool:
        return self.status.phase in FINAL

    @property
    def shutdown(self) -> str:
        """Returns "Stop" or "Terminate" once someone has asked for that, and "" until then."""
        return self.spec.shutdown or self.running_spec.shutdown

    def is_ending(self, now: float) -> bool:
        """Returns whether the workflow is stopped or past its deadline.

        From then on Argo retries nothing, not even the exit handler.
        """
        limit, began = self.running_spec.active_deadline_seconds, self.status.started_at
        late = limit is not None and began and now > epoch(began) + limit
        return bool(late or self.shutdown)

    def templates(self) -> list[Template]:
        """Returns the workflow's own templates, and those that Argo has stored from others."""
        return [*self.running_spec.templates, *self.status.stored_templates.values()]

    def inline_templates(self) -> Iterator[Template]:
        """Yields the templates that are written inside a task or a step, at any depth."""
        holders = self.templates()
        while holders:
            for task in holders.pop().tasks:
                if task.inline:
                    holders.append(task.inline)
                    yield task.inline

    def template_of(self, node: NodeStatus) -> Template | None:
        """Returns the template that a node's record names."""
        return self._look_up(Call(node.template_name, node.template_ref), node.template_scope)

    def template_at(self, path: Sequence[Level]) -> Template | None:
        """Returns the template at the end of a path, even if Argo has yet to record that node.

        It returns None until Argo has stored the template itself.
        """
        spec = self.running_spec
        scope, template = "", None
        for depth, level in enumerate(path):
            call: Call | None = template.task(level.task) if template else None
            node = self.status.nodes.get(level.node_name)
            # Only its record says which template a hook ran, or what a tag in a name stood for.
            if node and (node.template_name or node.template_ref) and not (call and call.inline):
                call, scope = Call(node.template_name, node.template_ref), node.template_scope
            elif depth == 0:
                call = Call(spec.entrypoint)
            elif depth == 1 and level.task == "onExit" and not call:
                call = spec.exit_handler
            template = self._look_up(call, scope) if call else None
            if call and call.template_ref:
                scope = call.template_ref.scope
        return template

    def strategy_of(self, template: Template, node_name: str) -> Strategy | None:
        """Returns the retry strategy that Argo applies to a node of this template.

        It is the template's own, laid field by field over that in `templateDefaults`. If neither
        has one, it is the workflow's.
        """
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

    def template_label(self, node: NodeStatus, key: str) -> str:
        """Returns a label that the node's own template sets, or an empty string."""
        template = self.template_of(node)
        written = template.metadata.labels.get(key, "") if template and template.metadata else ""
        return self._substituted(written, node.name)

    def _look_up(self, call: Call, scope: str) -> Template | None:
        """Finds the template that a call names. `scope` says which object holds the caller."""
        if reference := call.template_ref:
            call, scope = Call(reference.template), reference.scope
        if call.inline:
            return call.inline
        name = self._substituted(call.template)
        if scope and not scope.startswith("local"):
            return self.status.stored_templates.get(f"{scope}/{name}")
        return next((each for each in self.running_spec.templates if each.name == name), None)

    def _substituted(self, text: str, node_name: str = "") -> str:
        """Fills in the workflow's tags and the node's inputs, and leaves any other tag as it is."""
        if "{{" not in text:
            return text
        meta, node = self.metadata, self.status.nodes.get(node_name) if node_name else None
        values = {f"workflow.{key}": getattr(meta, key) for key in ("name", "namespace", "uid")}
        holders = {"workflow": self.running_spec.arguments, "inputs": node.inputs if node else None}
        for holder, given in holders.items():
            known = (each for each in (given or Arguments()).parameters if each.value is not None)
            values |= {f"{holder}.parameters.{each.name}": str(each.value) for each in known}
        return _TAG.sub(lambda tag: values.get(tag[1], tag[0]), text)


class _UntypedStatus(PartialStruct):
    """The half of `_UntypedSpecs` that is in the status."""

    stored_workflow_template_spec: dict[str, Any] | None = None


class _UntypedSpecs(PartialStruct):
    """The two places where a Workflow has a spec."""

    spec: dict[str, Any] = {}
    status: _UntypedStatus = msgspec.field(default_factory=_UntypedStatus)


def whole_running_spec(workflow: bytes | msgspec.Raw) -> dict[str, Any]:
    """Returns every field of a Workflow's running spec as plain JSON, for copying into pods."""
    found = msgspec.json.decode(workflow, type=_UntypedSpecs)
    return found.status.stored_workflow_template_spec or found.spec
