"""Classifies each failure once, with the operator's rules and the logs that could matter.

A record is stored under a digest of the pod that it was made from. So a call to the webhook with a
forged status fills a record that no real pod ever reads.
"""

import asyncio
import contextlib
import hashlib
import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from cachetools import LRUCache, TTLCache

from regang.api import names, resources
from regang.api.policy import PolicySpec
from regang.argo import error_status, held
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.log_tail import read_tail
from regang.kube.pods import Pod
from regang.kube.retrying import retry_transient
from regang.verdict import Verdict, classify, log_containers, was_interrupted
from regang.verdict.disruptions import KARPENTER_EVENT, may_be_karpenters_deletion
from regang_controller.services.policy import Policies

log = logging.getLogger(__name__)

# The status webhook has 8 s in all, and may still have to read the Workflow.
_LOG_DEADLINE = 5.0
_REMEMBERED_BYTES = 32 << 20
_REMEMBERED_FOR = 900
_VOLCANO_EVICTS = "Evict"
_RECORDS = 20_000
# These are written to a pod after it has failed, and no rule reads them.
_BOOKKEEPING = (names.ARGO_COMPLETED, names.VERDICT, names.OUTCOME, names.GANG_CAUSE)


@dataclass(slots=True)
class _Record:
    """What has been worked out about one failure under one policy."""

    policy: PolicySpec
    log_containers: list[str] | None = None
    verdicts: dict[bytes, Verdict | None] = field(default_factory=dict)
    """By a digest of the logs and Events that were known."""


class _Event(msgspec.Struct):
    """The part of an Event that the rules read."""

    reason: str = ""
    message: str = ""


