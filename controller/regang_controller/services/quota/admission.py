"""Answers whether a gang or a pod may be created, as far as gangs' claims on quotas go."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from regang.api import names
from regang.dra_caches import DraCaches
from regang.groups.step_members import attempts_key
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.pods import Pod
from regang_controller.services.policy import Policies
from regang_controller.services.quota.claims import Claimant, Claims, State
from regang_controller.services.quota.ledgers import Ledgers
from regang_controller.services.quota.members import member_id, step_claimant
from regang_controller.services.quota.queue import Asker, Queue
from regang_controller.services.quota.store import ClaimStore
from regang_controller.services.quota.usage import Usage, usage_of
from regang_controller.services.reservation_bounds import Bounds
from regang_controller.settings import Settings

# How long an admitted pod is taken to exist before the cache shows it.
_ASSUMED_SECONDS = 2.0


class _Assumed(NamedTuple):
    name: str
    """The pod's name, or the prefix from which the API server will generate one."""
    usage: Usage
    until: float


class QuotaAdmission:
    """Every replica has one, and decides from the stored claims."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        policies: Policies,
        dra: DraCaches,
        clock: Callable[[], float],
    ) -> None:
        self.ledgers = Ledgers(client, dra, clock)
        self._dra = dra
        self.store = ClaimStore(client, settings.namespace)
        self.caches = (self.ledgers.cache, self.store.cache)
        self._settings = settings
        self._client = client
        self._policies = policies
        self._clock = clock
        self._assumed: dict[str, list[_Assumed]] = {}

    def applies_in(self, namespace: str) -> bool:
        """Returns whether the namespace has a quota, and the policy is enforced there."""
        return bool(self.ledgers.quotas.count(namespace)) and self._policies.enforces(namespace)

    @contextlib.contextmanager
    def following(self, pods: Cache[Pod], webhook_configuration: Cache[Any]) -> Iterator[None]:
        """Subscribes to these two caches, DRA's and our own `caches`. The caller runs them."""
        with (
            pods.subscribe(self._on_pod),
            webhook_configuration.subscribe(self.store.on_webhook_configuration),
            self.ledgers.cache.subscribe(self.ledgers.on_quota),
            self._dra.claim_cache.subscribe(self.ledgers.on_claim),
            self._dra.template_cache.subscribe(self.ledgers.on_template),
            self.store.cache.subscribe(self.store.on_config_map),
        ):
            yield

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self.ledgers.on_pod(old, new)
        if new and not old and (assumed := self._assumed.get(new.metadata.namespace)):
            matches = (each for each in assumed if new.metadata.name.startswith(each.name))
            if match := next(matches, None):
                assumed.remove(match)

    async def admit_gang(
        self, namespace: str, key: str, claimant: Claimant, seen: Mapping[str, Usage]
    ) -> str | None:
        """Stores the gang's claim, and returns why the gang must wait, if it must."""

        def decide(stored: Claims) -> tuple[Claims, str | None]:
            queue = self._queue(namespace, stored)
            claim, refusal = queue.admit_gang(key, claimant, seen)
            return (queue.claims | {key: claim} if claim else stored), refusal

        return await self.store.update(self._client, namespace, decide)

    async def admit_pod(self, pod: Pod, generate_name: str) -> str | None:
        """Returns why a pod that is being created must wait, if it must."""
        namespace, key = pod.metadata.namespace, attempts_key(pod)
        usage = usage_of(pod, self.ledgers.quotas[namespace], self._dra)
        if key and (claimant := self._claimant_for(key, pod)):
            return await self.admit_gang(namespace, key, claimant, {member_id(pod): usage})
        if not (usage and self.store.get(namespace)):
            return None

        now, workflow, name = self._clock(), pod.owner("Workflow"), pod.metadata.name
        node_name = pod.metadata.annotations.get(names.ARGO_NODE_NAME, "")
        asker = Asker(key, workflow.uid if workflow else "", node_name)
        recent = (each for each in self._assumed.pop(namespace, ()) if each.until > now)
        assumed = self._assumed[namespace] = [each for each in recent if each.name != name]
        queue = self._queue(namespace, self.store.get(namespace))
        refusal = queue.admit_pod(asker, usage, sum((each.usage for each in assumed), Counter()))
        if not refusal:
            assumed.append(_Assumed(name or generate_name, usage, now + _ASSUMED_SECONDS))
        return refusal

    def _claimant_for(self, key: str, pod: Pod) -> Claimant | None:
        """Returns the gang for which a member asks, or None if it only joins a started one."""
        namespace = pod.metadata.namespace
        claim = self.store.get(namespace).get(key)
        if claim and not claim.has_expired(self._clock()):
            is_extra = (
                member_id(pod) not in claim.members and len(claim.members) >= claim.claimant.size
            )
            if is_extra and claim.state != State.WAITING:
                return None
            # The Gang controller makes its own claims.
            return claim.claimant if claim.claimant.gang else step_claimant(pod)
        peers = (each for each in self.ledgers.pods[namespace] if attempts_key(each) == key)
        has_started = any(each.spec.node_name and not each.finished for each in peers)
        return None if has_started else step_claimant(pod)

    def _queue(self, namespace: str, stored: Claims) -> Queue:
        now, bounds = self._clock(), Bounds.of(self._settings, self._policies)
        claims = {key: claim for key, claim in stored.items() if not claim.has_expired(now)}
        period = bounds.duration if bounds.enabled else None
        return Queue(self.ledgers.of(namespace), claims, now, period)
