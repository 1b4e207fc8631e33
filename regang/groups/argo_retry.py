"""Corrects the nodes that `argo retry` and `argo resubmit --memoized` leave, for gangs of steps.

Argo removes the failed pods and reopens the nodes above them. That goes wrong for a gang:

- The members that succeeded stay, so the others run without them.
- What follows a DAG with a retry strategy hangs from the DAG's attempt, and not from its pods. It
  stays Omitted, so Argo never looks at the DAG again.
- Earlier attempts are reopened too, even where a later one succeeded. Nothing ends them, and Argo
  adds attempts to a Retry node for as long as one of its children is open.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from typing import Any

from regang.api import names
from regang.argo import node_names
from regang.argo.workflow import UNFINISHED, Workflow

Node = dict[str, Any]
Nodes = dict[str, Node]
"""A Workflow's `status.nodes`, by id."""

_GROUPS = ("DAG", "Steps", "StepGroup", "TaskGroup", "Retry")


def after_retry(workflow: Workflow, ended: Nodes, retried: Nodes) -> Nodes:
    """Returns the nodes to store in place of `retried`, which Argo has made from `ended`."""
    tree = _Tree(workflow, ended)
    return _corrected(tree, retried) if tree.gangs else retried


def after_resubmit(workflow: Workflow, copied: Nodes, succeeded: Set[str]) -> Nodes:
    """Returns the nodes to store in place of `copied`, in which all but the done pods are Pending.

    `succeeded` holds the names of the nodes whose originals had succeeded.
    """
    tree = _Tree(workflow, copied)
    if not tree.gangs:
        return copied
    finished = (key for key in tree.around_gangs if copied[key]["name"] in succeeded)
    earlier = (key for tried in tree.attempts.values() for key in tried[:-1])
    tree.nodes = dict(copied)
    for key in tree.within([*finished, *earlier]):
        if (node := copied[key]).get("phase") in UNFINISHED:
            phase = "Succeeded" if node["name"] in succeeded else "Failed"
            tree.nodes[key] = node | {"phase": phase}
    undone = {
        key for gang in tree.gangs for key in gang if tree.nodes[key].get("phase") in UNFINISHED
    }
    return _corrected(tree, {key: node for key, node in tree.nodes.items() if key not in undone})


class _Tree:
    """Says which nodes enclose which. `children` cannot, since it also lists what comes next."""

    def __init__(self, workflow: Workflow, nodes: Nodes) -> None:
        self.nodes = nodes
        self._ids = {node["name"]: key for key, node in nodes.items()}
        self.root = self._ids.get(workflow.metadata.name)
        self.around = {key: self._enclosing(node["name"]) for key, node in nodes.items()}
        gangs = defaultdict(set)
        for key, node in nodes.items():
            if label := _gang_label(workflow, node):
                gangs[node_names.enclosing(node["name"]), label].add(key)
        self.gangs = list(gangs.values())
        self.around_gangs = self.above(key for gang in self.gangs for key in gang)
        retries = (key for key in self.around_gangs if nodes[key].get("type") == "Retry")
        self.attempts = {key: self._attempts(key) for key in retries}

    def above(self, keys: Iterable[str]) -> set[str]:
        """Returns the nodes that enclose any of these."""
        return {outer for key in keys for outer in self.around[key]}

    def within(self, keys: Iterable[str]) -> set[str]:
        """Returns these nodes, and all that they enclose."""
        outer = set(keys)
        return outer | {key for key, around in self.around.items() if not outer.isdisjoint(around)}

    def children(self, key: str) -> list[str]:
        return [each for each in self.nodes[key].get("children") or () if each in self.nodes]

    def is_hook(self, key: str) -> bool:
        node = self.nodes[key]
        hooked = bool(node.get("nodeFlag", {}).get("hooked"))
        return hooked and node_names.without_hook(node["name"]) != node["name"]

    def _enclosing(self, name: str) -> set[str]:
        """Returns the nodes around this one. A hook runs beside its step, and not within it."""
        prefixes = node_names.prefixes(name)
        hooks = (each for each in (*prefixes, name) if each in self._ids)
        hooked = {node_names.without_hook(each) for each in hooks if self.is_hook(self._ids[each])}
        return {self._ids[each] for each in prefixes if each in self._ids and each not in hooked}

    def _attempts(self, retry: str) -> list[str]:
        found: list[str] = []
        while key := self._ids.get(node_names.with_attempt(self.nodes[retry]["name"], len(found))):
            found.append(key)
        return found


def _corrected(tree: _Tree, retried: Nodes) -> Nodes:
    retries = {key: tried for key, tried in tree.attempts.items() if key in retried}
    # Earlier attempts are history, and their failures are no reason to run anything again.
    past = tree.within(each for tried in retries.values() for each in tried[:-1])
    removed = tree.nodes.keys() - retried.keys() - past
    while more := _consequences(tree, removed, past) - removed:
        removed |= more

    reopened = tree.above(removed) & tree.around_gangs
    finished = tree.within(tree.around_gangs - reopened - {tree.root})
    kept, nodes = tree.nodes.keys() - removed, {}
    for key in kept:
        node = dict(tree.nodes[key] if key in past or key in finished else retried[key])
        if key in reopened and node.get("phase") not in UNFINISHED:
            node |= {"phase": "Running", "message": "", "finishedAt": None}
        for field in tree.nodes[key].keys() & {"children", "outboundNodes"}:
            node[field] = [each for each in tree.nodes[key][field] if each in kept]
        nodes[key] = node
    return nodes


def _consequences(tree: _Tree, removed: set[str], past: set[str]) -> set[str]:
    """Returns the nodes that must go because these do."""
    reopened = tree.above(removed) & tree.around_gangs
    peers = {key for gang in tree.gangs if not removed.isdisjoint(gang) for key in gang}

    # What holds no finished work starts afresh, with new inputs and all of its retries.
    done = (key for key, node in tree.nodes.items() if _is_done(node))
    empty = reopened - tree.above(key for key in done if key not in removed and key not in past)
    spent = {each for key in empty for each in tree.attempts.get(key, ())}

    # The root stays, so that the workflow's own hooks do not fire again.
    left = reopened - {tree.root}
    following = {
        child
        for key in tree.nodes
        for child in tree.children(key)
        if key in removed or (left & {key, *tree.around[key]}) - tree.around[child]
    }
    return peers | following | tree.within(removed | spent | (empty & left))


def _is_done(node: Node) -> bool:
    succeeded = node.get("phase") == "Succeeded" and node.get("type") not in _GROUPS
    return succeeded or _is_copied_pod(node)


def _is_copied_pod(node: Node) -> bool:
    """A memoized resubmit turns each pod that had succeeded into a Skipped node."""
    return node.get("type") == "Skipped" and node.get("message", "").startswith("original pod:")


def _gang_label(workflow: Workflow, node: Node) -> str:
    if node.get("type") != "Pod" and not _is_copied_pod(node):
        return ""
    return workflow.pod_label(node["name"], names.GANG)
