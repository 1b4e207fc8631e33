"""The fields of Argo's templates that regang reads."""

import re
from typing import Any

from regang.kube.meta import Meta, PartialStruct


class Backoff(PartialStruct):
    """How long Argo waits between attempts, and for how long it keeps trying."""

    duration: str | int = ""
    factor: str | int = 0
    cap: str | int = ""
    max_duration: str | int = ""


class Strategy(PartialStruct):
    """A `retryStrategy`."""

    limit: str | int | None = None
    retry_policy: str = ""
    expression: str = ""
    backoff: Backoff | None = None

    @property
    def policy(self) -> str:
        """Returns the `retryPolicy`, or Argo's default for it."""
        return self.retry_policy or ("Always" if self.expression else "OnFailure")


class Reference(PartialStruct):
    """Names a WorkflowTemplate or a ClusterWorkflowTemplate, and perhaps a template in it."""

    name: str = ""
    template: str = ""
    cluster_scope: bool = False

    @property
    def scope(self) -> str:
        """Returns the prefix of its templates' keys in `status.storedTemplates`."""
        return f"{'cluster' if self.cluster_scope else 'namespaced'}/{self.name}"


class Parameter(PartialStruct):
    """One input, output or argument."""

    name: str = ""
    value: object = None


class Arguments(PartialStruct):
    """The parameters in `arguments`, `inputs` or `outputs`."""

    parameters: tuple[Parameter, ...] = ()


class Call(PartialStruct):
    """How a task or a hook names its template."""

    template: str = ""
    template_ref: Reference | None = None
    inline: Template | None = None


class ContinueOn(PartialStruct):
    """The outcomes of a task after which its DAG goes on."""

    error: bool = False


class Task(Call):
    """A task of a DAG, or a step of a Steps template."""

    name: str = ""
    depends: str = ""
    continue_on: ContinueOn | None = None


class Dag(PartialStruct):
    """The body of a DAG template. Argo writes null for one that has no tasks."""

    tasks: tuple[Task, ...] | None = None


class Template(PartialStruct):
    """A template as it was written, with its tags not yet filled in."""

    name: str = ""
    metadata: Meta | None = None
    retry_strategy: Strategy | None = None
    inputs: Arguments | None = None
    dag: Dag | None = None
    steps: tuple[tuple[Task, ...] | None, ...] = ()
    container_set: PartialStruct | None = None
    plugin: dict[str, Any] | None = None
    """By the plugin's name. Only the `id` of each body is kept, since a body can be large."""
    daemon: bool = False
    fail_fast: bool = False
    parallelism: int | None = None
    node_selector: Any = None
    affinity: Any = None
    tolerations: Any = None

    def __post_init__(self) -> None:
        if self.plugin:
            self.plugin = {
                name: {"id": body.get("id")} if isinstance(body, dict) else None
                for name, body in self.plugin.items()
            }

    @property
    def tasks(self) -> list[Task]:
        """Returns the tasks of a DAG, or the steps of a Steps template."""
        groups = (self.dag.tasks,) if self.dag else self.steps
        return [task for group in groups for task in group or ()]

    @property
    def placement(self) -> dict[str, Any]:
        """Returns the fields that a DAG or Steps template passes on to its pods, if it sets any."""
        fields = {
            "nodeSelector": self.node_selector,
            "affinity": self.affinity,
            "tolerations": self.tolerations,
        }
        return {field: value for field, value in fields.items() if value is not None}

    def task(self, name: str) -> Task | None:
        return next((task for task in self.tasks if task.name == name), None)

    def passes_on_error(self, task: Task) -> bool:
        """Returns whether the task's Error would become this template's Error.

        Steps turns a child's Error into Failed, and a DAG may handle it.
        """
        handled = re.compile(rf"(?<![\w-]){re.escape(task.name)}\.Errored")
        if not self.dag or (task.continue_on and task.continue_on.error):
            return False
        return not any(handled.search(other.depends) for other in self.tasks)