class Classifier:
    """Gives the webhook and every controller the same verdict on a pod."""

    def __init__(self, client: Client, policies: Policies, clock: Callable[[], float]) -> None:
        self._client = client
        self._policies = policies
        self._clock = clock
        self._evicted: set[str] = set()
        self._records: LRUCache[bytes, _Record] = LRUCache(_RECORDS)
        self._deletion_events: TTLCache[str, list[tuple[str, str]]] = TTLCache(
            _RECORDS, _REMEMBERED_FOR
        )
        # The tails are compressed, so that those of a large gang fit.
        self._tails: TTLCache[tuple[str, str], bytes] = TTLCache(
            _REMEMBERED_BYTES, _REMEMBERED_FOR, getsizeof=lambda tail: len(tail) + 1024
        )

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Remembers Volcano's victims, since the kubelet soon overwrites the mark on them."""
        if new is None:
            if old:
                self._evicted.discard(old.metadata.uid)
        elif (ready := new.condition("Ready")) and ready.reason == _VOLCANO_EVICTS:
            self._evicted.add(new.metadata.uid)

    def classify_cached(self, pod: Pod) -> Verdict | None:
        """Returns the verdict from the pod and the logs that have been read so far."""
        record = self._record(pod)
        tails = {
            container: self._tails[pod.metadata.uid, container]
            for container in self._log_containers(pod, record)
            if (pod.metadata.uid, container) in self._tails
        }
        return self._verdict(pod, record, tails)

    def classify_status(self, pod: Pod) -> Verdict | None:
        """Returns the verdict from the pod alone, whatever its logs say."""
        return self._verdict(pod, self._record(pod), {})

    def unread(self, pod: Pod) -> list[str]:
        """Returns the containers whose logs could change the verdict, and have not been read."""
        containers = self._log_containers(pod, self._record(pod))
        return [name for name in containers if (pod.metadata.uid, name) not in self._tails]

    async def classify_with_logs(
        self, pod: Pod, *, within: float = _LOG_DEADLINE
    ) -> Verdict | None:
        """Reads the logs and Events that could matter, for up to `within` s, then classifies."""
        reads = [self._read(pod, name) for name in self.unread(pod)]
        if may_be_karpenters_deletion(pod) and pod.metadata.uid not in self._deletion_events:
            reads.append(self._read_deletion_events(pod))
        if reads:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(within):
                    await asyncio.gather(*reads)
        return self.classify_cached(pod)

    async def read_log(self, pod: Pod, container: str) -> str:
        """Returns the last lines of a container that has ended, or "" if they cannot be read."""
        key = pod.metadata.uid, container
        if key not in self._tails:
            await self._read(pod, container)
        return _unpack(self._tails[key]) if key in self._tails else ""

    def was_interrupted(self, pod: Pod) -> bool:
        """Returns whether the pod was told to stop mid-work, even by a mark that is now gone."""
        return was_interrupted(pod, self._events(pod))

    def _events(self, pod: Pod) -> list[tuple[str, str]]:
        evicted = [(_VOLCANO_EVICTS, "")] if pod.metadata.uid in self._evicted else []
        return evicted + self._deletion_events.get(pod.metadata.uid, [])

    def _record(self, pod: Pod) -> _Record:
        key, policy = _digest(_as_it_failed(pod)), self._policies.current
        record = self._records.get(key)
        if record is None or record.policy is not policy:
            record = self._records[key] = _Record(policy)
        return record

    def _log_containers(self, pod: Pod, record: _Record) -> list[str]:
        if record.log_containers is None:
            record.log_containers = log_containers(pod, record.policy.rules)
        return record.log_containers

    def _verdict(self, pod: Pod, record: _Record, tails: dict[str, bytes]) -> Verdict | None:
        # Until a pod has ended, its verdict also depends on the time.
        if not held.has_ended(pod):
            return self._classify(pod, tails)
        known = _digest((tails, self._events(pod)))
        if known not in record.verdicts:
            record.verdicts[known] = self._classify(pod, tails)
        return record.verdicts[known]

    def _classify(self, pod: Pod, tails: dict[str, bytes]) -> Verdict | None:
        rules = self._policies.current.rules
        if pod.status.phase == "Succeeded" and self.was_interrupted(pod):
            failed = msgspec.structs.replace(pod.status, phase="Failed")
            pod = msgspec.structs.replace(pod, status=failed)
        logs = {name: _unpack(tail) for name, tail in tails.items()}
        return classify(pod, now=self._clock(), logs=logs, rules=rules, events=self._events(pod))

    async def _read(self, pod: Pod, container: str) -> None:
        try:
            tail = await read_tail(lambda query: self._fetch(pod, container, query))
        except ApiError as error:
            log.info("classifying %s without its log: %s", "/".join(pod.key), error)
            return
        if tail is None:
            log.info(
                "classifying %s without its log: its last lines are too long", "/".join(pod.key)
            )
            return
        self._tails[pod.metadata.uid, container] = zlib.compress(tail, level=1)

    async def _read_deletion_events(self, pod: Pod) -> None:
        """Reads the Event by which Karpenter says that it deleted the pod. It sets no condition."""
        uid, path = pod.metadata.uid, resources.EVENTS.path(pod.metadata.namespace)
        query = {"fieldSelector": f"involvedObject.uid={uid},reason={KARPENTER_EVENT}"}
        try:
            events = await self._client.list(path, _Event, params=query)
        except ApiError as error:
            log.info("classifying %s without its Events: %s", "/".join(pod.key), error)
            return
        # Karpenter writes the Event in the background, so one that is missing may yet come.
        if events:
            self._deletion_events[uid] = [(event.reason, event.message) for event in events[:1]]

    @retry_transient(5)
    async def _fetch(self, pod: Pod, container: str, query: dict[str, str]) -> bytes:
        path = resources.PODS.path(*pod.key, "log")
        # A followed log ends only with its container, so no false status gets a running one read.
        query = query | {"container": container, "follow": "true"}
        return await self._client.request("GET", path, params=query)


def _unpack(tail: bytes) -> str:
    return zlib.decompress(tail).decode(errors="replace")


def _as_it_failed(pod: Pod) -> Pod:
    """Returns the pod without what the API server, Argo and we add once its kubelet has spoken."""
    pod, replace = error_status.original(pod), msgspec.structs.replace
    labels, annotations = (
        {key: value for key, value in each.items() if key not in _BOOKKEEPING}
        for each in (pod.metadata.labels, pod.metadata.annotations)
    )
    metadata = replace(
        pod.metadata, resource_version="", finalizers=(), labels=labels, annotations=annotations
    )
    conditions = tuple(each for each in pod.status.conditions if each.type != names.HELD)
    return replace(pod, metadata=metadata, status=replace(pod.status, conditions=conditions))


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value)).digest()
