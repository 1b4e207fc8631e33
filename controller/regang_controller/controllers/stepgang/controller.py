"""Decides whether a gang of ordinary Argo steps can go on, and ends it with one cause if not."""

from regang.api import names, resources
from regang.api.gang import Cause
from regang.argo import held
from regang.argo.workflow import Workflow
from regang.groups import causes
from regang.groups.causes import MemberFailure
from regang.groups.members import member_state
from regang.groups.phase import Counts, decide
from regang.groups.step_members import is_withdrawn, latest, step_gang
from regang.kube.meta import Key, Object, Owner
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.members import unclear
from regang_controller.controllers.members.first_cause import RECHECK, Decision, FirstCause
from regang_controller.controllers.members.retry_reservations import RetryReservations
from regang_controller.controllers.members.service import Services
from regang_controller.controllers.stepgang import workflow_failures
from regang_controller.controllers.stepgang.last_ending import last_ending
from regang_controller.controllers.stepgang.lone_retries import LoneRetries
from regang_controller.controllers.stepgang.member_endings import MemberEndings, awaits_gang
from regang_controller.controllers.stepgang.network import GangNetwork
from regang_controller.runtime.index import Index
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.services import unclear_budget
from regang_controller.services.workflow_cache import WorkflowCache


class StepGangReconciler:
    """Watches each gang of steps, and stops its survivors once it cannot reach its size."""

    def __init__(
        self,
        leader: LeaderContext,
        services: Services,
        workflows: WorkflowCache,
        retries: RetryReservations,
    ) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("step-gangs", self._reconcile)
        self._leader = leader
        self._context = leader.context
        self._services = services
        self._workflows = workflows
        self._retries = retries
        self._members: Index[Key, Pod] = Index(step_gang)
        self._unbound: Index[str, Pod] = Index(_waits_in_workflow)
        self._vanished: dict[Key, dict[str, Pod]] = {}
        self._first_cause = FirstCause(leader.context)
        self._endings = MemberEndings(leader, self._first_cause)
        self._lone_retries = LoneRetries(leader)
        self._network = GangNetwork(leader, services, self.queue)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._unbound.update(old, new)
        for key in self._members.update(old, new):
            if new:
                self._vanished.get(key, {}).pop(new.metadata.name, None)
            elif old and _was_lost(old):
                self._vanished.setdefault(key, {})[old.metadata.name] = old
            self._wake(key)

    def service_changed(self, old: Object | None, new: Object | None) -> None:
        if (service := new or old) and service.owner("Workflow"):
            self.queue.add(service.key)

    def _wake(self, key: Key) -> None:
        """Queues a reconcile after a pause, in which a large gang's changes are gathered."""
        self.queue.add_after(key, causes.pause(self._members.count(key)))

    async def _reconcile(self, key: Key) -> None:
        members = self._members[key]
        live = [pod for pod in members if not pod.finished]
        if not live or not (owner := live[0].owner("Workflow")):
            self._vanished.pop(key, None)
            self._workflows.forget(key)
            await self._services.remove(key, "Workflow")
            return
        members = await self._finish_last_ending(key, members)
        cause, final = await self._decide(key, owner, members)
        if cause and self._context.policies.enforces(key[0]):
            if final:
                await self._endings.settle_all(members, cause)
            else:
                self.queue.add_after(key, RECHECK)
            return
        if cause:
            message = f"in Enforce mode, would end: {cause.message}"
            self._leader.events.emit(resources.PODS, live[0].metadata, "GangWouldStop", message)
        await self._endings.release_all(members)
        await self._network.recreate_unwired(key, live)
        await self._network.ensure_service(key, owner, live)

    async def _finish_last_ending(self, key: Key, members: list[Pod]) -> list[Pod]:
        """Ends the members that a final cause applies to, and returns the others.

        Those are the later attempts of members that have a retry strategy of their own, and the
        pods that defaultRetry has Argo create again.
        """
        ending = last_ending(members)
        if ending is None:
            return members
        vanished = self._vanished.get(key, {})
        for name in [name for name, pod in vanished.items() if ending.covers(pod)]:
            del vanished[name]
        covered = [pod for pod in members if ending.covers(pod)]
        await self._endings.stop_survivors(covered, ending.cause)
        await self._endings.settle_all(covered, ending.cause)
        return [pod for pod in members if not ending.covers(pod)]

    async def _decide(self, key: Key, owner: Owner, members: list[Pod]) -> Decision:
        """Returns why the gang can no longer reach its size, if it cannot."""
        vanished = self._vanished.get(key, {})
        current = latest([*vanished.values(), *(p for p in members if not is_withdrawn(p))])
        if not members or not current:
            return Decision(None, final=False)
        size, now = max(map(workflow_failures.size_of, members)), self._context.clock()
        present = [pod for pod in current if pod.metadata.name not in vanished]
        others = self._first_cause.of_vanished(p for p in current if p.metadata.name in vanished)
        failed = [p for p in current if p.metadata.name in vanished or self._has_failed(p)]
        provisional = causes.provisional(present) or workflow_failures.invalid_declaration(
            members, now
        )
        if not provisional and len(current) - len(failed) >= size:
            self._workflows.forget(key)
            return Decision(None, final=False)

        workflow = await self._workflows.follow(key, owner, self._wake)
        said = workflow_failures.failure_from_workflow(workflow, members[0], current, size, now)
        if said and not provisional:
            # The cache may still show the run before an `argo retry`.
            workflow = await self._workflows.read(key[0], owner)
            provisional = workflow_failures.failure_from_workflow(
                workflow, members[0], current, size, now
            )
        elif said and said.infrastructure and not said.pod:
            others.append(MemberFailure(said))
        if not (provisional or failed):
            await self._lone_retries.shrink_to_remaining(workflow, current, size)
            provisional = workflow_failures.parallelism_deadlock(
                workflow, key, lambda: self._unbound[owner.uid], now
            )
        if not provisional:
            due = await self._lone_retries.replacements(key[0], owner, failed)
            counts = Counts(
                minimum=size, running=len(current) - len(failed), failed=len(failed), due=due
            )
            if not (failed and decide(counts).final):
                return Decision(None, final=False)
            provisional = self._first_cause.guess(present, others)
        node_name = current[0].metadata.annotations.get(names.ARGO_NODE_NAME, "")
        if provisional and self._context.policies.enforces(key[0]):
            # Survivors go before any log is read.
            await self._endings.stop_survivors(members, provisional)
            await self._retries.on_failure(owner, node_name, current, None)
        cause, final = await self._first_cause.decide(present, provisional, others)
        if cause and cause.rule == causes.SYMPTOM:
            # The peer that was lost may have been replaced before the others crashed on it.
            replaced = self._replaced_losses(key, members, current)
            if recent := [f for f in replaced if f.cause.at >= cause.at - causes.OUTLIVED]:
                cause, final = await self._first_cause.decide(present, provisional, others + recent)
        final = final or _is_over(workflow)
        if cause and final:
            cause = await self._settle_unclear(cause, owner, current)
            await self._retries.on_failure(owner, node_name, current, cause)
        return Decision(cause, final)

    async def _settle_unclear(self, cause: Cause, owner: Owner, current: list[Pod]) -> Cause:
        """Rules on an unclear cause. If the members declare different budgets, the least holds."""
        budgets = (unclear_budget.declared_on(pod) for pod in current)
        return await unclear.settle(
            self._context,
            cause,
            current,
            owner=owner,
            steps=[pod.metadata.annotations[names.ARGO_NODE_NAME] for pod in current],
            declared=min((each for each in budgets if each is not None), default=None),
        )

    def _has_failed(self, pod: Pod) -> bool:
        return self._first_cause.of_member(pod) is not None

    def _replaced_losses(
        self, key: Key, members: list[Pod], current: list[Pod]
    ) -> list[MemberFailure]:
        """Returns the infrastructure's failures of members that have since been retried alone."""
        uids = {pod.metadata.uid for pod in current}
        pods = (*self._vanished.get(key, {}).values(), *members)
        found = self._first_cause.of_vanished(
            pod for pod in pods if pod.metadata.uid not in uids and not is_withdrawn(pod)
        )
        return [failure for failure in found if failure.cause.infrastructure]


def _waits_in_workflow(pod: Pod) -> str | None:
    """Returns the Workflow's uid, for a member that is meant to get a node and has none."""
    if not pod.awaits_node or causes.is_stopped(pod):
        return None
    owner = pod.owner("Workflow") if step_gang(pod) else None
    return owner.uid if owner else None


def _is_over(workflow: Workflow | None) -> bool:
    """Returns whether Argo will retry nothing more, so that no late report is worth a wait."""
    if workflow is None or workflow.metadata.deletion_timestamp:
        return True
    return workflow.completed or bool(workflow.spec.shutdown)


def _was_lost(deleted: Pod) -> bool:
    """Returns whether a pod's deletion cost its gang a member, unlike podGC's or `argo retry`'s."""
    if names.GANG_CAUSE in deleted.metadata.annotations:
        return False
    if deleted.status.phase == "Running" or awaits_gang(deleted):
        return held.reason(deleted) != held.Reason.RERUN
    unread = deleted.metadata.labels.get(names.ARGO_COMPLETED) != "true"
    ours_or_replaced = causes.is_stopped(deleted) or is_withdrawn(deleted)
    return deleted.finished and unread and member_state(deleted).has_failed and not ours_or_replaced
