"""Verdicts with the operator's rules, and with a log's tail where it could matter."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

import msgspec
from cachetools import TTLCache

from regang.api import resources
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.pods import Pod
from regang.kube.retrying import retry_transient
from regang.verdict import Verdict, classify, log_containers, was_interrupted
from regang_controller.services.policy import Policies

log = logging.getLogger(__name__)

_LOG_DEADLINE = 2.0
# The server counts its byte limit from the first line, so it must be loose to reach the last.
_READ_BYTES = 4 << 20
# A followed log ends only with its container, so no false status gets a running one read.
_TAIL = {"tailLines": "300", "limitBytes": str(_READ_BYTES), "follow": "true"}
_KEPT_BYTES = 64 << 10
_REMEMBERED_BYTES = 32 << 20
_REMEMBERED_FOR = 900
_VOLCANO_EVICTS = "Evict"


class Classifier:
    def __init__(self, client: Client, policies: Policies, clock: Callable[[], float]) -> None:
        self._client = client
        self._policies = policies
        self._clock = clock
        self._evicted: set[str] = set()
        # Logs and not verdicts are kept, so that no call to the webhook can plant a conclusion.
        self._tails: TTLCache[tuple[str, str], str] = TTLCache(
            _REMEMBERED_BYTES, _REMEMBERED_FOR, getsizeof=lambda tail: len(tail) + 1024
        )

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Volcano marks its victim in the Ready condition, which the kubelet soon overwrites."""
        if new is None:
            if old:
                self._evicted.discard(old.metadata.uid)
        elif (ready := new.condition("Ready")) and ready.reason == _VOLCANO_EVICTS:
            self._evicted.add(new.metadata.uid)

    def classify_cached(self, pod: Pod) -> Verdict | None:
        """The verdict from the pod and the logs that have been read so far."""
        tails = {
            container: self._tails[pod.metadata.uid, container]
            for container in log_containers(pod, self._policies.current.rules)
            if (pod.metadata.uid, container) in self._tails
        }
        return self._classify(pod, tails)

    def classify_status(self, pod: Pod) -> Verdict | None:
        return self._classify(pod, {})

    def unread(self, pod: Pod) -> list[str]:
        """Returns the containers whose logs could change the verdict, and have not been read."""
        containers = log_containers(pod, self._policies.current.rules)
        return [name for name in containers if (pod.metadata.uid, name) not in self._tails]

    async def classify_with_logs(
        self, pod: Pod, *, within: float = _LOG_DEADLINE
    ) -> Verdict | None:
        unread = self.unread(pod)
        if unread:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(within):
                    await asyncio.gather(*(self._read(pod, name) for name in unread))
        return self.classify_cached(pod)

    def was_interrupted(self, pod: Pod) -> bool:
        """Returns whether the pod was told to stop mid-work, even by a mark that is now gone."""
        return was_interrupted(pod, self._events(pod))

    def _events(self, pod: Pod) -> list[tuple[str, str]]:
        return [(_VOLCANO_EVICTS, "")] if pod.metadata.uid in self._evicted else []

    def _classify(self, pod: Pod, tails: dict[str, str]) -> Verdict | None:
        rules = self._policies.current.rules
        if pod.status.phase == "Succeeded" and self.was_interrupted(pod):
            failed = msgspec.structs.replace(pod.status, phase="Failed")
            pod = msgspec.structs.replace(pod, status=failed)
        return classify(pod, now=self._clock(), logs=tails, rules=rules, events=self._events(pod))

    async def _read(self, pod: Pod, container: str) -> None:
        try:
            tail = await self._fetch(pod, container)
        except ApiError as error:
            log.info("judging %s without its log: %s", "/".join(pod.key), error)
            return
        if len(tail) >= _READ_BYTES:
            log.info("judging %s without its log: its last lines are too long", "/".join(pod.key))
            return
        self._tails[pod.metadata.uid, container] = tail[-_KEPT_BYTES:].decode(errors="replace")

    @retry_transient(5)
    async def _fetch(self, pod: Pod, container: str) -> bytes:
        path = resources.PODS.path(*pod.key, "log")
        return await self._client.request("GET", path, params=_TAIL | {"container": container})
