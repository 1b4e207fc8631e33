"""Follows a gang's binds from the decision to the API server's last answer."""

import functools
from collections.abc import Callable

from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.decisions import Bind
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.queue.queue import SchedulingQueue
from regang_controller.scheduler.writers.binder import BindRequest
from regang_controller.scheduler.writers.writers import Writers

# For this long after a refusal, a namespace's gangs are dry-run before any member is bound.
_DRY_RUN_FOR = 600.0


class BindTracker:
    """Hands placements to the binder, and takes back whatever it could not bind."""

    def __init__(
        self,
        cache: SchedulerCache,
        queue: SchedulingQueue,
        event_queue: EventQueue,
        writers: Writers,
        clock: Callable[[], float],
        on_bound: Callable[[PodGroupInfo], None],
    ) -> None:
        self._on_bound = on_bound
        self._cache = cache
        self._queue = queue
        self._event_queue = event_queue
        self._writers = writers
        self._clock = clock
        self._refused_at: dict[str, float] = {}
        """When each namespace last had a bind refused."""
        self._node_generation: dict[str, int] = {}
        """For each node, the number of the last event that could spoil a placement on it."""

    def start(self, gang: PodGroupInfo, bind: Bind) -> None:
        planned_at = self._event_queue.absorbed
        refused_at = self._refused_at.get(gang.key.namespace)
        wary = refused_at is not None and self._clock() < refused_at + _DRY_RUN_FOR
        conclude = functools.partial(self._conclude, gang, gang.version, bind.left_over)
        gang.binding = len(bind.placed)
        self._writers.binder.submit(
            BindRequest(
                [(each.pod, self._cache.table.names[each.row]) for each in bind.placed],
                stale=lambda node: self._node_generation.get(node, 0) > planned_at,
                done=lambda request: self._event_queue.post(conclude, request),
                together=gang.minimum > 1,
                dry_run=wary and len(bind.placed) > 1,
            )
        )

    def invalidate(self, node: str) -> None:
        """Stops the unsent binds to the node, because of the event that was posted last."""
        self._node_generation[node] = self._event_queue.posted

    def forget_node_generations(self) -> None:
        """Drops the record of changed nodes, once no bind and no event is pending."""
        if not self._writers.binder.requests and not self._event_queue:
            self._node_generation.clear()

    def _conclude(
        self,
        gang: PodGroupInfo,
        version: int,
        left_over: bool,
        request: BindRequest,
    ) -> None:
        gang.binding = 0
        if request.unbound:
            self._take_back(gang, request)
        else:
            gang.partially_bound, gang.partial_since = False, None
            self._on_bound(gang)
            first = request.places[0][0].metadata
            self._writers.status_updater.scheduled(first, _announcement(gang, request))
        if request.unbound or left_over or gang.version != version:
            self._queue.activate(gang)

    def _take_back(self, gang: PodGroupInfo, request: BindRequest) -> None:
        now, cache = self._clock(), self._cache
        gang.partially_bound |= len(request.unbound) < len(request.places)
        for pod in request.unbound:
            uid = pod.metadata.uid
            if (pod_info := cache.pod_infos.get(uid)) and not pod_info.pod.spec.node_name:
                cache.remove_pod(uid)
        for uid, (node, text) in request.refused.items():
            gang.note_refusal(uid, text, now, node)
        if request.refused:
            recent = {k: at for k, at in self._refused_at.items() if now < at + _DRY_RUN_FOR}
            self._refused_at = recent | {gang.key.namespace: now}


def _announcement(gang: PodGroupInfo, request: BindRequest) -> str:
    nodes = list(dict.fromkeys(node for _, node in request.places))
    where = ", ".join(nodes[:8]) + (f" and {len(nodes) - 8} more nodes" if len(nodes) > 8 else "")
    count = len(request.places)
    return (
        f"{gang.title}bound {count} pod{'s' * (count > 1)} to {where}"
        if gang.title
        else f"Bound to {where}"
    )
