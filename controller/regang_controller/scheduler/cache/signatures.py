"""Reduces a pod to what decides its place. Pods that are alike share one signature."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from regang.kube.pods import Pod
from regang.kube.podspec import Affinity, NodeAffinity, PodAffinity, Spread, Toleration
from regang.kube.requests import Requests, is_sidecar, requests_of
from regang.kube.selectors import LabelSelector
from regang_controller.scheduler.cache.selection import Selection, Term

ANY_ADDRESS = "0.0.0.0"
_encode = msgspec.msgpack.Encoder().encode


class HostPort(NamedTuple):
    """A port that a pod opens on its node."""

    protocol: str
    port: int
    address: str


class Footprint(NamedTuple):
    """What a pod on a node means for those that come after it."""

    requests: Requests
    ports: tuple[HostPort, ...]
    anti_affinity: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class NodeRules:
    """What a pod asks of a node itself, whatever runs there."""

    identity: bytes
    selector: dict[str, str] = field(compare=False)
    affinity: NodeAffinity = field(compare=False)
    tolerations: tuple[Toleration, ...] = field(compare=False)


class SpreadRule(NamedTuple):
    """A topology spread constraint that must hold, with the pods that it counts."""

    selection: Selection
    constraint: Spread


@dataclass(frozen=True, slots=True, eq=False)
class PodSignature:
    """Everything in a pod's spec that the built-in checks read."""

    footprint: Footprint
    rules: NodeRules
    pod_affinity: tuple[Term, ...]
    spreads: tuple[SpreadRule, ...]
    preferred_affinity: tuple[tuple[int, Term], ...]
    """Preferences: what each selected pod in a node's domain adds to that node's cost."""
    selections: tuple[Selection, ...]
    """Every set of pods that any of the above names."""


class _Memo[T]:
    _SIZE = 8192

    def __init__(self, build: Callable[[Pod], T]) -> None:
        self._build = build
        self._known: dict[bytes, T] = {}

    def get(self, pod: Pod, *inputs: object) -> T:
        spec = pod.spec
        key = _encode(
            (
                spec.containers,
                spec.init_containers,
                spec.resources,
                spec.overhead,
                spec.affinity,
                pod.metadata.namespace,
                inputs,
            )
        )
        if (found := self._known.get(key)) is None:
            if len(self._known) >= self._SIZE:
                self._known.clear()
            found = self._known[key] = self._build(pod)
        return found


def _build_footprint(pod: Pod) -> Footprint:
    spec = pod.spec
    ports = {
        HostPort(port.protocol, port.host_port, port.host_ip or ANY_ADDRESS)
        for container in (*spec.containers, *filter(is_sidecar, spec.init_containers))
        for port in container.ports
        if port.host_port > 0
    }
    anti = (spec.affinity or Affinity()).pod_anti_affinity or PodAffinity()
    anti_affinity = dict.fromkeys(Term.of(term, pod.metadata.namespace) for term in anti.required)
    return Footprint(requests_of(pod), tuple(sorted(ports)), tuple(anti_affinity))


def _build_shape(pod: Pod) -> PodSignature:
    spec, namespace = pod.spec, pod.metadata.namespace
    affinity = spec.affinity or Affinity()
    toward = affinity.pod_affinity or PodAffinity()
    away = affinity.pod_anti_affinity or PodAffinity()
    of_node = spec.node_selector or {}, affinity.node_affinity or NodeAffinity(), spec.tolerations
    preferred_affinity = [
        (sign * each.weight, Term.of(each.pod_affinity_term, namespace))
        for sign, side in ((-1, toward), (1, away))
        for each in side.preferred
    ]
    spreads = []
    for constraint in spec.topology_spread_constraints:
        selection = Selection.of(_spread_selector(constraint, pod), (namespace,))
        if constraint.when_unsatisfiable == "DoNotSchedule":
            spreads.append(SpreadRule(selection, constraint))
        else:
            preferred_affinity.append((100, Term(selection, constraint.topology_key)))
    footprint = footprint_of(pod)
    pod_affinity = tuple(Term.of(term, namespace) for term in toward.required)
    terms = (*footprint.anti_affinity, *pod_affinity, *(term for _, term in preferred_affinity))
    selections = [term.selection for term in terms] + [rule.selection for rule in spreads]
    rules = NodeRules(_encode(of_node), *of_node)
    return PodSignature(
        footprint, rules, pod_affinity, tuple(spreads), tuple(preferred_affinity), tuple(selections)
    )


def _spread_selector(constraint: Spread, pod: Pod) -> LabelSelector | None:
    selector, labels = constraint.label_selector, pod.metadata.labels
    if selector is None:
        return None
    own = {key: labels[key] for key in constraint.match_label_keys if key in labels}
    return LabelSelector(selector.match_labels | own, selector.match_expressions)


_footprints = _Memo(_build_footprint)
_shapes = _Memo(_build_shape)


def footprint_of(pod: Pod) -> Footprint:
    """Returns what the pod takes on its node, allowing for a resize."""
    status = pod.status
    if not (status.container_statuses or status.init_container_statuses or status.resources):
        return _footprints.get(pod)
    statuses = status.init_container_statuses + status.container_statuses
    granted = [(each.name, each.resources, each.allocated_resources) for each in statuses]
    resize = pod.condition("PodResizePending")
    whole = pod.spec.resources and (status.resources, status.allocated_resources)
    return _footprints.get(pod, granted, whole, resize and resize.reason)


def signature_of(pod: Pod) -> PodSignature:
    """Returns the signature of a pod that is not yet on a node."""
    spec, spreads = pod.spec, pod.spec.topology_spread_constraints
    own = [pod.metadata.labels.get(key) for each in spreads for key in each.match_label_keys]
    return _shapes.get(pod, spec.node_selector, spec.tolerations, spreads, own)
