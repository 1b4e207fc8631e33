"""Turns a Python function into a gang of ordinary Argo steps."""

import contextvars
import copy
import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from hera.workflows import Script, Step, Task, Workflow, models
from hera.workflows._context import _context
from hera.workflows._meta_mixins import CallableTemplateMixin
from hera.workflows._mixins import TemplateMixin

from regang.api import names
from regang.api.gang import MAX_RETRIES, MAX_SIZE, Count, Retries, Seconds
from regang.api.policy import Pattern
from regang.groups import plugin_step, pod_metadata
from regang.hera.arguments import check_template, in_python_words, is_tag, number, queue_label
from regang.hera.claims import Claims, entries, in_patch, used_by
from regang.hera.memory import with_shm
from regang.hera.plugin import Topology

# These describe the step as a whole, so they move from the members to the DAG around them.
_OF_THE_WHOLE = ("retry_strategy", "memoize", "synchronization", "metrics", "parallelism")
_FIRST = "rank-0"
_OTHERS = "rank"
_TIME = "seconds above 0, or a duration such as 10m"
_RESULT = "script-result"


def gang(
    *,
    replicas: int | str,
    launcher: Literal["torchrun"] | None = None,
    shm: str | None = None,
    claims: Claims | None = None,
    topology: Topology | None = None,
    schedule_timeout: int | str | None = None,
    stall_timeout: int | str | None = None,
    stall_initial_delay: int | str | None = None,
    progress_pattern: str | None = None,
    queue: str | None = None,
    unclear_retries: int | str | None = None,
    **script: Any,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like Hera's `@script`, but the function runs in `replicas` pods that start together.

    Args:
        replicas: A number, or a tag for a workflow parameter or one of the function's own.
        launcher: `"torchrun"` starts the function once for each GPU of each pod.
        shm: The size of /dev/shm, such as `"64Gi"`.
        claims: The name of a ResourceClaimTemplate from which each member gets its DRA devices,
            an entry of a pod's `resourceClaims`, or a list of those.
        topology: `{"required": label}` or `{"preferred": label}`, with a node label.
        schedule_timeout: Seconds, or a duration such as `"10m"`, to wait for nodes.
        stall_timeout: How long all members may go without output before the gang is stopped.
        stall_initial_delay: How long after its start the gang is spared by `stall_timeout`.
        progress_pattern: An RE2 pattern for the lines that count as output.
        queue: The LocalQueue in which Kueue admits the gang.
        unclear_retries: How often to retry a failure whose cause is unclear. The default is 1.
        **script: The arguments of `@script`. Outputs come from rank 0, and `retry_strategy`
            restarts the gang whole.
    """
    with in_python_words("@gang"):
        size = number("replicas", replicas, Count, f"a whole number from 1 to {MAX_SIZE}")
        _check_script_arguments(script, size)
        if launcher not in (None, "torchrun"):
            raise ValueError(f'launcher must be "torchrun" or None, not {launcher!r}')
        if launcher and script.setdefault("command", [launcher]) != [launcher]:
            raise ValueError(
                "give either launcher or command; set torchrun's options as PET_* in env"
            )
        script["volumes"] = with_shm(script.get("volumes"), shm)
        claimed = entries(claims, script.get("pod_spec_patch"))
        script["pod_spec_patch"] = in_patch(script.get("pod_spec_patch"), claimed)
        if (deadline := script.get("active_deadline_seconds")) is not None:
            seconds = number("active_deadline_seconds", deadline, Seconds, _TIME)
            script["active_deadline_seconds"] = seconds if is_tag(seconds) else int(seconds)
        annotations = {} if topology is None else plugin_step.topology_annotation(topology)
        if schedule_timeout is not None:
            seconds = number("schedule_timeout", str(schedule_timeout), Seconds, _TIME)
            annotations[names.SCHEDULE_TIMEOUT] = seconds
        annotations |= _stall_annotations(stall_timeout, stall_initial_delay, progress_pattern)
        if queued := queue_label(queue, script.get("labels")):
            script["labels"] = (script.get("labels") or {}) | queued
        if unclear_retries is not None:
            wanted = f"a whole number from 0 to {MAX_RETRIES}"
            budget = number("unclear_retries", unclear_retries, Retries, wanted)
            annotations[names.UNCLEAR_RETRIES] = budget
        _check_metadata(script, annotations)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        source = function.__func__ if isinstance(function, staticmethod) else function
        arguments: dict[str, Any] = {"name": source.__name__.replace("_", "-"), **script}

        def define() -> _Whole:
            member = Script(source=source, **arguments)
            if claimed:
                member.resources = used_by(member._build_resources(), claimed)
            with in_python_words(f"@gang {member.name}"):
                check_template(member, in_body=False)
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


def _check_script_arguments(script: dict[str, Any], size: str) -> None:
    """Refuses those that Hera would take, but that cannot work in a gang of steps."""
    known = {each.name for each in fields(Script)} - {"source"}
    for name in sorted(script.keys() - known):
        if name in ("roles", "min_member", "succeed_when"):
            raise ValueError(f"{name}: only a plugin step has it; use regang.hera.Gang")
        meant = pod_metadata.nearest(name, {*known, *inspect.getfullargspec(gang).kwonlyargs})
        raise TypeError(f"@gang has no argument {name}; did you mean {meant}?")
    if script.get("daemon"):
        # Argo would kill the members once they were ready, since their DAG is then complete.
        raise ValueError(f"daemon: {plugin_step.MENDS['daemon']}")
    if script.get("fail_fast") not in (None, True):
        raise ValueError(f"fail_fast: {plugin_step.MENDS['failFast']}")
    if script.get("container_name") not in (None, "main"):
        raise ValueError("container_name: Argo always names the container main; remove it")
    if script.get("scheduler_name") == "default-scheduler":
        raise ValueError("scheduler_name: the default scheduler cannot place a gang; remove it")
    limit = script.get("parallelism")
    if isinstance(limit, int) and not is_tag(size) and limit < int(size):
        raise ValueError(f"parallelism: all {size} members run at once; raise it, or remove it")


def _stall_annotations(timeout: object, initial_delay: object, pattern: object) -> dict[str, str]:
    """Checks the arguments about stalls, and returns them as the members' annotations."""
    annotations = {}
    if timeout is not None:
        annotations[names.STALL_TIMEOUT] = number("stall_timeout", str(timeout), Seconds, _TIME)
    elif initial_delay is not None or pattern is not None:
        name = "stall_initial_delay" if pattern is None else "progress_pattern"
        raise ValueError(f"{name}: has no effect without stall_timeout; set that too")
    if initial_delay is not None:
        seconds = number("stall_initial_delay", str(initial_delay), Seconds, _TIME)
        annotations[names.STALL_INITIAL_DELAY] = seconds
    if pattern is not None:
        wanted = "an RE2 pattern of up to 1,024 characters"
        annotations[names.PROGRESS_PATTERN] = number("progress_pattern", pattern, Pattern, wanted)
    return annotations


def _check_metadata(script: dict[str, Any], ours: dict[str, str]) -> None:
    """Checks the user's keys under `regang.io/`, beside the annotations that @gang adds."""
    labels, given = script.get("labels") or {}, script.get("annotations") or {}
    for key in (names.GANG, names.GANG_SIZE, names.RANK, *ours):
        if key in labels or key in given:
            argument = "labels" if key in labels else "annotations"
            raise ValueError(f"{argument}: @gang sets {key} itself; remove it")
    annotations = given | ours
    # A tag is checked on the pod, once Argo has filled it in.
    values = {key: "" if is_tag(value) else str(value) for key, value in annotations.items()}
    if is_tag(annotations.get(names.STALL_TIMEOUT)):
        # The other settings for stalls need a timeout beside them.
        values[names.STALL_TIMEOUT] = "1"
    if mistake := pod_metadata.mistake(labels.items(), values.items()):
        raise ValueError(mistake)
    scheduler = script.get("scheduler_name") or names.SCHEDULER
    for_scheduler = pod_metadata.KNOWN - {*pod_metadata.STALL_SETTINGS, names.UNCLEAR_RETRIES}
    if scheduler != names.SCHEDULER and not for_scheduler.isdisjoint(annotations):
        raise ValueError(
            "scheduler_name: only regang's scheduler applies topology and schedule_timeout; "
            "remove it, or them"
        )


def _one_voice(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets only rank 0 return a value, since a pod's processes share its output files."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        returned = function(*args, **kwargs)
        if os.environ.get("RANK", "0") != "0":
            raise SystemExit(0)
        return returned

    return run


class _WithResult:
    """Reads `result` from a parameter that holds rank 0's, since a DAG has no result of its own."""

    @property
    def result(self: Any) -> str:
        # Only on demand, or every training log would be copied into the Workflow.
        self.template.has_result = True
        return _tag(f"{self._subtype}.{self.name}.outputs.parameters.{_RESULT}")


class _Step(_WithResult, Step):
    """A step that runs a gang."""


class _Task(_WithResult, Task):
    """A DAG's task that runs a gang."""


@dataclass(kw_only=True)
class _Whole(TemplateMixin, CallableTemplateMixin):
    """The DAG around a gang's members. Steps would turn a member's Error into Failed."""

    script: Script
    size: str
    has_result: bool = False

    @property
    def source(self) -> object:
        """Returns the function, from which Hera works out the arguments of a loop."""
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

    def _within(self, workflow: Workflow) -> _Whole:
        """Returns the workflow's own copy of this template, adding it on first use."""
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

    def _same_as(self, other: _Whole) -> bool:
        return self.script is other.script or (
            _Member(self, first=True)._build_template()
            == _Member(other, first=True)._build_template()
        )

    def built_script(self) -> models.Template:
        """Builds a fresh copy of the script, since building appends to the Script's own lists."""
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
    """The template of rank 0, or of the other members."""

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
        annotations = (whole.annotations or {}) | ({names.RANK: "0"} if self.first else {})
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
            # Without this, a workflow-wide strategy would retry one member alone.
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
