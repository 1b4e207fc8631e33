"""Looks after gangs of ordinary Argo steps: their Service, and their survivors."""

import asyncio
from collections import Counter

from regang.api import attempts, names
from regang.api.gang import Cause
from regang.kube import reshaped, resources
from regang.kube.errors import ApiError
from regang.kube.meta import Key, Object, Owner
from regang.kube.pods import Pod
from regang_controller.argo import definitions
from regang_controller.cluster import Term
from regang_controller.gangs import causes, stopping, wiring
from regang_controller.gangs.admission import is_withdrawn, latest, step_gang, step_of
from regang_controller.gangs.index import Index
from regang_controller.gangs.phase import Counts, decide
from regang_controller.gangs.services import NOT_ENABLED, Services
from regang_controller.gangs.workflows import ENDED_BADLY, Workflow, Workflows
from regang_controller.workqueue import WorkQueue

# Where the API server cannot reach the webhook at all, recreating a member never helps.
_REWIRINGS = 3
_REMEMBER_REWIRINGS = 300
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
        self._vanished: dict[Key, dict[str, Pod]] = {}
        self._rewired: dict[Key, Counter[str]] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for key in self._members.update(old, new):
            if new:
                self._vanished.get(key, {}).pop(new.metadata.name, None)
            elif old and (old.status.phase == "Running" or _died_of_deletion(old)):
                self._vanished.setdefault(key, {})[old.metadata.name] = old
            self.queue.add(key)

    def service_changed(self, old: Object | None, new: Object | None) -> None:
        if (service := new or old) and service.owner("Workflow"):
            self.queue.add(service.key)

    async def _reconcile(self, key: Key) -> None:
        members = self._members[key]
        live = [pod for pod in members if not pod.finished]
        if not live or not (owner := live[0].owner("Workflow")):
            self._vanished.pop(key, None)
            self._workflows.forget(key)
            if key in self._rewired:
                # Argo is about to recreate them, and the count must outlast the gap.
                self._forget_rewirings_later(key)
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
        size = wiring.number(members[0].metadata.labels.get(names.GANG_SIZE)) or 0
        vanished = self._vanished.get(key, {})
        current = latest([*vanished.values(), *(p for p in members if not is_withdrawn(p))])
        failed = [p for p in current if causes.has_failed(p) or p.metadata.name in vanished]
        intact = len(current) - len(failed)
        settled = causes.recorded(members)
        now = self._cluster.clock()
        if not settled:
            if intact >= size:
                self._workflows.forget(key)
                return None
            workflow = await self._workflows.follow(key, owner, self.queue.add)
            if _argos_word(workflow, members[0], current, size, now):
                # The cache may still show the run before an `argo retry`.
                workflow = await self._workflows.read(key[0], owner)
                settled = _argos_word(workflow, members[0], current, size, now)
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

    async def _replacements(self, namespace: str, owner: Owner, failed: list[Pod]) -> int:
        """How many of the failed members Argo may retry alone. Its own word comes seconds later."""
        retriable = [pod for pod in failed if step_of(pod)[1] is not None]
        path = resources.WORKFLOWS.path(namespace, owner.name)
        workflow = await self._client.find(path, definitions.Workflow) if retriable else None
        return sum(_may_be_retried(workflow, pod) for pod in retriable) if workflow else 0

    async def _stop(self, pod: Pod, cause: Cause) -> None:
        stopped = await stopping.stop(self._client, pod, cause)
        if stopped and not stopped.spec.node_name and not stopped.finished:
            # No kubelet will end it, and Argo would recreate it if it were deleted.
            failure = {
                "metadata": {"resourceVersion": stopped.metadata.resource_version},
                "status": {"phase": "Failed", "reason": "GangEnded", "message": cause.message},
            }
            await self._client.patch(resources.PODS.path(*pod.key, "status"), failure)

    async def _rewire(self, key: Key, live: list[Pod]) -> None:
        """A member that missed the webhook has no rank. Argo recreates one that is deleted."""
        for pod in live:
            meta = pod.metadata
            declared = wiring.number(meta.labels.get(names.GANG_SIZE))
            if wiring.SERVICE in meta.labels or meta.deletion_timestamp or not declared:
                continue
            tries = self._rewired.setdefault(key, Counter())
            if pod.status.phase == "Pending" and tries[meta.name] < _REWIRINGS:
                await stopping.delete(self._client, pod)
                tries[meta.name] += 1
            else:
                self._warn(
                    pod, "GangNotWired", "regang's webhook never saw this pod: it has no rank"
                )

    def _forget_rewirings_later(self, key: Key) -> None:
        tries = self._rewired[key]
        total = tries.total()

        def forget() -> None:
            if self._rewired.get(key) is tries and tries.total() == total:
                del self._rewired[key]

        asyncio.get_running_loop().call_later(_REMEMBER_REWIRINGS, forget)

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


