"""Looks after gangs of ordinary Argo steps: their Service, and their survivors."""

from collections import Counter

from regang.api import names
from regang.api.gang import Cause
from regang.kube import resources
from regang.kube.client import STRATEGIC
from regang.kube.errors import ApiError
from regang.kube.meta import Key, Object, Owner
from regang.kube.pods import Pod, failed_unbound
from regang.recreation import recreate
from regang_controller.argo import definitions
from regang_controller.cluster import Term
from regang_controller.gangs import causes, step_endings, stopping, wiring
from regang_controller.gangs.admission import is_withdrawn, latest, step_gang, step_of
from regang_controller.gangs.allowance import Allowance
from regang_controller.gangs.index import Index
from regang_controller.gangs.phase import Counts, decide
from regang_controller.gangs.services import NOT_ENABLED, Services
from regang_controller.gangs.workflows import Workflow, Workflows
from regang_controller.workqueue import WorkQueue

# Where the API server cannot reach the webhook at all, recreating a member never helps.
_REWIRINGS = 3
_SERVICE_RETRY = 15


class StepGangs:
    def __init__(self, term: Term, services: Services, workflows: Workflows) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("step-gangs", self._reconcile)
        self._term = term
        self._client = term.client
        self._cluster = term.cluster
        self._services = services
        self._workflows = workflows
        self._members: Index[Key, Pod] = Index(step_gang)
        self._unbound: Index[str, Pod] = Index(_waits_in_workflow)
        self._vanished: dict[Key, dict[str, Pod]] = {}
        self._rewirings = Allowance(_REWIRINGS)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._unbound.update(old, new)
        for key in self._members.update(old, new):
            if new:
                self._vanished.get(key, {}).pop(new.metadata.name, None)
            elif old and (old.status.phase == "Running" or _died_of_deletion(old)):
                self._vanished.setdefault(key, {})[old.metadata.name] = old
            self.queue.add_after(key, causes.can_wait(new, self._members.count(key)))

    def service_changed(self, old: Object | None, new: Object | None) -> None:
        if (service := new or old) and service.owner("Workflow"):
            self.queue.add(service.key)

    async def _reconcile(self, key: Key) -> None:
        members = self._members[key]
        live = [pod for pod in members if not pod.finished]
        if not live or not (owner := live[0].owner("Workflow")):
            self._vanished.pop(key, None)
            self._workflows.forget(key)
            await self._services.remove(key, "Workflow")
            return
        cause = await self._doom(key, owner, members)
        if cause and self._cluster.policies.enforces(key[0]):
            survivors = [pod for pod in live if not causes.has_failed(pod) or _is_stopped(pod)]
            await stopping.for_each(survivors, lambda pod: self._stop(pod, cause))
            return
        if cause:
            self._warn(live[0], "GangWouldStop", f"in Enforce mode, would end: {cause.message}")
        await self._rewire(key, live)
        await self._serve(key, owner, live)

    async def _doom(self, key: Key, owner: Owner, members: list[Pod]) -> Cause | None:
        """Why the gang can no longer reach its size, if it cannot."""
        size = max(map(step_endings.size_of, members))
        vanished = self._vanished.get(key, {})
        current = latest([*vanished.values(), *(p for p in members if not is_withdrawn(p))])
        failed = [p for p in current if causes.has_failed(p) or p.metadata.name in vanished]
        intact = len(current) - len(failed)
        now = self._cluster.clock()
        settled = causes.recorded(members) or step_endings.bad_size(members, now)
        if not settled:
            if intact >= size:
                self._workflows.forget(key)
                return None
            workflow = await self._workflows.follow(key, owner, self.queue.add)
            if step_endings.argos_word(workflow, members[0], current, size, now):
                # The cache may still show the run before an `argo retry`.
                workflow = await self._workflows.read(key[0], owner)
                settled = step_endings.argos_word(workflow, members[0], current, size, now)
            if current and not (settled or failed):
                await self._go_on_without_the_done(workflow, current, size)
                settled = step_endings.stalemate(
                    workflow, key, lambda: self._unbound[owner.uid], now
                )
            due = await self._replacements(key[0], owner, failed)
            counts = Counts(minimum=size, running=intact, failed=len(failed), due=due)
            if not settled and not (failed and decide(counts).final):
                return None
        present = [pod for pod in current if pod.metadata.name not in vanished]
        found = await causes.of_members(self._cluster, present, read_logs=False)
        for name, pod in vanished.items():
            at = min((cause.at for cause in found), default=now)
            seen = causes.of_pod(pod, self._cluster.judge.known(pod), now)
            if not (settled and settled.pod == name and not causes.has_failed(pod)):
                gone = causes.of_deletion(name, causes.describe(pod), at)
                found.append(seen if seen and causes.has_failed(pod) else gone)
        return causes.first(found, settled)

    async def _go_on_without_the_done(
        self, workflow: Workflow | None, current: list[Pod], size: int
    ) -> None:
        """A retried member would wait for ever for peers of which the scheduler finds no pod."""
        live = [pod for pod in current if not pod.finished]
        if any(pod.spec.node_name for pod in live):
            return
        if len(current) + step_endings.done_and_gone(workflow, current) < size:
            return
        # In the scheduler's eyes, those whose pods remain count towards this too.
        labels = {names.GANG_SIZE: str(len(current))}

        async def relabel(pod: Pod) -> None:
            if not labels.items() <= pod.metadata.labels.items():
                patch = {"metadata": {"uid": pod.metadata.uid, "labels": labels}}
                await self._client.patch(resources.PODS.path(*pod.key), patch)

        await stopping.for_each(live, relabel)

    async def _replacements(self, namespace: str, owner: Owner, failed: list[Pod]) -> int:
        """How many of the failed members Argo may retry alone. Its own word comes seconds later."""
        retriable = [pod for pod in failed if step_of(pod)[1] is not None]
        path = resources.WORKFLOWS.path(namespace, owner.name)
        workflow = await self._client.find(path, definitions.Workflow) if retriable else None
        return (
            sum(step_endings.may_be_retried(workflow, pod) for pod in retriable) if workflow else 0
        )

    async def _stop(self, pod: Pod, cause: Cause) -> None:
        stopped = await stopping.stop(self._client, pod, cause)
        if stopped and not stopped.spec.node_name and not stopped.finished:
            # No kubelet will end it, and Argo would recreate it if it were deleted.
            failure = {
                "metadata": {"resourceVersion": stopped.metadata.resource_version},
                "status": failed_unbound(names.GANG_ENDED, cause.message),
            }
            path = resources.PODS.path(*pod.key, "status")
            await self._client.patch(path, failure, content_type=STRATEGIC)

    async def _rewire(self, key: Key, live: list[Pod]) -> None:
        """A member that missed the webhook has no rank. Argo recreates one that is deleted."""
        for pod in live:
            meta = pod.metadata
            declared = step_endings.size_of(pod)
            if wiring.SERVICE in meta.labels or meta.deletion_timestamp or not declared:
                continue
            if pod.status.phase == "Pending" and self._rewirings.allows((key, meta.name)):
                if await recreate(self._client, pod):
                    self._rewirings.spend((key, meta.name), meta.uid)
            else:
                self._warn(
                    pod, "GangNotWired", "regang's webhook never saw this pod: it has no rank"
                )

    async def _serve(self, key: Key, owner: Owner, live: list[Pod]) -> None:
        wired = [pod for pod in live if wiring.SERVICE in pod.metadata.labels]
        if not wired:
            return
        ranks = Counter(map(wiring.rank_of, latest(wired)))
        if None in ranks or max(ranks.values()) > 1:
            mend = f"put the members in one loop, or give each the annotation {wiring.RANK}"
            self._warn(wired[0], "GangWithoutRanks", f"ranks are missing or repeated: {mend}")
        try:
            await self._services.ensure(key, owner)
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            trouble = f"the members have no DNS names ({NOT_ENABLED}): {error.message}"
            self._warn(wired[0], "GangWithoutService", trouble)
            self.queue.add_after(key, _SERVICE_RETRY)

    def _warn(self, pod: Pod, reason: str, message: str) -> None:
        self._term.events.emit(resources.PODS, pod.metadata, reason, message)


def _waits_in_workflow(pod: Pod) -> str | None:
    """The Workflow's uid, for a member that is meant to get a node and has none."""
    if not pod.awaits_node or _is_stopped(pod):
        return None
    owner = pod.owner("Workflow") if step_gang(pod) else None
    return owner.uid if owner else None


def _is_stopped(pod: Pod) -> bool:
    return causes.STOPPED_FOR in pod.metadata.annotations


def _died_of_deletion(pod: Pod) -> bool:
    """Unlike a pod that podGC or `argo retry` removes once Argo has read its end."""
    unread = pod.metadata.labels.get(names.ARGO_COMPLETED) != "true"
    ours_or_replaced = _is_stopped(pod) or is_withdrawn(pod)
    return pod.finished and unread and causes.has_failed(pod) and not ours_or_replaced
