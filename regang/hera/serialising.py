"""Makes Hera write out a Gang's plugin body whole, and without warnings.

Hera's model of a plugin has no fields, so it drops a body. A plain dict in its place is written
out whole, but pydantic warns of the wrong type. Only a workflow with a Gang is changed.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from hera.workflows import ClusterWorkflowTemplate, Workflow, WorkflowTemplate, models
from pydantic import BaseModel

_SENDERS = ("create", "lint", "update", "async_create", "async_lint", "async_update")


def keep_quiet(workflow: Workflow) -> None:
    """Replaces this workflow's methods for building and sending with ones that keep the body."""
    methods: dict[str, Callable[..., Any]] = {"build": _build} | {
        name: _sender(getattr(type(workflow), name)) for name in _SENDERS if hasattr(workflow, name)
    }
    if isinstance(workflow, WorkflowTemplate):
        methods["_get_as_workflow"] = _get_as_workflow
    for name, method in methods.items():
        setattr(workflow, name, MethodType(method, workflow))


def _build(workflow: Workflow) -> Any:
    if isinstance(workflow, ClusterWorkflowTemplate):
        # Its own build validates the result again, which would drop the body.
        return _quiet(models.ClusterWorkflowTemplate(**dict(WorkflowTemplate.build(workflow))))
    return _quiet(type(workflow).build(workflow))


def _get_as_workflow(template: WorkflowTemplate, generate_name: str | None) -> Workflow:
    """Replaces Hera's method, which goes through `from_dict` and so drops the body."""
    workflow = WorkflowTemplate._get_as_workflow(template, generate_name)
    workflow.templates = list(template._build_templates() or ())
    keep_quiet(workflow)
    return workflow


def _quiet(value: Any) -> Any:
    if isinstance(value, BaseModel):
        kind: type = type(value)
        value = copy.copy(value)
        object.__setattr__(value, "__class__", _quiet_kind(kind))
    return value


@functools.cache
def _quiet_kind(kind: type[BaseModel]) -> type[BaseModel]:
    dumps = {
        name: functools.partialmethod(getattr(kind, name), warnings=False)
        for name in ("model_dump", "model_dump_json")
    }
    dumps["json"] = dumps["model_dump_json"]
    return type(kind.__name__, (kind,), dumps | {"__module__": __name__})


def _sender(send: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method such as `create`, so that its request is serialised without warnings."""

    def now(workflow: Workflow, *args: Any, **kwargs: Any) -> Any:
        with _quiet_service(workflow):
            return send(workflow, *args, **kwargs)

    async def later(workflow: Workflow, *args: Any, **kwargs: Any) -> Any:
        with _quiet_service(workflow):
            return await send(workflow, *args, **kwargs)

    return later if inspect.iscoroutinefunction(send) else now


@contextlib.contextmanager
def _quiet_service(workflow: Any) -> Iterator[None]:
    service = workflow.workflows_service
    workflow.workflows_service = _QuietService(service)
    try:
        yield
    finally:
        workflow.workflows_service = service


class _QuietService:
    """Wraps Hera's service, so that it serialises requests without warnings."""

    def __init__(self, service: object) -> None:
        self._service = service

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Returns the wrapped service's class, since Hera asserts its service's type."""
        return self._service.__class__

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._service, name)
        if not callable(found):
            return found
        return lambda *args, **kwargs: found(*map(_quiet, args), **kwargs)
