"""Sets of pods, as affinity terms and spread constraints name them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from regang.kube.meta import Meta
from regang.kube.podspec import PodAffinityTerm
from regang.kube.selectors import LabelSelector

NamespaceLabels = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True, slots=True)
class Selection:
    """A set of pods, named by their labels and namespaces."""

    identity: bytes
    selector: LabelSelector | None = field(compare=False)
    """None selects no pod."""
    namespaces: frozenset[str] = field(compare=False)
    namespace_selector: LabelSelector | None = field(compare=False)

    @classmethod
    def of(
        cls,
        selector: LabelSelector | None,
        namespaces: tuple[str, ...],
        namespace_selector: LabelSelector | None = None,
    ) -> Selection:
        identity = msgspec.msgpack.encode((selector, namespaces, namespace_selector))
        return cls(identity, selector, frozenset(namespaces), namespace_selector)

    def matches(self, pod: Meta, namespaces: NamespaceLabels) -> bool:
        if self.selector is None or not self.selector.matches(pod.labels):
            return False
        return pod.namespace in self.namespaces or (
            self.namespace_selector is not None
            and self.namespace_selector.matches(namespaces.get(pod.namespace, {}))
        )

    def labels(self) -> list[tuple[str, str]]:
        """Labels that every selected pod has, by which an index can find them."""
        if self.selector is None:
            return []
        return list(self.selector.match_labels.items()) + [
            (each.key, each.values[0])
            for each in self.selector.match_expressions
            if each.operator == "In" and len(each.values) == 1
        ]


class Term(NamedTuple):
    """An affinity term: a set of pods, and the node label that says what is near them."""

    selection: Selection
    topology_key: str

    @classmethod
    def of(cls, term: PodAffinityTerm, own_namespace: str) -> Term:
        named = term.namespaces or term.namespace_selector is not None
        namespaces = term.namespaces if named else (own_namespace,)
        selection = Selection.of(term.label_selector, namespaces, term.namespace_selector)
        return cls(selection, term.topology_key)
