"""The cluster's device classes, and the devices that its ResourceSlices offer to each node."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from regang.kube.dra import (
    CLASS_RESOURCE_PREFIX,
    Device,
    DeviceAttribute,
    DeviceClass,
    DeviceId,
    DeviceTaint,
    DeviceTaintRule,
    ResourceSlice,
)
from regang.kube.podspec import NodeSelector
from regang_controller.scheduler.cache.node_table import NodeTable
from regang_controller.scheduler.filters.devices import selectors
from regang_controller.scheduler.filters.node_filters import matching

_RESULTS_KEPT = 32
_Pool = tuple[str, str]


@dataclass(eq=False, slots=True)
class Offer:
    """One device, as the newest generation of its pool describes it."""

    id: DeviceId
    device: Device
    node: str
    """Empty for a device that several nodes can reach."""
    node_selector: NodeSelector | None
    ready: bool
    """All of its pool's slices are there, and no name in them repeats."""
    _results: dict[str, bool | str] = field(default_factory=dict)

    def matches(self, expressions: Iterable[str]) -> bool | str:
        """Returns whether it meets all the selectors, or the first error."""
        for expression in expressions:
            if (result := self._results.get(expression)) is None:
                if len(self._results) >= _RESULTS_KEPT:
                    self._results.clear()
                result = self._results[expression] = self._evaluate(expression)
            if result is not True:
                return result
        return True

    def attribute(self, qualified: str) -> DeviceAttribute | None:
        attributes = self.device.attributes
        found = attributes.get(qualified) or attributes.get(
            qualified.removeprefix(f"{self.id[0]}/")
        )
        return None if found == DeviceAttribute() else found

    @property
    def unmodelled(self) -> str:
        """Names the device's field, if any, that keeps us from allocating it."""
        device = self.device
        if device.consumes_counters:
            return "consumesCounters"
        if device.allow_multiple_allocations:
            return "allowMultipleAllocations"
        if device.binding_conditions:
            return "bindingConditions"
        return (
            "nodeAllocatableResourceMappings" if device.node_allocatable_resource_mappings else ""
        )

    def _evaluate(self, expression: str) -> bool | str:
        try:
            variable = selectors.variable_of(self.id[0], self.device)
        except ValueError as error:
            return str(error)
        return selectors.compiled(expression).evaluate(variable)


class Inventory:
    """Indexes devices by node, and tells the node table which nodes' devices have changed."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.classes: dict[str, DeviceClass] = {}
        self.class_for: dict[str, str] = {}
        """By extended resource, the class that serves it."""
        self.offers: dict[DeviceId, Offer] = {}
        self.networked: dict[Offer, None] = {}
        """The devices that belong to no one node."""
        self.version = 0
        """Goes up with each change that may concern every node."""
        self._local: dict[str, dict[Offer, None]] = {}
        self._slices: dict[_Pool, dict[str, ResourceSlice]] = {}
        self._offered: dict[_Pool, list[Offer]] = {}
        self._rules: dict[tuple[type, str], DeviceTaintRule] = {}

    def on_class(self, name: str, new: DeviceClass | None) -> None:
        self.classes.pop(name, None)
        if new:
            self.classes[name] = new
        self.class_for = classes_by_resource(self.classes.values())
        self._table.delegate(frozenset(self.class_for))
        self.version += 1

    def on_rule(self, rule: DeviceTaintRule, *, exists: bool) -> None:
        key = type(rule), rule.metadata.name
        self._rules.pop(key, None)
        if exists:
            self._rules[key] = rule
        self.version += 1

    def on_slice(self, part: ResourceSlice, *, exists: bool) -> None:
        pool = part.spec.driver, part.spec.pool.name
        slices = self._slices.pop(pool, {})
        slices.pop(part.metadata.name, None)
        if exists:
            slices[part.metadata.name] = part
        for offer in self._offered.pop(pool, ()):
            self.offers.pop(offer.id, None)
            del (self._local[offer.node] if offer.node else self.networked)[offer]
            if offer.node and not self._local[offer.node]:
                del self._local[offer.node]
            self._note(offer)
        if slices:
            self._slices[pool] = slices
            self._offered[pool] = list(_offers_of([slices[name] for name in sorted(slices)]))
        for offer in self._offered.get(pool, ()):
            self.offers[offer.id] = offer
            (self._local.setdefault(offer.node, {}) if offer.node else self.networked)[offer] = None
            self._note(offer)

    def on_row(self, row: int) -> tuple[Offer, ...]:
        """Returns the devices that a node can reach. Its own come last, and so are taken first."""
        local = self._local.get(self._table.names[row], ())
        return *(offer for offer in self.networked if self._reaches(offer, row)), *local

    def touch(self, device: DeviceId) -> None:
        """Notes that a device has come into use, or gone out of it."""
        if (offer := self.offers.get(device)) and offer.node:
            self._table.touch(offer.node)

    def taints_of(self, offer: Offer) -> list[DeviceTaint]:
        """Returns the taints that keep requests off the device, its own and those from rules."""
        taints = list(offer.device.taints)
        for rule in self._rules.values():
            if (selector := rule.spec.device_selector) is not None:
                named = selector.driver, selector.pool, selector.device
                if all(want in (None, has) for want, has in zip(named, offer.id, strict=True)):
                    taints.append(rule.spec.taint)
        return [taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute")]

    def _reaches(self, offer: Offer, row: int) -> bool:
        table, selector = self._table, offer.node_selector
        if selector is None:
            return True
        key = Inventory, self.version, id(selector)
        return bool(table.derived(key, lambda: matching(table, selector))[row])

    def _note(self, offer: Offer) -> None:
        if offer.node:
            self._table.touch(offer.node)
        else:
            self.version += 1


def classes_by_resource(classes: Iterable[DeviceClass]) -> dict[str, str]:
    """Names the class that serves each extended resource: the newest, then the first by name."""
    by_name = sorted(classes, key=lambda each: each.metadata.name, reverse=True)
    found = {CLASS_RESOURCE_PREFIX + each.metadata.name: each.metadata.name for each in by_name}
    for each in sorted(by_name, key=lambda each: each.metadata.creation_timestamp or ""):
        if each.spec.extended_resource_name:
            found[each.spec.extended_resource_name] = each.metadata.name
    return found


def _offers_of(slices: list[ResourceSlice]) -> Iterator[Offer]:
    newest = max(each.spec.pool.generation for each in slices)
    specs = [each.spec for each in slices if each.spec.pool.generation == newest]
    names = [device.name for spec in specs for device in spec.devices]
    ready = len(specs) == specs[0].pool.resource_slice_count and len(set(names)) == len(names)
    for spec in specs:
        for device in spec.devices:
            where = device if spec.per_device_node_selection else spec
            if where.node_name or where.node_selector or where.all_nodes:
                identity = spec.driver, spec.pool.name, device.name
                yield Offer(identity, device, where.node_name, where.node_selector, ready)