def _is_stopped(pod: Pod) -> bool:
    return causes.STOPPED_FOR in pod.metadata.annotations


def _died_of_deletion(pod: Pod) -> bool:
    """Unlike a pod that podGC or `argo retry` removes once Argo has read its end."""
    unread = pod.metadata.labels.get(names.ARGO_COMPLETED) != "true"
    return pod.finished and unread and causes.has_failed(pod) and not _is_stopped(pod)


def _may_be_retried(workflow: definitions.Workflow, pod: Pod) -> bool:
    node_name = pod.metadata.annotations[names.ARGO_NODE_NAME]
    path = attempts.levels(workflow.metadata.name, node_name)
    template = workflow.template_at(path) if path else None
    strategy = workflow.strategy_of(template) if template else None
    if strategy is None:
        return True
    limit = wiring.number(str(strategy.limit))
    if limit is not None and (step_of(pod)[1] or 0) >= limit:
        return False
    is_error = reshaped.mark(pod) or pod.metadata.deletion_timestamp or not pod.finished
    return strategy.retry_policy != "OnError" or bool(is_error)


def _argos_word(
    workflow: Workflow | None, sample: Pod, current: list[Pod], size: int, now: float
) -> Cause | None:
    """What only the Workflow shows: a limit on pods, or a member that Argo has given up on."""
    if workflow is None:
        return None
    label = sample.metadata.labels[names.GANG]
    around = attempts.enclosing(sample.metadata.annotations[names.ARGO_NODE_NAME])
    nodes = workflow.status.nodes
    group = workflow.template_of(nodes[around]) if around in nodes else None
    limits = (workflow.in_force.parallelism, group.parallelism if group else None)
    if limit := min((each for each in limits if each and each < size), default=None):
        message = (
            f"gang {label} needs {size} pods at once, but parallelism is {limit}: "
            f"raise it to {size} or more"
        )
        return Cause(at=int(now), infrastructure=False, rule="parallelism", message=message)

    pods = {step_of(pod)[0]: pod for pod in current}
    for node in nodes.values():
        # Under a strategy the member's node is the Retry node, and its attempts do not count.
        is_attempt = node.type != "Retry" and node.name.rpartition("(")[0] in nodes
        is_attempt = is_attempt and nodes[node.name.rpartition("(")[0]].type == "Retry"
        if node.phase not in ENDED_BADLY or is_attempt or attempts.enclosing(node.name) != around:
            continue
        template = workflow.template_of(node)
        declared = template and template.metadata and template.metadata.labels.get(names.GANG)
        if node.name in pods or (declared == label and node.type != "TaskGroup"):
            pod = pods.get(node.name)
            return Cause(
                pod=pod.metadata.name if pod else "",
                at=int(now) if pod else 0,
                infrastructure=node.phase == "Error",
                rule="step-ended",
                message=f"step {node.name}: {node.message}",
            )
    return None
