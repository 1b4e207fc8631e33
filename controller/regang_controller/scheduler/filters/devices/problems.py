"""States a pod's claims as a problem for the allocator, and its answer as allocations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from regang.kube.dra import (
    AllocationResult,
    DeviceClaim,
    DeviceClass,
    DeviceConfig,
    DeviceRequest,
    DeviceResult,
    DeviceResults,
    DeviceSubRequest,
)
from regang.kube.podspec import NodeSelector, NodeSelectorTerm
from regang.kube.selectors import Requirement
from regang_controller.scheduler.filters.devices import selectors
from regang_controller.scheduler.filters.devices.allocator import (
    Choice,
    Option,
    Problem,
    Request,
    Rule,
)
from regang_controller.scheduler.filters.devices.inventory import Inventory, Offer
from regang_controller.scheduler.filters.reasons import Blocker, Reason

_SHOWN = 160


class DeviceReason(Reason):
    """The reasons for which a pod's ResourceClaims rule a node out."""

    TOO_FEW = "has too few free devices", "have too few free devices"
    TAINTED = "has devices with a taint", "have devices with a taint"
    UPDATING = "has an incomplete device pool", "have an incomplete device pool"
    CONSTRAINED = (
        "has no free devices that meet a constraint",
        "have no free devices that meet a constraint",
    )
    SELECTOR_FAILS = (
        "has a device on which a selector fails",
        "have a device on which a selector fails",
    )
    ELSEWHERE = "cannot reach an allocated claim", "cannot reach an allocated claim"
    UNMODELLED = (
        "has devices that regang does not model",
        "have devices that regang does not model",
    )

    @property
    def unsupported(self) -> bool:
        return self is DeviceReason.UNMODELLED


class Posed(NamedTuple):
    """A problem, with what it takes to explain why it has no solution."""

    problem: Problem
    withheld: tuple[tuple[int, Blocker], ...]
    """Matching devices that are no candidates, each with the index of the request and the cause."""
    error: Blocker | None


def expressions_of(request: DeviceSubRequest, classes: Mapping[str, DeviceClass]) -> list[str]:
    """Returns a request's selectors. Its class's come first, and so guard its own."""
    kind = classes.get(request.device_class_name)
    every = (*(kind.spec.selectors if kind else ()), *request.selectors)
    return [each.cel.expression if each.cel else "" for each in every]


def pose(inventory: Inventory, claims: Sequence[DeviceClaim], offers: Sequence[Offer]) -> Posed:
    """States what the claims ask of a node that has these devices."""
    requests: list[Request] = []
    rules: list[Rule] = []
    withheld: dict[tuple[int, Blocker], None] = {}
    for index, claim in enumerate(claims):
        for request in claim.requests:
            options = []
            for each in request.alternatives:
                matched = _matched(inventory, each, offers)
                if isinstance(matched, Blocker):
                    return Posed(Problem(0, (), ()), (), matched)
                causes = {n: _withheld(inventory, each, offers[n]) for n in matched}
                candidates = sum(1 << n for n in matched if causes[n] is None)
                wanted = each.count
                if each.allocation_mode == "All":
                    wanted = max(len(matched), 1)
                    if not all(offer.ready for offer in offers):
                        candidates, causes[-1] = 0, Blocker(DeviceReason.UPDATING)
                withheld |= {(len(requests), cause): None for cause in causes.values() if cause}
                applying = tuple(
                    len(rules) + n
                    for n, rule in enumerate(claim.constraints)
                    if _applies(rule.requests, [_name_of(request, each)])
                )
                options.append(Option(candidates, wanted, each.admin_access, applying))
            requests.append(Request(index, tuple(options)))
        rules += (
            _rule(offers, each.match_attribute, each.distinct_attribute)
            for each in claim.constraints
        )
    return Posed(Problem(len(offers), tuple(requests), tuple(rules)), tuple(withheld), None)


def why_not(claims: Sequence[DeviceClaim], posed: Posed, free: int) -> Blocker:
    """Explains a problem that has no solution, in the words of the pod's own claims."""
    asked = [request for claim in claims for request in claim.requests]
    for index, request in enumerate(posed.problem.requests):
        if all(
            (each.candidates & (-1 if each.admin else free)).bit_count() < each.wanted
            for each in request.options
        ):
            wanted = _described(asked[index])
            for _, cause in filter(lambda each: each[0] == index, posed.withheld):
                return cause._replace(detail=", ".join(filter(None, (cause.detail, wanted))))
            return Blocker(DeviceReason.TOO_FEW, wanted)
    rules = [
        f"matchAttribute {each.match_attribute}"
        if each.match_attribute
        else f"distinctAttribute {each.distinct_attribute}"
        for claim in claims
        for each in claim.constraints
    ]
    kind = DeviceReason.CONSTRAINED if rules else DeviceReason.TOO_FEW
    return Blocker(kind, "; ".join([*rules, *map(_described, asked)][:4]))


