"""Claims a Gang's share of the quotas, and tells when one that was refused is worth another try."""

import re
from dataclasses import dataclass
from typing import Self

import msgspec

from regang.api.gang import GangSpec
from regang.kube.pods import Pod
from regang.kube.requests import LARGEST
from regang_controller.controllers.gang import pod_builder
from regang_controller.controllers.gang.types import Gang
from regang_controller.services.quota.admission import QuotaAdmission
from regang_controller.services.quota.claims import Claimant
from regang_controller.services.quota.usage import Quota, Usage, quota_amount, usage_of_template

# How often a Gang that waits for its share asks again. Asking takes no request.
ASK_EVERY = 2.0

_REFUSAL = re.compile(r"exceeded quota: ([^,\s]+), requested: (\S+), used: ")


def gang_claimant(gang: Gang, size: int) -> Claimant:
    """Describes a Gang that needs `size` members to start."""
    return Claimant(
        name=gang.metadata.name,
        size=size,
        workflow=gang.owner("Workflow"),
        node_name=gang.node_name,
        gang=gang.reference,
    )


async def claim_share(quotas: QuotaAdmission, gang: Gang, spec: GangSpec) -> str | None:
    """Claims room for the members that the Gang needs to start. Returns why it must wait, if so."""
    namespace = gang.metadata.namespace
    if not quotas.applies_in(namespace):
        return None
    builder, size = pod_builder.PodBuilder(gang, spec), pod_builder.quorum(spec)
    first = set(pod_builder.creation_order(spec)[:size])
    members: dict[str, Usage] = {}
    for _, ranks in spec.ranked_roles():
        # The API server will refuse a template that cannot be read, and give the reason.
        try:
            pod = msgspec.convert(builder.pod(ranks[0]), Pod)
        except msgspec.ValidationError:
            return None
        # Its ResourceClaimTemplates are looked up there.
        pod.metadata.namespace = namespace
        usage = usage_of_template(pod, quotas.ledgers.quotas[namespace], quotas.ledgers.dra)
        if LARGEST in usage.values():
            return None
        members |= {str(rank): usage for rank in ranks if rank in first}
    return await quotas.admit_gang(namespace, gang.step_key, gang_claimant(gang, size), members)


@dataclass(frozen=True)
class Shortfall:
    """The API server's own refusal of a member, for lack of room in a quota."""

    quota: str
    each: dict[str, str]
    """What one member asks of the resources that ran out."""
    count: int

    @classmethod
    def parse(cls, refusal: str, count: int) -> Self | None:
        if not (found := _REFUSAL.search(refusal)):
            return None
        return cls(found[1], dict(re.findall(r"([^,=]+)=([^,]+)", found[2])), count)

    def __str__(self) -> str:
        asked = ", ".join(f"{name}={quantity}" for name, quantity in self.each.items())
        return f"exceeded quota: {self.quota} has no room for {self.count} x {asked}"

    def fits(self, quota: Quota | None) -> bool:
        """Other roles may need room too, so True is no promise. False is certain."""
        status = (quota or Quota()).status
        return all(
            quota_amount(name, status.hard[name]) - quota_amount(name, status.used.get(name, 0))
            >= quota_amount(name, quantity) * self.count
            for name, quantity in self.each.items()
            if name in status.hard
        )
