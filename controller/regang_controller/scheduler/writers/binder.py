"""Posting Bindings: many at once, and each until its fate is certain."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from regang.api.resources import PODS
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.pods import Pod
from regang_controller.scheduler import metrics

log = logging.getLogger(__name__)

_IN_FLIGHT = 32
_SLOW = 1.0
_PATIENCE = 8
_BOUND = metrics.BINDS.labels("bound")

# An autoscaler that moves one member to save a node would cost the whole gang its run.
_KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


@dataclass(eq=False, slots=True)
class BindRequest:
    """One gang's binds."""

    places: list[tuple[Pod, str]]
    stale: Callable[[str], bool]
    """Whether that node has changed since the plan."""
    done: Callable[["BindRequest"], None]
    together: bool
    dry_run: bool = False
    """Dry-run them all first, since this namespace has had a bind refused."""
    unbound: list[Pod] = field(default_factory=list)
    refused: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The node and the API server's words, by uid."""
    unanswered: int = 0


class Binder:
    def __init__(self, client: Client, on_room: Callable[[], None]) -> None:
        self._client = client
        self._on_room = on_room
        self._queue: deque[tuple[BindRequest, Pod, str]] = deque()
        self._workers: dict[asyncio.Task[None], float] = {}
        """When each began its present request."""
        self._wanted = asyncio.Event()
        self.orders: set[BindRequest] = set()

    @property
    def busy(self) -> bool:
        return bool(self._queue) or self._prompt() > 0

    @property
    def full(self) -> bool:
        """Plans made further ahead than this would only go stale."""
        return len(self._queue) >= 2 * _IN_FLIGHT

    def submit(self, order: BindRequest) -> None:
        self.orders.add(order)
        order.unanswered = len(order.places)
        self._queue.extend((order, pod, node) for pod, node in order.places)
        if len(self._workers) < _IN_FLIGHT or len(self._queue) == order.unanswered:
            self._wanted.set()

    async def run(self) -> None:
        """Requests that hang, as on a dead admission webhook, stop counting against the rest."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wanted.clear()
                for _ in range(min(_IN_FLIGHT - self._prompt(), len(self._queue))):
                    self._workers[tasks.create_task(self._work())] = time.monotonic()
                timer = asyncio.get_running_loop().call_later(_SLOW / 4, self._wanted.set)
                if not self._queue:
                    timer.cancel()
                await self._wanted.wait()
                timer.cancel()

    def _prompt(self) -> int:
        since = time.monotonic() - _SLOW
        return sum(began > since for began in self._workers.values())

    async def _work(self) -> None:
        me = asyncio.current_task()
        assert me is not None
        while self._queue:
            began = self._workers[me] = time.monotonic()
            order, pod, node = self._queue.popleft()
            if len(self._queue) == _IN_FLIGHT:
                self._on_room()
            await self._carry_out(order, pod, node)
            if time.monotonic() - began > _SLOW and self._prompt() >= _IN_FLIGHT:
                break
        del self._workers[me]

    async def _carry_out(self, order: BindRequest, pod: Pod, node: str) -> None:
        if pod is order.places[0][0] and any(order.stale(each) for _, each in order.places):
            order.unbound.append(pod)
        elif order.unbound or order.stale(node):
            # Whatever stopped one member calls for a new plan for those not yet sent.
            order.unbound.append(pod)
        elif refusal := await self._bind(order, pod, node):
            log.info("cannot bind %s to %s: %s", "/".join(pod.key), node, refusal)
            metrics.BINDS.labels("refused").inc()
            order.refused[pod.metadata.uid] = node, refusal
            order.unbound.append(pod)
        order.unanswered -= 1
        if order.unanswered:
            return
        if order.dry_run and not order.unbound:
            order.dry_run = False
            self.submit(order)
            return
        if order.dry_run:
            order.unbound = [each for each, _ in order.places]
        self.orders.remove(order)
        order.done(order)

    async def _bind(self, order: BindRequest, pod: Pod, node: str) -> str | None:
        """A refusal, or None if the pod is bound or gone, which the watch will show."""
        meta = pod.metadata
        metadata: dict[str, object] = {"name": meta.name, "uid": meta.uid}
        if order.together:
            metadata["annotations"] = {
                k: v for k, v in _KEEP_NODE.items() if k not in meta.annotations
            }
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"name": node},
        }
        path = PODS.path(meta.namespace, meta.name, "binding")
        failures = 0
        while True:
            try:
                await self._client.create(
                    path, binding, params={"dryRun": "All"} if order.dry_run else None
                )
            except ApiError as error:
                failures += 1
                # With no answer it may have been applied, or may yet be: the room stays taken.
                final = not error.transient or (error.status == 500 and failures >= _PATIENCE)
                waits = await self._still_waits(pod) if final else None
                if waits is not None:
                    return error.message if waits else None
                metrics.BINDS.labels("retried").inc()
                await asyncio.sleep(min(0.025 * 2 ** min(failures, 7), 2))
            else:
                _BOUND.inc(not order.dry_run)
                return None

    async def _still_waits(self, pod: Pod) -> bool | None:
        try:
            now = await self._client.find(PODS.path(*pod.key), Pod)
        except ApiError:
            return None
        return now is not None and now.metadata.uid == pod.metadata.uid and not now.spec.node_name
