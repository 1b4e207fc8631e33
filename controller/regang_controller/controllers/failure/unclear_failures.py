"""Reports the nodes of each gang whose first failure was an unclear one.

A member that lost a peer is unclear by itself. That says nothing of its node if the peer had a bug
or a fault of its own, so the report waits for the gang's cause.
"""

from dataclasses import dataclass, field

from regang.api import names
from regang.groups import causes
from regang.groups.membership import GangKey, gang_key
from regang.kube.pods import Pod
from regang.verdict import Verdict
from regang_controller.context import Context
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.members.first_cause import RECHECK, FirstCause
from regang_controller.controllers.nodehealth.controller import NodeHealthReconciler
from regang_controller.controllers.nodehealth.strikes import UnclearFailure
from regang_controller.runtime.index import Index
from regang_controller.runtime.workqueue import WorkQueue


@dataclass
class _FailedGang:
    """What is kept of a gang until its cause is known, since its pods may go before that."""

    members: dict[str, Pod]
    nodes: set[str]
    unclear: set[str] = field(default_factory=set)


class UnclearFailures:
    """Follows a gang from a member's unclear failure until the gang's cause is final."""

    def __init__(
        self, context: Context, attribution: NodeAttribution, health: NodeHealthReconciler
    ) -> None:
        self._context = context
        self._attribution = attribution
        self._health = health
        self._first_cause = FirstCause(context)
        self._members: Index[GangKey, Pod] = Index(gang_key)
        self._gangs: dict[GangKey, _FailedGang] = {}
        self._queue = WorkQueue("unclear", self._reconcile)

    async def run(self) -> None:
        with self._context.pods.subscribe(self._on_pod):
            await self._queue.run(workers=2)

    def note(self, pod: Pod, verdict: Verdict | None) -> None:
        if not (verdict and verdict.unclear and (key := gang_key(pod))):
            return
        if key not in self._gangs:
            members = {each.metadata.uid: each for each in (pod, *self._members[key])}
            placed = filter(self._attribution.was_scheduled, members.values())
            nodes = {each.spec.node_name for each in placed if each.spec.node_name}
            self._gangs[key] = _FailedGang(members, nodes)
        self._gangs[key].unclear.add(pod.metadata.name)
        self._queue.add_after(key, RECHECK)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for key in self._members.update(old, new):
            if new and (gang := self._gangs.get(key)):
                gang.members[new.metadata.uid] = new

    async def _reconcile(self, key: GangKey) -> None:
        if (gang := self._gangs.get(key)) is None:
            return
        members = list(gang.members.values())
        cause, final = await self._first_cause.decide(members, causes.provisional(members))
        if cause and not final:
            self._queue.add_after(key, RECHECK)
            return
        del self._gangs[key]
        if cause is None or cause.infrastructure or cause.pod not in gang.unclear:
            return
        # All the gangs of one workflow are related, as are the attempts at one of them.
        job = members[0].metadata.labels.get(names.ARGO_WORKFLOW, key.name)
        at = min(cause.at, self._context.clock())
        # The member that timed out is usually a victim, so every node of the gang is in doubt.
        for node in gang.nodes:
            failure = UnclearFailure(at=at, rule=cause.rule, gang=f"{key.namespace}/{job}")
            self._health.report(node, failure)
