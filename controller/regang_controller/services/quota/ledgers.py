"""Keeps count of what pods use, in the namespaces that have a ResourceQuota."""

from collections.abc import Callable

from cachetools import TTLCache

from regang.api import names, resources
from regang.groups import causes
from regang.groups.step_members import attempts_key
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.dra import ResourceClaim, ResourceClaimTemplate
from regang.kube.inventory import Inventory
from regang.kube.meta import Key, epoch
from regang.kube.pods import Pod
from regang_controller.runtime.index import Index
from regang_controller.services.quota import device_usage
from regang_controller.services.quota.members import member_id
from regang_controller.services.quota.queue import Charge, Ledger
from regang_controller.services.quota.usage import (
    Quota,
    hard_limits,
    is_charged,
    usage_of,
    usage_of_claims,
)

_REMEMBERED = 100


class Ledgers:
    """Counts from the pods themselves.

    A quota's `status.used` arrives by another watch. Read beside the pods, it would count a gang's
    newest member both as used and as still missing.
    """

    def __init__(self, client: Client, dra: Inventory, clock: Callable[[], float]) -> None:
        self.dra = dra
        self.cache = Cache(client, resources.RESOURCE_QUOTAS.path(), Quota)
        self.quotas: Index[str, Quota] = Index(lambda quota: quota.metadata.namespace)
        self.pods: Index[str, Pod] = Index(lambda pod: pod.metadata.namespace)
        self._lone_claims: Index[str, ResourceClaim] = Index(
            lambda claim: claim.metadata.namespace if device_usage.stands_alone(claim) else None
        )
        self._clock = clock
        self._charges: dict[str, dict[Key, Charge]] = {}
        # Argo asks for all the members of a waiting gang at once, and one count serves them.
        self._recent: TTLCache[str, Ledger] = TTLCache(_REMEMBERED, ttl=1, timer=clock)

    def on_quota(self, old: Quota | None, new: Quota | None) -> None:
        for namespace in self.quotas.update(old, new):
            if not (old and new and (old.spec, old.status.hard) == (new.spec, new.status.hard)):
                self._charges.pop(namespace, None)
                self._recent.pop(namespace, None)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for namespace in self.pods.update(old, new) & self._charges.keys():
            self._recent.pop(namespace, None)
            if old:
                self._charges[namespace].pop(old.key, None)

    def on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for namespace in self._lone_claims.update(old, new):
            self._recent.pop(namespace, None)

    def on_template(
        self, old: ResourceClaimTemplate | None, new: ResourceClaimTemplate | None
    ) -> None:
        if template := new or old:
            self._charges.pop(template.metadata.namespace, None)
            self._recent.pop(template.metadata.namespace, None)

    def of(self, namespace: str) -> Ledger:
        """Returns the namespace's limits and usage as they are now."""
        if (ledger := self._recent.get(namespace)) is None:
            ledger = self._recent[namespace] = self._count(namespace)
        return ledger

    def _count(self, namespace: str) -> Ledger:
        quotas, now = self.quotas[namespace], self._clock()
        charges = self._charges.setdefault(namespace, {}) if quotas else {}
        for pod in self.pods[namespace]:
            # A terminating pod stops counting by the clock, with no event.
            if pod.key not in charges or pod.metadata.deletion_timestamp:
                charged = is_charged(pod, now)
                gang = attempts_key(pod) if charged else None
                charges[pod.key] = Charge(
                    gang,
                    epoch(pod.metadata.creation_timestamp or ""),
                    usage_of(pod, quotas, self.dra, charged=charged),
                    # A member is stopped by a deadline, which may move it to another quota's scope.
                    member_id(pod) if gang and not causes.is_stopped(pod) else None,
                    _agent_of(pod),
                )
        of_claims = (
            Charge(
                None,
                epoch(claim.metadata.creation_timestamp or ""),
                usage_of_claims(device_usage.costs_of([claim.spec]), quotas),
            )
            for claim in self._lone_claims[namespace]
        )
        every = (*charges.values(), *of_claims)
        return Ledger(hard_limits(quotas), (each for each in every if each.usage or each.gang))


def _agent_of(pod: Pod) -> str | None:
    is_agent = pod.metadata.labels.get(names.ARGO_COMPONENT) == "agent"
    return workflow.uid if is_agent and (workflow := pod.owner("Workflow")) else None
