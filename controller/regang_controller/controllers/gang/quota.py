"""Tells when a gang that a ResourceQuota refused is worth trying again."""

import re
from dataclasses import dataclass
from typing import Self

import msgspec

from regang.api.resources import Resource
from regang.kube.meta import Object, PartialStruct
from regang.kube.podspec import Quantities
from regang.kube.quantity import amount

QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")

_REFUSAL = re.compile(r"exceeded quota: ([^,\s]+), requested: (\S+), used: ")


class _Status(PartialStruct):
    hard: Quantities = {}
    used: Quantities = {}


class Quota(Object):
    """Holds the limits and the usage of a ResourceQuota."""

    status: _Status = msgspec.field(default_factory=_Status)


@dataclass(frozen=True)
class Shortfall:
    """Describes what a gang needs of the quota that refused it."""

    quota: str
    each: dict[str, str]
    """What one member asks of the resources that ran out."""
    count: int

    @classmethod
    def parse(cls, refusal: str, count: int) -> Self | None:
        """Reads the API server's refusal, or returns None if it is not about a quota."""
        if not (found := _REFUSAL.search(refusal)):
            return None
        return cls(found[1], dict(re.findall(r"([^,=]+)=([^,]+)", found[2])), count)

    def __str__(self) -> str:
        asked = ", ".join(f"{name}={quantity}" for name, quantity in self.each.items())
        return f"exceeded quota: {self.quota} has no room for {self.count} x {asked}"

    def fits(self, quota: Quota | None) -> bool:
        """Returns whether the quota has room for these members. Other roles may need more."""
        status = quota.status if quota else _Status()
        return all(
            _amount(name, status.hard[name]) - _amount(name, status.used.get(name, 0))
            >= _amount(name, quantity) * self.count
            for name, quantity in self.each.items()
            if name in status.hard
        )


def _amount(name: str, quantity: str | int | float) -> int:
    return amount(name.removeprefix("requests.").removeprefix("limits."), quantity)
