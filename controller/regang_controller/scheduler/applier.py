"""Carries out the cycle's decisions. Nothing else turns a decision into an effect."""

from collections.abc import Collection

from regang.groups.membership import scheduling_key
from regang.kube.pods import Pod
from regang_controller.scheduler.argo_hooks import is_steered_retry
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.decisions import (
    Bind,
    Decision,
    Done,
    HandBack,
    Preempt,
    Provision,
    Wait,
)
from regang_controller.scheduler.queue.queue import SchedulingQueue
from regang_controller.scheduler.view import View
from regang_controller.scheduler.writers import evictor
from regang_controller.scheduler.writers.binds import BindTracker
from regang_controller.scheduler.writers.writers import Writers

_PREEMPTED = "regang: preempted to make room for pods of higher priority"


class Applier:
    """Updates the cache, the queue and the reservations, and gives the writers their work."""

    def __init__(
        self, view: View, queue: SchedulingQueue, writers: Writers, binds: BindTracker
    ) -> None:
        self._view = view
        self._queue = queue
        self._writers = writers
        self._binds = binds

    def apply(self, gang: PodGroupInfo, decision: Decision, now: float) -> None:
        writers = self._writers
        gang.yielding = None
        match decision:
            case Bind():
                self._view.cache.assume(decision.placed)
                self._view.reservations.on_binding(gang)
                self._stop_waiting(gang)
                self._binds.start(gang, decision)
            case Preempt():
                self.evict(decision.victims, evictor.PREEMPTED, _PREEMPTED)
                self._wait(gang, decision, now)
            case Provision():
                self._wait(gang, decision, now)
                writers.pre_binder.start(gang, decision.pre_binds, decision.until)
            case Wait():
                self._wait(gang, decision, now)
            case HandBack(pod):
                self.forget(gang)
                writers.fallback.hand_back(pod)
            case Done():
                self.forget(gang)

    def forget(self, gang: PodGroupInfo) -> None:
        """Drops all that is kept for a gang while it waits."""
        self._view.reservations.withdraw(gang)
        self._stop_waiting(gang)

    def _stop_waiting(self, gang: PodGroupInfo) -> None:
        writers = self._writers
        self._queue.forget(gang)
        self._view.nominator.put(gang, None)
        self._give_back(gang, ())
        writers.status_updater.forget(gang)

    def _give_back(self, gang: PodGroupInfo, keeping: Collection[PodInfo]) -> None:
        """Ends the gang's pre-binds, and frees what its unplaced pods hold, but for those."""
        cache, kept = self._view.cache, {each.pod.metadata.uid for each in keeping}
        pending = gang.active.keys() - kept if gang.unbound > len(kept) else ()
        pods = [gang.active[uid] for uid in pending if uid not in cache.pod_infos]
        self._writers.pre_binder.stop(gang)
        self._writers.pre_binder.give_back(cache.filters, pods)

    def _wait(self, gang: PodGroupInfo, wait: Wait, now: float) -> None:
        view, queue, writers = self._view, self._queue, self._writers
        retry_at = list(wait.retry_at)
        gang.yielding = wait.yielding
        if not writers.pre_binder.awaited_by(gang):
            provisioned = wait.nomination if isinstance(wait, Provision) else None
            self._give_back(gang, provisioned.places if provisioned else ())
        if wait.futile:
            queue.active.note_futile(gang.key.namespace)
        if wait.nomination and wait.nomination.places:
            view.reservations.follow(gang, wait.nomination, now)
        elif wait.release_reservation:
            view.reservations.withdraw(gang)
        elif wait.reserve and (again := view.reservations.request(gang, wait.reserve, now)):
            retry_at.append(again)
        if wait.report:
            writers.status_updater.report(gang, wait.report)
        if wait.no_room:
            queue.unschedulable.add(gang, wait.no_room)
            if is_steered_retry(gang):
                queue.steered_retries[gang] = None
        elif wait.filter_name:
            queue.unschedulable.add_for_filter(gang, wait.filter_name)
        if wait.timeout:
            self.evict(*wait.timeout)
        view.nominator.put(gang, wait.nomination)
        queue.activate_at(gang, min(retry_at, default=None))

    def evict(self, pods: Collection[Pod], reason: str, message: str) -> None:
        """Ends the pods, and stops counting them as members of their gangs."""
        gangs = self._view.gangs
        for pod in pods:
            self._writers.evictor.evict(pod, reason, message)
            if gangs.is_ours(pod) and (gang := gangs.by_key.get(scheduling_key(pod))):
                gang.deactivate(pod.metadata.uid)
                gang.version += 1
                self._queue.activate(gang)
