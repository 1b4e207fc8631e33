"""Parses the names of Argo's nodes. Every pattern for such a name is here.

A name is a path. `wf(1).train[0].fit(3:item)(0)` is attempt 0 at item 3 of the loop `fit`, in the
first step group of the task `train`, in attempt 1 at the workflow `wf`.
"""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from regang.api import names
from regang.kube.meta import Object

# The webhooks' match conditions use these two, so they must be valid in RE2 as well.
ANY_ATTEMPT = r"\([0-9]+\)"
LATER_ATTEMPT = r"\([1-9][0-9]*\)"

_NUMBER = "[0-9]{1,9}"
_TASK = r"[^.()\[\]]+"
_STEP_GROUP = r"\[[0-9]+\]"
# Argo strips parentheses from a loop item's value, which may still hold dots and brackets.
_ITEM = r"\([0-9]+:[^()]*\)"
_ATTEMPT = re.compile(rf"\(({_NUMBER})\)")
_OWN_ATTEMPT = re.compile(rf"{_ATTEMPT.pattern}$")
_ROOT = re.compile(rf"(?:{_ATTEMPT.pattern})?")
_CHILD = re.compile(rf"(?:{_STEP_GROUP})?\.({_TASK})(?:{_ITEM})?(?:{_ATTEMPT.pattern})?")
_LAST_CHILD = re.compile(rf"{_CHILD.pattern}$")
_LOOP_INDEX = re.compile(rf"\(({_NUMBER}):[^()]*\)(?:{ANY_ATTEMPT})?$")
_ITEM_VALUE = re.compile(r"(\([0-9]+:)[^()]*")
_HOOK = re.compile(rf"\.(?:onExit|hooks\.{_TASK})$")
_SEPARATOR = re.compile(r"[.(\[]")


@dataclass(frozen=True)
class Level:
    """One template on the path from the entrypoint to a pod."""

    task: str
    attempt: int | None
    """None if no retry strategy applies here."""
    node_name: str


@dataclass(frozen=True)
class StepId:
    """The `id` in a plugin step's body, `{{node.name}}/{{retries}}`, as Argo has filled it in."""

    step: str
    attempt: int | None
    """None if the step has no retry strategy, in which case Argo leaves `{{retries}}` as it is."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Returns None if the text is no such id."""
        step, _, retries = text.rpartition("/")
        if not step or step == "{{node.name}}":
            return None
        if re.fullmatch(_NUMBER, retries):
            return cls(step, int(retries))
        return cls(step, None) if retries == "{{retries}}" else None

    @classmethod
    def of(cls, gang: Object) -> Self | None:
        """Returns the id of the step that asked for a Gang, if one did."""
        return cls.parse(gang.metadata.annotations.get(names.STEP_ID, ""))

    @property
    def in_loop(self) -> bool:
        return loop_index(self.step) is not None

    @property
    def node_name(self) -> str:
        return self.step if self.attempt is None else with_attempt(self.step, self.attempt)


def is_step(pod: Object) -> bool:
    """Returns whether Argo made this pod for one of a workflow's nodes."""
    return (
        names.ARGO_NODE_NAME in pod.metadata.annotations
        and names.ARGO_WORKFLOW in pod.metadata.labels
        and pod.metadata.labels.get(names.ARGO_COMPONENT) != "agent"
    )


def levels(workflow: str, node_name: str) -> list[Level]:
    """Splits a name into its path, entrypoint first. A name from another workflow gives none."""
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
    """Returns whether the path leads through an exit handler."""
    return any(level.task == "onExit" for level in path)


def enclosing(node_name: str) -> str:
    """Returns the name of the DAG's or Steps' attempt around a node, or "" for the entrypoint."""
    last = _LAST_CHILD.search(node_name)
    return node_name[: last.start()] if last else ""


def prefixes(node_name: str) -> list[str]:
    """Returns every name that a node around this one could have."""
    return [node_name[: separator.start()] for separator in _SEPARATOR.finditer(node_name)]


def without_hook(node_name: str) -> str:
    """Returns the name of the step that a hook belongs to. Any other name comes back unchanged."""
    return _HOOK.sub("", node_name)


def loop_index(node_name: str) -> int | None:
    """Returns the node's position in its loop, or None if it is no item of a loop."""
    item = _LOOP_INDEX.search(node_name)
    return int(item[1]) if item else None


def loop_items(node_name: str) -> str:
    """Returns the item of each loop at or around a node, as in `(2:lr=1)`."""
    return "".join(re.findall(_ITEM, node_name))


def is_retry(node_name: str) -> bool:
    """Returns whether the node, or one that encloses it, is past its first attempt."""
    return bool(re.search(LATER_ATTEMPT, node_name))


def attempts(node_name: str) -> tuple[int, ...]:
    """Returns the attempt at each template on the path that has a strategy, outermost first."""
    return tuple(map(int, _ATTEMPT.findall(node_name)))


def without_attempts(node_name: str) -> str:
    """Returns what all attempts at a step share, whether the step or its DAG is retried."""
    return _ATTEMPT.sub("", node_name)


def short(workflow: str, node_name: str) -> str:
    """Returns a step's name for people: its tasks and loop items, as in `sweep(2:lr=1).fit`."""
    path = levels(workflow, node_name)
    children = (b.node_name[len(a.node_name) :] for a, b in itertools.pairwise(path))
    return ".".join(without_attempts(child).partition(".")[2] for child in children)


def position(node_name: str) -> str:
    """Returns a step's place in the workflow, even if its loop's values differ between attempts."""
    return _ITEM_VALUE.sub(r"\1", without_attempts(node_name))


def split_attempt(node_name: str) -> tuple[str, int | None]:
    """Splits off the node's own attempt, which is None if it has no retry strategy."""
    attempt = _OWN_ATTEMPT.search(node_name)
    return (node_name[: attempt.start()], int(attempt[1])) if attempt else (node_name, None)


def with_attempt(retry_node: str, attempt: int) -> str:
    """Returns the name of one attempt under a Retry node."""
    return f"{retry_node}({attempt})"


def _number(digits: str | None) -> int | None:
    return None if digits is None else int(digits)
