"""A gang of ordinary Argo steps, from a Python function."""

import contextvars
import copy
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from hera.workflows import Script, Step, Task, Workflow, models
from hera.workflows._context import _context
from hera.workflows._meta_mixins import CallableTemplateMixin
from hera.workflows._mixins import TemplateMixin

from regang.api import names
from regang.api.durations import argo_seconds
from regang.api.gang import MAX_SIZE
from regang.hera.memory import with_shm
from regang.hera.plugin import Topology

# These describe the step as a whole, so they move from the members to the DAG around them.
_OF_THE_WHOLE = ("retry_strategy", "memoize", "synchronization", "metrics", "parallelism")
_FIRST = "rank-0"
_OTHERS = "rank"
_RESULT = "script-result"


def gang(
    *,
    replicas: int | str,
    launcher: Literal["torchrun"] | None = None,
    shm: str | None = None,
    topology: Topology | None = None,
    schedule_timeout: int | str | None = None,
    **script: Any,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like Hera's `@script`, but the function runs in `replicas` pods that start together.

    Args:
        replicas: A number, or a tag for a workflow parameter or one of the function's own.
        launcher: `"torchrun"` starts the function once for each GPU of each pod.
        shm: The size of /dev/shm, such as `"64Gi"`.
        topology: `{"required": label}` or `{"preferred": label}`, with a node label.
        schedule_timeout: Seconds, or a duration such as `"10m"`, to wait for nodes.
        **script: The arguments of `@script`. Outputs come from rank 0, and `retry_strategy`
            restarts the gang whole.
    """
    size = str(replicas)
    if "{{" not in size and not (size.isdecimal() and 1 <= int(size) <= MAX_SIZE):
        raise ValueError(f"replicas must be a whole number from 1 to {MAX_SIZE}, or a tag")
    if launcher not in (None, "torchrun"):
        raise ValueError(f'launcher must be "torchrun" or None, not {launcher!r}')
    if launcher and script.setdefault("command", [launcher]) != [launcher]:
        raise ValueError("give either launcher or command; set torchrun's options as PET_* in env")
    script["volumes"] = with_shm(script.get("volumes"), shm)
    annotations = {f"regang.io/topology-{kind}": label for kind, label in (topology or {}).items()}
    if schedule_timeout is not None:
        seconds = argo_seconds(str(schedule_timeout))
        if seconds is None and "{{" not in str(schedule_timeout):
            raise ValueError("schedule_timeout must be seconds, or a duration such as 10m")
        annotations["regang.io/schedule-timeout"] = (
            f"{seconds:.0f}" if seconds else str(schedule_timeout)
        )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        source = function.__func__ if isinstance(function, staticmethod) else function
        arguments: dict[str, Any] = {"name": source.__name__.replace("_", "-"), **script}

        def define() -> _Whole:
            member = Script(source=source, **arguments)
            return _Whole(name=member.name, script=member, size=size, annotations=annotations)

        # In an empty context, since Hera adds each new template to the workflow that is open.
        whole = contextvars.Context().run(define)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return whole.add(*args, **kwargs) if _context.active else source(*args, **kwargs)

        # What Hera's runner calls in the pod.
        call.wrapped_function = _one_voice(source) if launcher else source  # type: ignore[attr-defined]
        return call

    return decorate


def _one_voice(function: Callable[..., Any]) -> Callable[..., Any]:
    """A pod's processes share its output files, so only the first may write what it returned."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        returned = function(*args, **kwargs)
        if os.environ.get("RANK", "0") != "0":
            raise SystemExit(0)
        return returned

    return run


class _WithResult:
    """A DAG has no result, so rank 0's travels as a parameter."""

    @property
    def result(self: Any) -> str:
        # Only on demand, or every training log would be copied into the Workflow.
        self.template.has_result = True
        return _tag(f"{self._subtype}.{self.name}.outputs.parameters.{_RESULT}")


class _Step(_WithResult, Step):
    pass


class _Task(_WithResult, Task):
    pass


@dataclass(kw_only=True)
class _Whole(TemplateMixin, CallableTemplateMixin):
    """The DAG, and not Steps, which would turn a member's Error into Failed."""

    script: Script
    size: str
    has_result: bool = False

    @property
    def source(self) -> object:
        """From this, Hera works out the arguments of a loop."""
        return self.script.source

    def add(self, *args: Any, **kwargs: Any) -> Any:
        workflow, *around = _context.pieces or []
        if not isinstance(workflow, Workflow):
            raise SyntaxError(f"{self.name} is not under a Workflow")
        whole = self._within(workflow)
        if not around:
            return None
        node = whole(*args, **kwargs)
        node.__class__ = _Task if isinstance(node, Task) else _Step
        return node

    def _within(self, workflow: Workflow) -> "_Whole":
        """The workflow's own copy, added on first use."""
        present = {getattr(each, "name", None): each for each in workflow.templates}
        if isinstance(found := present.get(self.name), _Whole) and found._same_as(self):
            return found
        whole = copy.copy(self)
        templates: list[Any] = [whole, _Member(whole, first=True), _Member(whole, first=False)]
        for template in templates:
            if template.name in present:
                raise ValueError(f"two templates are named {template.name}; give @gang a name=")
        workflow.templates.extend(templates)
        return whole

    def _same_as(self, other: "_Whole") -> bool:
        return self.script is other.script or (
            _Member(self, first=True)._build_template()
            == _Member(other, first=True)._build_template()
        )

    def built_script(self) -> models.Template:
        """A fresh copy, since building appends to the Script's own lists."""
        return copy.deepcopy(self.script)._dispatch_hooks()._build_template()

    def _build_persistent_volume_claims(self) -> list[models.PersistentVolumeClaim] | None:
        return self.script._build_persistent_volume_claims()

    def _build_template(self) -> models.Template:
        script = self.built_script()
        inputs, outputs = script.inputs or models.Inputs(), script.outputs or models.Outputs()
        arguments = models.Arguments(
            parameters=[
                models.Parameter(name=each.name, value=_tag(f"inputs.parameters.{each.name}"))
                for each in inputs.parameters or ()
            ]
            or None,
            artifacts=[_passed(each, "inputs") for each in inputs.artifacts or ()] or None,
        )
        passed = arguments if script.inputs else None
        # A loop's artifacts cannot be referred to, so rank 0 is a task of its own. The loop still
        # counts from 0, since a member's rank is its index.
        tasks = [
            models.DAGTask(name=_FIRST, template=f"{self.name}-{_FIRST}", arguments=passed),
            models.DAGTask(
                name=_OTHERS,
                template=f"{self.name}-{_OTHERS}",
                arguments=passed,
                with_sequence=models.Sequence(count=models.IntOrString(self.size)),
                when="{{item}} > 0",
            ),
        ]
        for artifact in inputs.artifacts or ():
            artifact.path = None
        return models.Template(
            name=self.name,
            inputs=script.inputs,
            outputs=_from_rank_0(outputs, with_result=self.has_result),
            dag=models.DAGTemplate(tasks=tasks),
            **{name: getattr(script, name) for name in _OF_THE_WHOLE},
        )


@dataclass
class _Member:
    whole: _Whole
    first: bool

    @property
    def name(self) -> str:
        return f"{self.whole.name}-{_FIRST if self.first else _OTHERS}"

    def _build_template(self) -> models.Template:
        whole = self.whole
        script = whole.built_script()
        given = script.metadata or models.Metadata()
        labels = {names.GANG: str(whole.name)[:63].rstrip("-"), names.GANG_SIZE: whole.size}
        annotations = (whole.annotations or {}) | ({"regang.io/rank": "0"} if self.first else {})
        if script.inputs and script.inputs.parameters:
            script.inputs.parameters = [
                models.Parameter(name=each.name) for each in script.inputs.parameters
            ]
        changes = dict.fromkeys(_OF_THE_WHOLE) | {
            "name": self.name,
            "metadata": models.Metadata(
                labels=(given.labels or {}) | labels,
                annotations=(given.annotations or {}) | annotations or None,
            ),
            "outputs": script.outputs if self.first else None,
            # While regang is down the members then wait, and do not start without their ranks.
            "scheduler_name": script.scheduler_name or names.SCHEDULER,
            # Or a workflow-wide strategy would retry one member without the others.
            "retry_strategy": models.RetryStrategy(limit=models.IntOrString(0)),
        }
        return script.model_copy(update=changes)


def _tag(reference: str) -> str:
    return "{{" + reference + "}}"


def _passed(artifact: models.Artifact, holder: str) -> models.Artifact:
    source = _tag(f"{holder}.artifacts.{artifact.name}")
    return models.Artifact.model_validate(
        {"name": artifact.name, "from": source, "optional": artifact.optional}
    )


def _from_rank_0(outputs: models.Outputs, *, with_result: bool) -> models.Outputs | None:
    holder = f"tasks.{_FIRST}.outputs"
    sources = {each.name: f"parameters.{each.name}" for each in outputs.parameters or ()}
    if with_result:
        sources[_RESULT] = "result"
    parameters = [
        models.Parameter(name=name, value_from=models.ValueFrom(parameter=_tag(f"{holder}.{path}")))
        for name, path in sources.items()
    ]
    artifacts = [_passed(each, holder) for each in outputs.artifacts or ()]
    if not (parameters or artifacts):
        return None
    return models.Outputs(parameters=parameters or None, artifacts=artifacts or None)
