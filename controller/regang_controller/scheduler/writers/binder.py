"""Posts Bindings, many at once, and retries each until its outcome is certain."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from regang.api.resources import PODS
from regang.kube.backoff import exponential
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.pods import Pod
from regang_controller.scheduler import metrics

log = logging.getLogger(__name__)

_IN_FLIGHT = 32
_SLOW = 1.0
_TRIES_ON_500 = 8
_BOUND = metrics.BINDS.labels("bound")

# An autoscaler that moves one member to save a node would cost the whole gang its run.
KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


@dataclass(eq=False, slots=True)
class BindRequest:
    """One gang's binds."""

    places: list[tuple[Pod, str]]
    stale: Callable[[str], bool]
    """Whether that node has changed since the plan."""
    done: Callable[[BindRequest], None]
    together: bool
    dry_run: bool = False
    """Dry-run them all first, since this namespace has had a bind refused."""
    unbound: list[Pod] = field(default_factory=list)
    refused: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The node and the API server's words, by uid."""
    unanswered: int = 0


class Binder:
    """Sends the binds of all gangs through one pool of workers."""

    def __init__(self, client: Client, on_room: Callable[[], None]) -> None:
        self._client = client
        self._on_room = on_room
        self._queue: deque[tuple[BindRequest, Pod, str]] = deque()
        self._workers: dict[asyncio.Task[None], float] = {}
        """When each began its present request."""
        self._wanted = asyncio.Event()
        self.requests: set[BindRequest] = set()

    @property
    def busy(self) -> bool:
        return bool(self._queue) or self._responsive_workers() > 0

    @property
    def full(self) -> bool:
        """Whether so many binds are queued that further placements would only go stale."""
        return len(self._queue) >= 2 * _IN_FLIGHT

    def submit(self, request: BindRequest) -> None:
        self.requests.add(request)
        request.unanswered = len(request.places)
        self._queue.extend((request, pod, node) for pod, node in request.places)
        if len(self._workers) < _IN_FLIGHT or len(self._queue) == request.unanswered:
            self._wanted.set()

    async def run(self) -> None:
        """Starts workers as needed. One that hangs, as on a dead webhook, stops counting."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wanted.clear()
                for _ in range(min(_IN_FLIGHT - self._responsive_workers(), len(self._queue))):
                    self._workers[tasks.create_task(self._work())] = time.monotonic()
                timer = asyncio.get_running_loop().call_later(_SLOW / 4, self._wanted.set)
                if not self._queue:
                    timer.cancel()
                await self._wanted.wait()
                timer.cancel()

    def _responsive_workers(self) -> int:
        since = time.monotonic() - _SLOW
        return sum(began > since for began in self._workers.values())

    async def _work(self) -> None:
        me = asyncio.current_task()
        assert me is not None
        while self._queue:
            began = self._workers[me] = time.monotonic()
            request, pod, node = self._queue.popleft()
            if len(self._queue) == _IN_FLIGHT:
                self._on_room()
            await self._send(request, pod, node)
            if time.monotonic() - began > _SLOW and self._responsive_workers() >= _IN_FLIGHT:
                break
        del self._workers[me]

    async def _send(self, request: BindRequest, pod: Pod, node: str) -> None:
        if pod is request.places[0][0] and any(request.stale(each) for _, each in request.places):
            request.unbound.append(pod)
        elif request.unbound or request.stale(node):
            # Whatever stopped one member calls for a new plan for those not yet sent.
            request.unbound.append(pod)
        elif refusal := await self._bind(request, pod, node):
            log.info("cannot bind %s to %s: %s", "/".join(pod.key), node, refusal)
            metrics.BINDS.labels("refused").inc()
            request.refused[pod.metadata.uid] = node, refusal
            request.unbound.append(pod)
        request.unanswered -= 1
        if request.unanswered:
            return
        if request.dry_run and not request.unbound:
            request.dry_run = False
            self.submit(request)
            return
        if request.dry_run:
            request.unbound = [each for each, _ in request.places]
        self.requests.remove(request)
        request.done(request)

    async def _bind(self, request: BindRequest, pod: Pod, node: str) -> str | None:
        """A refusal, or None if the pod is bound or gone, which the watch will show."""
        meta = pod.metadata
        metadata: dict[str, object] = {"name": meta.name, "uid": meta.uid}
        if request.together:
            metadata["annotations"] = {
                k: v for k, v in KEEP_NODE.items() if k not in meta.annotations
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
                    path, binding, params={"dryRun": "All"} if request.dry_run else None
                )
            except ApiError as error:
                failures += 1
                # With no answer it may have been applied, or may yet be: the room stays taken.
                final = not error.transient or (error.status == 500 and failures >= _TRIES_ON_500)
                waits = await self._still_waits(pod) if final else None
                if waits is not None:
                    return error.message if waits else None
                metrics.BINDS.labels("retried").inc()
                await asyncio.sleep(exponential(failures, base=0.025, cap=2))
            else:
                _BOUND.inc(not request.dry_run)
                return None

    async def _still_waits(self, pod: Pod) -> bool | None:
        try:
            now = await self._client.find(PODS.path(*pod.key), Pod)
        except ApiError:
            return None
        return now is not None and now.metadata.uid == pod.metadata.uid and not now.spec.node_name
