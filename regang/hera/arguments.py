"""Checks the arguments that `@gang` and `Gang` share. Each ValueError says how to fix the call."""

import contextlib
import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hera.workflows import Container, Script, UserContainer, models
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake

from regang.api.durations import has_unit
from regang.api.template import describe
from regang.groups import kueue, plugin_step
from regang.kube.quantity import amount

_NO_TAG = "Argo reads it before it fills in tags, so set it in pod_spec_patch"
# It must be both an object's name and a label's value.
_QUEUE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


def is_tag(value: object) -> bool:
    """Returns whether Argo fills the value in, so that it cannot be checked yet."""
    return isinstance(value, str) and "{{" in value and "}}" in value


def number(name: str, value: object, kind: Any, wanted: str) -> str:
    """Returns the value as text, if it is a tag or a valid `kind`, which `wanted` puts in words."""
    try:
        return str(value if is_tag(value) else TypeAdapter(kind).validate_python(value))
    except ValidationError:
        raise ValueError(f"{name} must be {wanted}, or a tag, not {value!r}") from None


def queue_label(queue: object, labels: Mapping[str, str] | None) -> dict[str, str]:
    """Returns the label that puts the members into this LocalQueue of Kueue's."""
    if queue is None:
        return {}
    if not (isinstance(queue, str) and (is_tag(queue) or _QUEUE_NAME.fullmatch(queue))):
        raise ValueError(f"queue must be the name of a LocalQueue, or a tag, not {queue!r}")
    if (labels or {}).get(kueue.QUEUE, queue) != queue:
        raise ValueError(f"queue: the label {kueue.QUEUE} names another queue; remove one of them")
    return {kueue.QUEUE: queue}


@contextlib.contextmanager
def in_python_words(subject: str) -> Iterator[None]:
    """Says whose argument is wrong, and spells Argo's field names as Python's arguments."""
    try:
        yield
    except ValueError as error:
        text = describe(error) if isinstance(error, ValidationError) else str(error)
        fields = r"(?:^|(?<=; ))[a-zA-Z]+(?=[:.\[])|(?:schedule|stall)Timeout"
        raise ValueError(f"{subject}: {re.sub(fields, lambda m: to_snake(m[0]), text)}") from None


def check_template(template: Container | Script, *, in_body: bool) -> None:
    """Checks what Hera passes on unread or drops.

    Args:
        template: The members' template.
        in_body: Whether its containers go into a plugin's body, where quantities may be tags.
    """
    # Building appends to the template's own lists.
    template = copy.deepcopy(template)
    if template.plugin is not None:
        raise ValueError("plugin: a gang cannot also be another plugin's step; remove it")
    if template.restart_policy not in (None, "Never"):
        raise ValueError(f"restart_policy: {plugin_step.MENDS['restartPolicy']}")
    if (timeout := template.timeout) is not None and not (is_tag(timeout) or has_unit(timeout)):
        raise ValueError(f'timeout: write a duration such as "90s" or "1h30m", not {timeout!r}')
    _check_containers("sidecars", template.sidecars)
    _check_containers("init_containers", template.init_containers)
    check_quantities("resources", template._build_resources(), tags=in_body)
    check_quantities("env", template._build_env(), tags=in_body)
    check_quantities("sidecars", template._build_sidecars(), tags=in_body)
    check_quantities("init_containers", template._build_init_containers(), tags=in_body)
    check_quantities("volumes", template._build_volumes(), tags=False)
    check_quantities("volumes", template._build_persistent_volume_claims(), tags=False)
    paths = [mount.mount_path for mount in template._build_volume_mounts() or ()]
    if paths.count("/dev/shm") > 1:
        raise ValueError("shm: another volume is mounted at /dev/shm too; remove one of them")


def check_quantities(name: str, built: object, *, tags: bool) -> None:
    """Refuses a wrong quantity, such as 64GB, with which Argo could not read the Workflow."""
    match built:
        case models.Quantity(root=text) if not is_tag(text):
            amount(name, text)
        case models.Quantity(root=text) if not tags:
            raise ValueError(f"{name}: {text!r} is not a quantity; {_NO_TAG}")
        case BaseModel():
            check_quantities(name, vars(built), tags=tags)
        case dict():
            check_quantities(name, list(built.values()), tags=tags)
        case list():
            for each in built:
                check_quantities(name, each, tags=tags)


def _check_containers(name: str, given: object) -> None:
    if given is None:
        return
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, UserContainer):
            if each.restart_policy or each.resize_policy:
                raise ValueError(
                    f"{name}: Hera's UserContainer drops restart_policy and resize_policy; "
                    "use hera.workflows.models.UserContainer"
                )
        elif each is given or not isinstance(each, models.UserContainer):
            raise ValueError(f"{name}: give a list of UserContainer")
