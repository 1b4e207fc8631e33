"""A gang of ordinary Argo steps, from a Python function."""

import contextvars
import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from hera.workflows import Script, Workflow, models
from hera.workflows._context import _context
from hera.workflows._meta_mixins import CallableTemplateMixin
from hera.workflows._mixins import TemplateMixin

from regang.api import names
from regang.api.durations import argo_seconds
from regang.hera.memory import with_shm
from regang.hera.plugin import Topology

# These describe the step as a whole, so they move from the members to the DAG around them.
_OF_THE_WHOLE = ("retry_strategy", "memoize", "synchronization", "metrics", "parallelism")
_FIRST = "rank-0"
_OTHERS = "rank"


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
    if isinstance(replicas, int) and replicas < 1:
        raise ValueError("replicas must be 1 or more")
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
            return _Whole(
                name=member.name, script=member, size=str(replicas), annotations=annotations
            )

        # In an empty context, since Hera adds each new template to the workflow that is open.
        whole = contextvars.Context().run(define)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return whole.add(*args, **kwargs) if _context.active else source(*args, **kwargs)

        call.wrapped_function = function  # type: ignore[attr-defined]
        return call

    return decorate


@dataclass(kw_only=True)
class _Whole(TemplateMixin, CallableTemplateMixin):
    """The DAG, and not Steps, which would turn a member's Error into Failed."""

    script: Script
    size: str

    @property
    def source(self) -> object:
        """From this, Hera works out the arguments of a loop."""
        return self.script.source

    def add(self, *args: Any, **kwargs: Any) -> Any:
        workflow, *around = _context.pieces or []
        if not isinstance(workflow, Workflow):
            raise SyntaxError(f"{self.name} is not under a Workflow")
        templates: list[Any] = [self, _Member(self, first=True), _Member(self, first=False)]
        for template in templates:
            if all(getattr(each, "name", None) != template.name for each in workflow.templates):
                workflow.templates.append(template)
        return self(*args, **kwargs) if around else None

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
            outputs=script.outputs and _from_rank_0(outputs),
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


def _from_rank_0(outputs: models.Outputs) -> models.Outputs:
    holder = f"tasks.{_FIRST}.outputs"
    parameters = [
        models.Parameter(
            name=each.name,
            value_from=models.ValueFrom(parameter=_tag(f"{holder}.parameters.{each.name}")),
        )
        for each in outputs.parameters or ()
    ]
    artifacts = [_passed(each, holder) for each in outputs.artifacts or ()]
    return models.Outputs(parameters=parameters or None, artifacts=artifacts or None)
