"""Counts what a pod costs each ResourceQuota, as Kubernetes' quota evaluator does. Pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import msgspec

from regang.kube.inventory import NO_DRA, Inventory
from regang.kube.meta import Object, PartialStruct, epoch
from regang.kube.pods import Pod, is_device
from regang.kube.podspec import Container, Quantities, Resources
from regang.kube.requests import requests_of, stored
from regang.kube.selectors import Requirement
from regang_controller.services.quota import device_usage

Usage = Counter[str]
"""Amounts by quota and resource, under keys such as `team/requests.nvidia.com/gpu`."""

_COMPUTE = ("cpu", "memory", "ephemeral-storage")


class _Scope(PartialStruct):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(PartialStruct):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(PartialStruct):
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = msgspec.field(default_factory=_ScopeSelector)


class _Status(PartialStruct):
    hard: Quantities = {}
    used: Quantities = {}


class Quota(Object):
    """A ResourceQuota. The API server enforces the limits in its status, not those in its spec."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def scopes(self) -> tuple[_Scope, ...]:
        """The quota applies to the pods that are in all of these."""
        return (*map(_Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions)


def quota_amount(name: str, quantity: str | int | float) -> int:
    """Reads a quantity under one of a quota's names, such as `requests.cpu`."""
    return stored(name.removeprefix("requests.").removeprefix("limits."), quantity)


def hard_limits(quotas: Iterable[Quota]) -> dict[str, int]:
    """Returns all the limits of these quotas, under the keys that `Usage` has."""
    return {
        f"{quota.metadata.name}/{name}": quota_amount(name, quantity)
        for quota in quotas
        for name, quantity in quota.status.hard.items()
    }


def is_charged(pod: Pod, now: float) -> bool:
    """Returns whether the pod's resources count: it is unfinished, and not stuck terminating."""
    due, grace = pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds
    return not (pod.finished or (due and grace is not None and now > epoch(due) + grace))


def usage_of(
    pod: Pod, quotas: Iterable[Quota], dra: Inventory = NO_DRA, *, charged: bool = True
) -> Usage:
    """Returns what the pod costs these quotas. An uncharged one still counts as an object."""
    costs = {"count/pods": 1} | (_costs(pod) if charged else {})
    quotas = list(quotas)
    usage = Counter(
        {
            f"{quota.metadata.name}/{name}": costs[name]
            for quota in quotas
            if all(_is_in_scope(pod, scope) for scope in quota.scopes)
            for name in quota.status.hard
            if costs.get(name)
        }
    )
    if pod.spec.resource_claims:
        usage += usage_of_claims(device_usage.costs_of_templates(pod, dra), quotas)
    return usage


def usage_of_claims(costs: Mapping[str, int], quotas: Iterable[Quota]) -> Usage:
    """Charges the costs of ResourceClaims to these quotas. A quota with scopes takes none."""
    return Counter(
        {
            f"{quota.metadata.name}/{name}": cost
            for quota in quotas
            for name, cost in costs.items()
            if name in quota.status.hard and not quota.scopes
        }
    )


def usage_of_template(pod: Pod, quotas: Iterable[Quota], dra: Inventory = NO_DRA) -> Usage:
    """Returns the least that a pod will cost once the API server has filled in its defaults."""
    # A LimitRange or a default PriorityClass may yet take it out of these scopes.
    unsure = {"BestEffort"} if pod.spec.priority_class_name else {"BestEffort", "PriorityClass"}
    sure = (each for each in quotas if unsure.isdisjoint(s.scope_name for s in each.scopes))
    return usage_of(_with_requests(pod, lambda given: given.limits | given.requests), sure, dra)


def describe(key: str, amounts: Mapping[str, int]) -> str:
    """Writes one entry of a `Usage` as Kubernetes would, such as `requests.cpu=500m`."""
    name, amount = key.partition("/")[2], amounts.get(key, 0)
    if name.removeprefix("requests.").removeprefix("limits.") == "cpu":
        return f"{name}={amount}m" if amount % 1000 else f"{name}={amount // 1000}"
    for suffix, unit in (("Gi", 2**30), ("Mi", 2**20)):
        if amount and not amount % unit:
            return f"{name}={amount // unit}{suffix}"
    return f"{name}={amount}"


def _costs(pod: Pod) -> dict[str, int]:
    costs = {"pods": 1}
    for name, amount in requests_of(pod):
        if name in _COMPUTE or name.startswith("hugepages-"):
            costs[name] = costs[f"requests.{name}"] = amount
        elif is_device(name):
            costs[f"requests.{name}"] = amount
    # Limits add up as requests do, except that the overhead adds only to those that are set.
    limited = _with_requests(Pod(spec=pod.spec), lambda resources: resources.limits)
    overhead = pod.spec.overhead or {}
    for name, amount in requests_of(limited):
        if name in _COMPUTE and amount > stored(name, overhead.get(name, 0)):
            costs[f"limits.{name}"] = amount
    return costs


def _with_requests(pod: Pod, requests: Callable[[Resources], Quantities]) -> Pod:
    replace = msgspec.structs.replace

    def changed(resources: Resources) -> Resources:
        return replace(resources, requests=requests(resources))

    def each(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(one, resources=changed(one.resources)) for one in containers)

    spec = replace(
        pod.spec,
        containers=each(pod.spec.containers),
        init_containers=each(pod.spec.init_containers),
        resources=changed(pod.spec.resources) if pod.spec.resources else None,
    )
    return replace(pod, spec=spec)


def _is_in_scope(pod: Pod, scope: _Scope) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            has_deadline = pod.spec.active_deadline_seconds is not None
            return has_deadline == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _is_best_effort(pod) == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            name = pod.spec.priority_class_name
            return Requirement(operator=scope.operator, values=scope.values).admits(name or None)
        case "CrossNamespacePodAffinity":
            return _looks_at_other_namespaces(pod)
    return False


def _is_best_effort(pod: Pod) -> bool:
    containers = pod.spec.containers + pod.spec.init_containers
    parts = [pod.spec.resources or Resources(), *(each.resources for each in containers)]
    return not any(
        stored(name, quantities.get(name, 0))
        for part in parts
        for quantities in (part.requests, part.limits)
        for name in ("cpu", "memory")
    )


def _looks_at_other_namespaces(pod: Pod) -> bool:
    affinity = pod.spec.affinity
    kinds = (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ()
    return any(
        term.namespaces or term.namespace_selector is not None
        for kind in filter(None, kinds)
        for term in (*kind.required, *(each.pod_affinity_term for each in kind.preferred))
    )
