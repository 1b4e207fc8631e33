"""The workflows that Argo runs worse under a workflow-wide retry strategy than under none.

- It knows an exit handler by a name that ends in `.onExit`, and under a strategy that name ends in
  `(0)`. It then fails the handler's Pending pods once the workflow's deadline has passed, and its
  HTTP, plugin and suspend steps on `argo stop`.
- It makes a DAG task's dependents the children of that task's hook, and does not look for them
  under a hook's Retry node. The DAG then runs for ever.
- It holds `timeout` against the Retry node, which is never Pending, so a pod can wait for ever.
- For `memoize` or a lock it makes the node early, and not as a Retry node. A workflow that fails
  there, or is given `argo retry`, can then run for ever.
- It ends a Steps template at once when it cannot build a step. If another step still runs, it then
  begins a new attempt of that template, whatever the strategy says. Finished steps run again.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import Enum, auto

from regang_controller.argo.definitions import (
    Call,
    Reference,
    Spec,
    Template,
    Workflow,
    exit_handler,
)

Fetch = Callable[[Reference], Awaitable[Workflow | None]]


class Safe(Enum):
    """Where a strategy does no harm."""

    EVERYWHERE = auto()
    ON_PODS = auto()
    NOWHERE = auto()


async def assess(specs: Sequence[Spec], fetch: Fetch) -> Safe:
    """`specs` are those that Argo merges, the strongest first."""
    has_deadline = any(spec.active_deadline_seconds is not None for spec in specs)

    def suffers(template: Template) -> bool:
        timed = template.timeout or template.pending_timeout
        if (timed or template.memoize or template.synchronization) and not template.retry_strategy:
            return True
        if template.dag:
            return any(task.on_exit or task.hooks for task in template.tasks)
        return has_deadline and any(map(exit_handler, template.tasks))

    library = _Library(specs, fetch)
    starts = [Call(next((spec.entrypoint for spec in specs if spec.entrypoint), ""))]
    starts += (hook for spec in specs for hook in spec.hooks.values())
    starts += (Call(inline=spec.template_defaults) for spec in specs if spec.template_defaults)
    if handler := next(filter(None, map(exit_handler, specs)), None):
        if has_deadline or await library.reaches([handler], _runs_without_a_pod):
            return Safe.NOWHERE
        starts.append(handler)
    if await library.reaches(starts, suffers):
        return Safe.NOWHERE
    side_by_side = await library.reaches(starts, _has_steps_side_by_side)
    if side_by_side and await library.reaches(starts, _may_fail_to_build):
        return Safe.ON_PODS
    return Safe.EVERYWHERE


def _has_steps_side_by_side(template: Template) -> bool:
    several = any(len(group) > 1 for group in template.steps)
    return several or any(step.loops or step.hooks for group in template.steps for step in group)


def _may_fail_to_build(template: Template) -> bool:
    """Whether it needs something that Argo's validation cannot check beforehand."""
    given = filter(None, (template.inputs, *(task.arguments for task in template.tasks)))
    return (
        template.synchronization is not None
        or any(each.artifacts or any(p.value_from for p in each.parameters) for each in given)
        or any(task.hooks or (task.when and task.loops) for task in template.tasks)
    )


def _runs_without_a_pod(template: Template) -> bool:
    return bool(template.http or template.plugin or template.suspend)


class _Library:
    def __init__(self, specs: Sequence[Spec], fetch: Fetch) -> None:
        self._fetch = fetch
        self._scopes = {"": {t.name: t for spec in reversed(specs) for t in spec.templates}}

    async def reaches(self, starts: Iterable[Call], test: Callable[[Template], bool]) -> bool:
        """Also true where a template on the way cannot be found."""
        seen = set()
        pending = [("", call) for call in starts]
        while pending:
            scope, templates = await self._called(*pending.pop())
            if not templates:
                return True
            for template in (each for each in templates if id(each) not in seen):
                if test(template):
                    return True
                seen.add(id(template))
                for task in template.tasks:
                    calls = (task, exit_handler(task), *task.hooks.values())
                    pending += ((scope, call) for call in calls if call)
        return False

    async def _called(self, scope: str, call: Call) -> tuple[str, list[Template]]:
        if call.inline:
            return scope, [call.inline]
        name = call.template
        if reference := call.template_ref:
            scope, name = reference.scope, reference.template
            if scope not in self._scopes:
                found = await self._fetch(reference)
                self._scopes[scope] = {t.name: t for t in found.spec.templates} if found else {}
        templates = self._scopes[scope]
        if "{{" in name:
            return scope, list(templates.values())
        return scope, [templates[name]] if name in templates else []