def allocation_of(
    inventory: Inventory,
    claim: DeviceClaim,
    choices: Sequence[Choice],
    offers: Sequence[Offer],
    node: str,
) -> AllocationResult:
    """Builds a claim's `status.allocation` from the choices for its requests."""
    results: list[DeviceResult] = []
    by_class: dict[str, list[str]] = {}
    for request, choice in zip(claim.requests, choices, strict=True):
        chosen = request.alternatives[choice.option]
        name = _name_of(request, chosen)
        by_class.setdefault(chosen.device_class_name, []).append(name)
        results += (
            DeviceResult(name, *offers[n].id, chosen.admin_access, chosen.tolerations)
            for n in sorted(choice.devices)
        )
    # Drivers read their configuration from the allocation alone.
    config = [
        DeviceConfig("FromClass", tuple(served), each.opaque)
        for kind, served in by_class.items()
        for each in inventory.classes[kind].spec.config
    ]
    served = [name for each in by_class.values() for name in each]
    config += (
        DeviceConfig("FromClaim", each.requests, each.opaque)
        for each in claim.config
        if _applies(each.requests, served)
    )
    used = [offers[n] for choice in choices for n in choice.devices]
    return AllocationResult(DeviceResults(tuple(results), tuple(config)), _reach(used, node))


def shortened(text: str) -> str:
    """Returns a selector on one line, short enough for a message."""
    line = " ".join(text.split())
    return line if len(line) <= _SHOWN else f"{line[:_SHOWN]}..."


def _matched(
    inventory: Inventory, request: DeviceSubRequest, offers: Sequence[Offer]
) -> list[int] | Blocker:
    if request.device_class_name not in inventory.classes:
        return []
    expressions, matched = expressions_of(request, inventory.classes), []
    for index, offer in enumerate(offers):
        if (result := offer.matches(expressions)) is True:
            matched.append(index)
        elif result is not False:
            refused = any(selectors.compiled(each).unsupported for each in expressions)
            kind = DeviceReason.UNMODELLED if refused else DeviceReason.SELECTOR_FAILS
            return Blocker(kind, f"{_words(request)}: {result}")
    return matched


def _withheld(inventory: Inventory, request: DeviceSubRequest, offer: Offer) -> Blocker | None:
    if not offer.ready:
        return Blocker(DeviceReason.UPDATING)
    for taint in inventory.taints_of(offer):
        if not any(t.tolerates(taint.key, taint.value, taint.effect) for t in request.tolerations):
            return Blocker(DeviceReason.TAINTED)
    return Blocker(DeviceReason.UNMODELLED, field) if (field := offer.unmodelled) else None


def _rule(offers: Sequence[Offer], match: str, distinct: str) -> Rule:
    bits: dict[object, int] = {None: 0}
    attributes = (offer.attribute(match or distinct) for offer in offers)
    values = (each and msgspec.structs.astuple(each) for each in attributes)
    return Rule(not match, tuple(bits.setdefault(value, 1 << len(bits)) for value in values))


def _name_of(request: DeviceRequest, chosen: DeviceSubRequest) -> str:
    return request.name if request.exactly else f"{request.name}/{chosen.name}"


def _applies(listed: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a constraint's or a configuration's list of requests covers any of these."""
    return not listed or any(name in listed or name.split("/")[0] in listed for name in names)


def _described(request: DeviceRequest) -> str:
    return ", or ".join(map(_words, request.alternatives[:3]))


def _words(request: DeviceSubRequest) -> str:
    count = "all" if request.allocation_mode == "All" else request.count
    own = shortened(" && ".join(expressions_of(request, {})))
    return f"{count} of the class {request.device_class_name}" + (f" with {own}" if own else "")


def _reach(used: Sequence[Offer], node: str) -> NodeSelector | None:
    if any(offer.node or offer.device.binds_to_node for offer in used):
        own = Requirement("metadata.name", "In", (node,))
        return NodeSelector((NodeSelectorTerm(match_fields=(own,)),))
    # The API server allows a slice's selector one term.
    terms: list[NodeSelectorTerm] = []
    for offer in used:
        if offer.node_selector and offer.node_selector.node_selector_terms[0] not in terms:
            terms.append(offer.node_selector.node_selector_terms[0])
    labels = tuple(each for term in terms for each in term.match_expressions)
    fields = tuple(each for term in terms for each in term.match_fields)
    return NodeSelector((NodeSelectorTerm(labels, fields),)) if terms else None
