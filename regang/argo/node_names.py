"""What an Argo node's name says: `wf(1).train[0].fit(3:item)(0)` is a path with attempt numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from regang.api import names
from regang.kube.meta import Object

# Argo strips parentheses from a loop item's value, which may still hold dots and brackets.
_ITEM = r"\(\d+:[^()]*\)"
_ATTEMPT = r"\((\d{1,9})\)"
_ROOT = re.compile(rf"(?:{_ATTEMPT})?")
_CHILD = re.compile(rf"(?:\[\d+\])?\.([^.()\[\]]+)(?:{_ITEM})?(?:{_ATTEMPT})?")
_LAST = re.compile(rf"(?:\[\d+\])?\.[^.()\[\]]+(?:{_ITEM})?(?:{_ATTEMPT})?$")


@dataclass(frozen=True)
class Level:
    """One template on the path from the entrypoint to a pod."""

    task: str
    attempt: int | None
    """None if no retry strategy applies here."""
    node_name: str


def is_step(pod: Object) -> bool:
    """Whether Argo made this pod for one of a workflow's nodes."""
    return (
        names.ARGO_NODE_NAME in pod.metadata.annotations
        and names.ARGO_WORKFLOW in pod.metadata.labels
        and pod.metadata.labels.get(names.ARGO_COMPONENT) != "agent"
    )


def levels(workflow: str, node_name: str) -> list[Level]:
    """The path, entrypoint first. Empty if the name is not one of that workflow's."""
    root = _ROOT.match(node_name, len(workflow))
    if not root or not node_name.startswith(workflow):
        return []
    path = [Level("", _number(root[1]), node_name[: root.end()])]
    while (position := len(path[-1].node_name)) < len(node_name):
        child = _CHILD.match(node_name, position)
        if not child:
            return []
        path.append(Level(child[1], _number(child[2]), node_name[: child.end()]))
    return path


def in_exit_handler(path: Iterable[Level]) -> bool:
    return any(level.task == "onExit" for level in path)


def enclosing(node_name: str) -> str:
    """The name of the DAG's or Steps' attempt that holds this node. Empty for the entrypoint."""
    last = _LAST.search(node_name)
    return node_name[: last.start()] if last else ""


def is_retry(node_name: str) -> bool:
    """Whether the node, or one that encloses it, is past its first attempt."""
    return bool(re.search(r"\([1-9]\d*\)", node_name))


def _number(digits: str | None) -> int | None:
    return None if digits is None else int(digits)
