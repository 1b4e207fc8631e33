"""Chooses the devices for one pod's claims on one node. Bit n of a mask is the node's device n."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MOST_DEVICES = 32
"""The most that the API server stores in one claim."""
# The search shares its thread with the webhooks. Real claims take a few dozen steps.
_STEPS = 5000


class Rule(NamedTuple):
    """A `matchAttribute`, or a `distinctAttribute`."""

    distinct: bool
    values: tuple[int, ...]
    """For each device, one bit that stands for its value, or 0 if it lacks the attribute."""

    def admits(self, device: int, seen: int) -> bool:
        value = self.values[device]
        return value != 0 and (not seen & value if self.distinct else seen in (0, value))


class Option(NamedTuple):
    """One way to meet a request."""

    candidates: int
    wanted: int
    admin: bool
    """It may have devices that are in use, and leaves them free."""
    rules: tuple[int, ...]
    """The indexes of the rules that apply."""


class Request(NamedTuple):
    """One request, with the index of its claim."""

    claim: int
    options: tuple[Option, ...]


class Problem(NamedTuple):
    """What a pod asks of a node. Nodes with alike devices give equal problems."""

    size: int
    requests: tuple[Request, ...]
    rules: tuple[Rule, ...]


class Choice(NamedTuple):
    """The option and the devices that meet one request."""

    option: int
    devices: tuple[int, ...]


class GaveUp(Exception):
    """The search has run out of steps."""


@functools.lru_cache(maxsize=4096)
def allocate(problem: Problem, free: int, order: tuple[int, ...] = ()) -> tuple[Choice, ...] | None:
    """Returns a choice for each request, or None if there is no allocation.

    With no `order` it takes the last devices first, since kube-scheduler takes the first.
    """
    search = _Search(problem, free, order or range(problem.size - 1, -1, -1))
    return search.request(0, 0, 0, (0,) * len(problem.rules))


@functools.lru_cache(maxsize=4096)
def how_many(problem: Problem, free: int) -> int | None:
    """Returns how many such pods get devices one after another, or None for any number."""
    count = 0
    while (choices := allocate(problem, free)) is not None:
        before, count = free, count + 1
        for request, choice in zip(problem.requests, choices, strict=True):
            if not request.options[choice.option].admin:
                free &= ~sum(1 << device for device in choice.devices)
        if free == before:
            return None
    return count


class _Search:
    """Backtracks over the requests in order. Devices that nothing tells apart are tried once."""

    def __init__(self, problem: Problem, free: int, order: Sequence[int]) -> None:
        self._requests, self._rules = problem.requests, problem.rules
        self._free, self._order, self._steps = free, order, _STEPS
        masks = [free, *(each.candidates for one in problem.requests for each in one.options)]
        self._kinds = [
            (*(mask >> device & 1 for mask in masks), *(r.values[device] for r in problem.rules))
            for device in range(problem.size)
        ]

    def request(
        self, index: int, used: int, own: int, seen: tuple[int, ...]
    ) -> tuple[Choice, ...] | None:
        """Meets the requests from `index` on. `own` holds the devices of the present claim."""
        if index == len(self._requests):
            return ()
        request = self._requests[index]
        if index and self._requests[index - 1].claim != request.claim:
            own = 0
        if self._hopeless(index, self._free & ~used):
            return None
        for number, option in enumerate(request.options):
            if own.bit_count() + option.wanted > MOST_DEVICES:
                continue
            usable = option.candidates & (~own if option.admin else self._free & ~used)
            candidates = [device for device in self._order if usable >> device & 1]
            for devices, after in self._combinations(option, candidates, option.wanted, seen):
                taken = sum(1 << device for device in devices)
                rest = self.request(index + 1, used | taken, own | taken, after)
                if rest is not None:
                    return Choice(number, devices), *rest
        return None

    def _combinations(
        self, option: Option, candidates: list[int], wanted: int, seen: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        self._steps -= 1
        if self._steps < 0:
            raise GaveUp
        if not wanted:
            yield (), seen
            return
        for index in option.rules:
            rule = self._rules[index]
            candidates = [device for device in candidates if rule.admits(device, seen[index])]
            if rule.distinct and len({rule.values[device] for device in candidates}) < wanted:
                return
        tried = set()
        for position in range(len(candidates) - wanted + 1):
            device = candidates[position]
            if self._kinds[device] in tried:
                continue
            tried.add(self._kinds[device])
            now = tuple(
                values | self._rules[index].values[device] if index in option.rules else values
                for index, values in enumerate(seen)
            )
            later = candidates[position + 1 :]
            for rest, after in self._combinations(option, later, wanted - 1, now):
                yield (device, *rest), after

    def _hopeless(self, index: int, left: int) -> bool:
        """Whether the requests that remain outnumber their free devices, alone or together."""
        needed = reachable = 0
        for request in self._requests[index:]:
            if any(option.admin for option in request.options):
                continue
            open_ = [o for o in request.options if (o.candidates & left).bit_count() >= o.wanted]
            if not open_:
                return True
            needed += min(option.wanted for option in open_)
            for option in open_:
                reachable |= option.candidates & left
        return needed > reachable.bit_count()
