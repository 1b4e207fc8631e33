"""Keeps each namespace's claims true to its gangs, and makes a waiting gang give up its pods."""

import contextlib
from collections import defaultdict

from regang.api import names
from regang.argo.recreate import recreate
from regang.groups import rendezvous
from regang.groups.step_members import attempts_key
from regang.kube.cache import Cache
from regang.kube.meta import Object, epoch
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.gang.quota import gang_claimant
from regang_controller.controllers.gang.types import Gang
from regang_controller.controllers.quota.lifecycle import Observed, is_working, while_incomplete
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services import stopping
from regang_controller.services.quota.claims import Claim, Claims, State
from regang_controller.services.quota.members import member_id, step_claimant
from regang_controller.services.quota.usage import usage_of
from regang_controller.services.reservation_bounds import Bounds
from regang_controller.services.workflow_cache import WorkflowCache

# A gang's members change in bursts, and one pass serves them all.
_BATCH_SECONDS = 0.1


class QuotaReconciler:
    """Reconciles one namespace at a time, and only those that have a quota or a claim."""

    def __init__(self, leader: LeaderContext, gangs: Cache[Gang], workflows: WorkflowCache) -> None:
        self._queue: WorkQueue[str] = WorkQueue("quotas", self._reconcile)
        self._client = leader.client
        self._context = leader.context
        self._quotas = leader.context.quotas
        self._gangs = gangs
        self._workflows = workflows
        self._followed: dict[str, set[str]] = {}

    async def run(self) -> None:
        context, store = self._context, self._quotas.store
        with contextlib.ExitStack() as stack:
            stack.enter_context(context.pods.subscribe(self._pod_changed))
            stack.enter_context(self._gangs.subscribe(self._changed))
            stack.enter_context(self._quotas.ledgers.cache.subscribe(self._changed))
            store.listeners.append(self._wake)
            stack.callback(store.listeners.remove, self._wake)
            context.policies.listeners.append(self._wake_all)
            stack.callback(context.policies.listeners.remove, self._wake_all)
            self._wake_all()
            await self._queue.run(workers=4)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and names.GANG in pod.metadata.labels:
            self._changed(old, new)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            namespace = changed.metadata.namespace
            if self._quotas.applies_in(namespace) or self._quotas.store.get(namespace):
                self._wake(namespace)

    def _wake(self, namespace: str) -> None:
        self._queue.add_after(namespace, _BATCH_SECONDS)

    def _wake_all(self) -> None:
        with_quota = (namespace for namespace, _ in self._quotas.ledgers.cache.items)
        for namespace in {*with_quota, *self._quotas.store.namespaces}:
            self._wake(namespace)

    async def _reconcile(self, namespace: str) -> None:
        store, applies = self._quotas.store, self._quotas.applies_in(namespace)
        members: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in self._quotas.ledgers.pods[namespace] if applies else ():
            if key := attempts_key(pod):
                members[key].append(pod)
        before = store.get(namespace)
        after = {
            key: await self._review(namespace, key, before.get(key), members[key])
            if applies
            else None
            for key in {*before, *members}
        }

        def merge(stored: Claims) -> tuple[Claims, None]:
            # A claim that a webhook has changed meanwhile is reviewed in the next pass.
            reviewed = {
                key: new for key, new in after.items() if stored.get(key) == before.get(key)
            }
            return {key: claim for key, claim in (stored | reviewed).items() if claim}, None

        await store.update(self._client, namespace, merge)
        claims = store.get(namespace)
        self._follow_only(namespace, {key for key, claim in claims.items() if claim.expires})
        await self._withdraw_waiting(namespace, members)
        if ends := [claim.expires for claim in claims.values() if claim.expires]:
            self._queue.add_after(namespace, min(ends) - self._context.clock())

    async def _review(
        self, namespace: str, key: str, claim: Claim | None, pods: list[Pod]
    ) -> Claim | None:
        """Returns the claim that a gang should have, if any."""
        policies = self._context.policies
        bounds = Bounds.of(self._context.settings, policies)
        if complete := self._if_complete(claim, list(filter(is_working, pods))):
            return complete if bounds.enabled and complete.need else None
        if claim is None:
            return None
        claimant, workflow = claim.claimant, None
        if claimant.workflow:
            self._followed.setdefault(namespace, set()).add(key)
            workflow = await self._workflows.follow(
                _follower(namespace, key), claimant.workflow, lambda each: self._wake(each[0])
            )
        gang = self._gangs.get(namespace, claimant.gang.name) if claimant.gang else None
        if gang and claimant.gang and gang.metadata.uid != claimant.gang.uid:
            gang = None
        seen = Observed(pods, workflow, gang, policies.current.default_retry)
        return while_incomplete(claim, seen, self._context.clock(), bounds.retry_duration)

    def _if_complete(self, claim: Claim | None, working: list[Pod]) -> Claim | None:
        """Returns the claim of a gang whose members all exist, even if they came without one."""
        if not working:
            return None
        working.sort(key=lambda pod: (rendezvous.rank_of(pod) or 0, pod.metadata.name))
        meta, claimant = working[0].metadata, step_claimant(working[0])
        owner, size = working[0].owner("Gang"), rendezvous.number(meta.labels.get(names.GANG_SIZE))
        if owner and size and (gang := self._gangs.get(meta.namespace, owner.name)):
            claimant = gang_claimant(gang, size)
        if claimant is None or len(working) < claimant.size:
            return None
        since = claim.since if claim else epoch(meta.creation_timestamp or "")
        quotas = self._quotas.ledgers.quotas[meta.namespace]
        complete = Claim(claimant=claimant, state=State.COMPLETE, since=since)
        dra = self._context.dra
        return complete.with_members(
            {member_id(pod): usage_of(pod, quotas, dra) for pod in working}
        )

    async def _withdraw_waiting(self, namespace: str, members: dict[str, list[Pod]]) -> None:
        """Deletes the pods that a waiting gang of steps has. Argo asks for them again."""

        def pods_of_waiting(claims: Claims) -> list[Pod]:
            gangs = (
                [pod for pod in members.get(key, ()) if not pod.finished]
                for key, claim in claims.items()
                if claim.state == State.WAITING and not claim.claimant.gang
            )
            unstarted = (pods for pods in gangs if not any(pod.spec.node_name for pod in pods))
            return [pod for pods in unstarted for pod in pods if is_working(pod)]

        store = self._quotas.store
        if pods_of_waiting(store.get(namespace)):
            # Another replica may just have admitted the gang.
            pods = pods_of_waiting(await store.read(namespace))
            await stopping.for_each(pods, lambda pod: recreate(self._client, pod))

    def _follow_only(self, namespace: str, keys: set[str]) -> None:
        followed = self._followed.pop(namespace, set())
        for key in followed - keys:
            self._workflows.forget(_follower(namespace, key))
        if followed & keys:
            self._followed[namespace] = followed & keys


def _follower(namespace: str, key: str) -> tuple[str, str]:
    """Returns a key for the Workflow cache that no Gang and no Service can have."""
    return namespace, f"quota/{key}"
