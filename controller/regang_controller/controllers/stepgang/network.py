"""Sees that the members of a gang of steps have their ranks and their DNS names."""

from collections import Counter

from regang.api import names, resources
from regang.argo import held
from regang.argo.recreate import recreate
from regang.groups import rendezvous
from regang.groups.step_members import latest
from regang.kube.errors import ApiError
from regang.kube.meta import Key, Owner
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.members.service import NOT_ENABLED, Services
from regang_controller.controllers.stepgang import workflow_failures
from regang_controller.runtime.recreation_limiter import RecreationLimiter
from regang_controller.runtime.workqueue import WorkQueue

# Where the API server cannot reach the webhook at all, recreating a member never helps.
_REWIRINGS = 3
_SERVICE_RETRY = 15


class GangNetwork:
    """Creates a gang's Service, and has Argo recreate the members that missed the webhook."""

    def __init__(self, leader: LeaderContext, services: Services, queue: WorkQueue[Key]) -> None:
        self._leader = leader
        self._client = leader.client
        self._services = services
        self._queue = queue
        self._rewirings = RecreationLimiter(_REWIRINGS)

    async def recreate_unwired(self, key: Key, live: list[Pod]) -> None:
        """Deletes each new member that has no rank, so that Argo creates it again."""
        for pod in live:
            meta = pod.metadata
            declared = workflow_failures.size_of(pod)
            if names.SERVICE in meta.labels or meta.deletion_timestamp or not declared:
                continue
            is_new = pod.status.phase == "Pending" and not held.reason(pod)
            if is_new and self._rewirings.allows((key, meta.name)):
                if await recreate(self._client, pod):
                    self._rewirings.spend((key, meta.name), meta.uid)
            else:
                self._warn(
                    pod, "GangNotWired", "regang's webhook never saw this pod: it has no rank"
                )

    async def ensure_service(self, key: Key, owner: Owner, live: list[Pod]) -> None:
        """Creates the gang's Service, and warns if its members cannot find each other."""
        wired = [pod for pod in live if names.SERVICE in pod.metadata.labels]
        if not wired:
            return
        ranks = Counter(map(rendezvous.rank_of, latest(wired)))
        if None in ranks or max(ranks.values()) > 1:
            mend = f"put the members in one loop, or give each the annotation {names.RANK}"
            self._warn(wired[0], "GangWithoutRanks", f"ranks are missing or repeated: {mend}")
        try:
            await self._services.ensure(key, owner)
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            trouble = f"the members have no DNS names ({NOT_ENABLED}): {error.message}"
            self._warn(wired[0], "GangWithoutService", trouble)
            self._queue.add_after(key, _SERVICE_RETRY)

    def _warn(self, pod: Pod, reason: str, message: str) -> None:
        self._leader.events.emit(resources.PODS, pod.metadata, reason, message)
