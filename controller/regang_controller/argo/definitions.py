"""The parts of a Workflow that say which retry strategy governs a node."""

import re
from collections.abc import Sequence

import msgspec

from regang.api.attempts import Level
from regang.kube.meta import Object, Slim


class Backoff(Slim):
    duration: str | int = ""
    factor: str | int = 0
    cap: str | int = ""
    max_duration: str | int = ""


class Strategy(Slim):
    limit: str | int | None = None
    retry_policy: str = ""
    expression: str = ""
    backoff: Backoff | None = None


class Reference(Slim):
    name: str = ""
    template: str = ""
    cluster_scope: bool = False


class Task(Slim):
    name: str = ""
    template: str = ""
    template_ref: Reference | None = None
    inline: "Template | None" = None


class Dag(Slim):
    tasks: tuple[Task, ...] = ()


class Template(Slim):
    name: str = ""
    retry_strategy: Strategy | None = None
    dag: Dag | None = None
    steps: tuple[tuple[Task, ...], ...] = ()
    container_set: Slim | None = None

    def task(self, name: str) -> Task | None:
        tasks = self.dag.tasks if self.dag else (step for group in self.steps for step in group)
        return next((task for task in tasks if task.name == name), None)


class Parameter(Slim):
    name: str = ""
    value: object = None


class Arguments(Slim):
    parameters: tuple[Parameter, ...] = ()


class Spec(Slim):
    entrypoint: str = ""
    on_exit: str = ""
    templates: tuple[Template, ...] = ()
    template_defaults: Template | None = None
    retry_strategy: Strategy | None = None
    workflow_template_ref: Reference | None = None
    arguments: Arguments = msgspec.field(default_factory=Arguments)


class NodeStatus(Slim):
    name: str = ""
    started_at: str | None = None


class Status(Slim):
    phase: str = ""
    stored_workflow_template_spec: Spec | None = None
    stored_templates: dict[str, Template] = {}
    nodes: dict[str, NodeStatus] = {}


class Workflow(Object):
    """Also reads a WorkflowTemplate."""

    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)

    @property
    def running_spec(self) -> Spec:
        return self.status.stored_workflow_template_spec or self.spec

    def template_at(self, path: Sequence[Level]) -> Template | None:
        """The template of the path's last level, unless Argo has yet to store it."""
        spec = self.running_spec
        in_handler = len(path) > 1 and path[1].task == "onExit" and spec.on_exit
        scope = ""
        template = self._named(scope, spec.on_exit if in_handler else spec.entrypoint)
        for level in path[2 if in_handler else 1 :]:
            task = template.task(level.task) if template else None
            if task is None:
                return None
            if reference := task.template_ref:
                scope = f"{'cluster' if reference.cluster_scope else 'namespaced'}/{reference.name}"
                template = self._named(scope, reference.template)
            else:
                template = task.inline or self._named(scope, task.template)
        return template

    def strategy_of(self, template: Template) -> Strategy | None:
        """The template's, field by field over `templateDefaults`; failing both, the workflow's."""
        spec = self.running_spec
        defaults = spec.template_defaults and spec.template_defaults.retry_strategy
        layers = [each for each in (defaults, template.retry_strategy) if each]
        layers = layers or ([spec.retry_strategy] if spec.retry_strategy else [])
        if not layers:
            return None
        fields = {key: value for each in layers for key, value in msgspec.to_builtins(each).items()}
        strategy = msgspec.convert(fields, Strategy)
        if isinstance(strategy.limit, str):
            strategy.limit = self._substituted(strategy.limit)
        return strategy

    def _named(self, scope: str, name: str) -> Template | None:
        name = self._substituted(name)
        if scope:
            return self.status.stored_templates.get(f"{scope}/{name}")
        return next((each for each in self.running_spec.templates if each.name == name), None)

    def _substituted(self, text: str) -> str:
        values = {each.name: str(each.value) for each in self.running_spec.arguments.parameters}
        tag = r"\{\{\s*workflow\.parameters\.([\w-]+)\s*\}\}"
        return re.sub(tag, lambda found: values.get(found[1], found[0]), text)
