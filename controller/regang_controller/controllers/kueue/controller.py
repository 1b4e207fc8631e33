"""Closes a gang's pod group once no retry will need its quota, and notes when Kueue admitted it."""

import math

from regang.api import names, resources
from regang.api.model import seconds
from regang.argo.recreate import recreate
from regang.groups import causes, kueue
from regang.groups.kueue import Group
from regang.groups.members import is_live
from regang.groups.reservation_names import reservation_name
from regang.groups.step_members import step_gang
from regang.kube.cache import Cache
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.meta import Key, Owner
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.gang.types import Gang
from regang_controller.controllers.kueue import decisions
from regang_controller.runtime.index import Index
from regang_controller.runtime.recreation_limiter import RecreationLimiter
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.scheduler.reservation.retry_room import RetryRoom
from regang_controller.services import stopping
from regang_controller.services.workflow_cache import WorkflowCache

_RECREATIONS = 5
_RECHECK = 5.0


class KueueReconciler:
    """Reconciles all attempts at one gang together. It needs no access to Kueue's own objects."""

    def __init__(
        self, leader: LeaderContext, gangs: Cache[Gang], workflows: WorkflowCache, room: RetryRoom
    ) -> None:
        self.queue: WorkQueue[Key] = WorkQueue("kueue", self._reconcile)
        self._leader = leader
        self._client = leader.client
        self._clock = leader.context.clock
        self._gangs = gangs
        self._workflows = workflows
        self._room = room
        self._members: Index[Key, Pod] = Index(_step_if_managed)
        self._recreations = RecreationLimiter(_RECREATIONS)
        # For each group that waits for a retry: the patience in force, and when it runs out.
        self._waits: dict[Key, dict[str, tuple[float, float]]] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for key in self._members.update(old, new):
            self.queue.add_after(key, causes.pause(self._members.count(key)))

    async def _reconcile(self, key: Key) -> None:
        members = self._members[key]
        groups = kueue.groups_of(members)
        spent, waits = [], {}
        for group in (each for each in groups if not each.closed):
            if decisions.is_superseded(group, groups):
                spent.append(group)
            elif any(map(is_live, group.pods)):
                self._release_room_if_queued(key, group)
                await self._note_admission(group)
            elif wait := await self._wait_for_retry(key, group):
                waits[group.name] = wait
            else:
                spent.append(group)
        if waits:
            self._waits[key] = waits
        else:
            self._waits.pop(key, None)
            self._workflows.forget(key)

        # Every pod gets the mark, since any of them may be deleted.
        spent += [group for group in groups if any(map(kueue.is_unretriable, group.pods))]
        for group in spent:
            await stopping.for_each(group.pods, self._mark_unretriable)
        for group in groups:
            going = decisions.finalizers_to_remove(group, self._clock())
            await stopping.for_each(going, self._remove_finalizer)
            stranded = [pod for pod in group.pods if decisions.is_stranded(pod, group)]
            await stopping.for_each(stranded, self._replace)
        await stopping.for_each(filter(_missed_webhook, members), self._replace)
        if waits or any(pod.metadata.deletion_timestamp and not pod.finished for pod in members):
            self.queue.add_after(key, _RECHECK)

    async def _wait_for_retry(self, key: Key, group: Group) -> tuple[float, float] | None:
        """Returns the group's patience and when it runs out, or None if it has."""
        owner, node_name = self._step_of(group)
        workflow = await self._workflows.follow(key, owner, self.queue.add) if owner else None
        backoff = seconds(self._leader.context.policies.current.reservations.retry_duration)
        now, patience = self._clock(), decisions.patience(workflow, node_name, group, backoff)
        wait = self._waits.get(key, {}).get(group.name)
        if wait is None or wait[0] != patience:
            wait = patience, now + patience
        return wait if now < wait[1] else None

    def _step_of(self, group: Group) -> tuple[Owner | None, str]:
        """Returns the Workflow and the Argo node of the group's latest attempt."""
        steps = []
        for pod in group.pods:
            created = pod.metadata.creation_timestamp or ""
            if step_gang(pod):
                node_name = pod.metadata.annotations[names.ARGO_NODE_NAME]
                steps.append((created, node_name, pod.owner("Workflow")))
            elif (ref := pod.owner("Gang")) and (gang := self._gangs.get(pod.key[0], ref.name)):
                steps.append((created, gang.node_name, gang.owner("Workflow")))
        _, node_name, owner = max(steps, key=lambda step: step[:2], default=("", "", None))
        return owner, node_name

    def _release_room_if_queued(self, key: Key, group: Group) -> None:
        """Gives up a retry's reserved nodes, which the gangs ahead of it in the queue may need."""
        if (due := decisions.admission_due(group)) is None:
            return
        if (left := due - self._clock()) > 0:
            self.queue.add_after(key, left)
        else:
            self._room.release(reservation_name(group.pods[0]))

    async def _note_admission(self, group: Group) -> None:
        """Starts the clock of the schedule timeout. One member carries the time for all."""
        waiting = [pod for pod in group.pods if pod.awaits_node]
        if not waiting or any(map(kueue.is_queued, waiting)):
            return
        if kueue.waiting_since(waiting, 0) is None:
            stamp = {names.ADMITTED_AT: str(math.ceil(self._clock()))}
            await self._patch(min(waiting, key=lambda pod: pod.key), {"annotations": stamp})

    async def _mark_unretriable(self, pod: Pod) -> None:
        if not kueue.is_unretriable(pod):
            await self._patch(pod, {"annotations": {kueue.RETRIABLE: "false"}})

    async def _remove_finalizer(self, pod: Pod) -> None:
        await self._patch(pod, {"$deleteFromPrimitiveList/finalizers": [names.KUEUE_FINALIZER]})

    async def _replace(self, pod: Pod) -> None:
        """Argo creates a deleted step's pod again. A Gang ends as Error, and is retried."""
        subject = (pod.key, pod.metadata.labels.get(names.SERVICE))
        if not self._recreations.allows(subject):
            message = "regang's webhook could not put this pod into its gang's Workload"
            self._leader.events.emit(resources.PODS, pod.metadata, "GangNotQueued", message)
        elif await recreate(self._client, pod):
            self._recreations.spend(subject, pod.metadata.uid)

    async def _patch(self, pod: Pod, metadata: dict[str, object]) -> None:
        patch = {"metadata": metadata | {"uid": pod.metadata.uid}}
        with ignore_status(404):
            await self._client.patch(resources.PODS.path(*pod.key), patch, content_type=STRATEGIC)


def _step_if_managed(pod: Pod) -> Key | None:
    return kueue.step_key(pod) if kueue.is_managed(pod) else None


def _missed_webhook(pod: Pod) -> bool:
    """The other controllers see to a Gang's members, and to steps that missed every webhook."""
    labels = pod.metadata.labels
    is_wired_step = names.SERVICE in labels and step_gang(pod) is not None
    return is_wired_step and pod.awaits_node and kueue.GROUP not in labels
