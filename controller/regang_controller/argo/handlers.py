"""Whether a workflow-wide retry strategy would cost a workflow its exit handler.

Argo knows an exit handler by a name that ends in `.onExit`, and under a strategy that name ends in
`(0)`. It then fails the handler's Pending pods once the workflow's deadline has passed, and its
HTTP, plugin and suspend steps on `argo stop`.
"""

from collections.abc import Awaitable, Callable, Sequence

from regang_controller.argo.definitions import (
    Call,
    Reference,
    Spec,
    Template,
    Workflow,
    exit_handler,
)

Fetch = Callable[[Reference], Awaitable[Workflow | None]]


async def are_endangered(specs: Sequence[Spec], fetch: Fetch) -> bool:
    """`specs` are those that Argo merges, the strongest first."""
    handler = next(filter(None, map(exit_handler, specs)), None)
    own = [template for spec in specs for template in spec.templates]
    if all(spec.active_deadline_seconds is None for spec in specs):
        return handler is not None and await _reaches(handler, own, fetch, _runs_without_a_pod)
    entrypoint = Call(next((spec.entrypoint for spec in specs if spec.entrypoint), ""))
    return handler is not None or await _reaches(entrypoint, own, fetch, _has_a_handler)


def _runs_without_a_pod(template: Template) -> bool:
    return bool(template.http or template.plugin or template.suspend)


def _has_a_handler(template: Template) -> bool:
    return any(map(exit_handler, template.tasks))


async def _reaches(
    start: Call, own: Sequence[Template], fetch: Fetch, test: Callable[[Template], bool]
) -> bool:
    """Also true of a template that cannot be found, such as one that a tag names."""
    scopes = {"": own}
    seen = set()
    pending = [("", start)]
    while pending:
        scope, call = pending.pop()
        if reference := call.template_ref:
            scope, call = reference.scope, Call(reference.template)
            if scope not in scopes:
                library = await fetch(reference)
                scopes[scope] = library.spec.templates if library else ()
        template = call.inline or next((t for t in scopes[scope] if t.name == call.template), None)
        if template is None or test(template):
            return True
        if id(template) not in seen:
            seen.add(id(template))
            pending += ((scope, task) for task in template.tasks)
    return False
