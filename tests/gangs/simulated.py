"""Runs the gang controllers and the status webhook on a fake clock, with objects in memory.

Time moves only when every task is waiting, so a test of an hour's timeout takes no time.
"""

import asyncio
import copy
import itertools
import selectors
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

import msgspec

from regang.api import resources
from regang.dra_caches import DraCaches
from regang.groups.reservation_names import reservation_name
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Object, timestamp
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.context import Context, LeaderContext
from regang_controller.controllers import gangs
from regang_controller.services import stopping
from regang_controller.services.classifier import Classifier
from regang_controller.services.failed_nodes import FailedNodeCache
from regang_controller.services.policy import Policies
from regang_controller.services.quota.admission import QuotaAdmission
from regang_controller.services.retry_predictor import RetryPredictor
from regang_controller.settings import Settings
from regang_controller.webhooks import pod_status

START = 1_700_000_000
NAMESPACE = "team"


class _Skipping(selectors.DefaultSelector):
    """Moves the clock on where a real selector would wait."""

    elapsed = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.elapsed += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipping = _Skipping()
        super().__init__(self._skipping)

    def time(self):
        return self._skipping.elapsed


def now():
    return START + asyncio.get_running_loop().time()


async def sleep_until(seconds):
    """Waits until that many seconds after the start of the test."""
    await asyncio.sleep(START + seconds - now())


def _merged(old, patch):
    """Applies a merge patch, in which conditions merge by type as in a strategic one."""
    new = dict(old)
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        elif key == "conditions":
            new[key] = list({each["type"]: each for each in [*new.get(key, ()), *value]}.values())
        else:
            new[key] = _merged(new.get(key, {}), value) if isinstance(value, dict) else value
    return new


class Room:
    """Stands in for the scheduler, and takes `delay` seconds to nominate a retry's placeholders."""

    def __init__(self):
        self.delay, self.kept = 0, {}

    def holders(self):
        return self.kept

    async def restored(self):
        return self.kept

    async def keep(self, holder, members):
        await asyncio.sleep(self.delay)
        self.kept[reservation_name(members[0])] = holder

    def release(self, name):
        self.kept.pop(name, None)


class Cluster(Client):
    """An API server's objects, by plural and name, in one namespace. Selectors are ignored."""

    def __init__(self):
        self.room = Room()
        self.objects = {}
        self.logs = {}
        self.calls = Counter()
        self.created_at = []
        """The time of each attempt to create a pod."""
        self.refusal = None
        """The error with which pods are refused."""
        self.pod_watch_lag = 0.0
        self._versions = itertools.count(1)
        self._watches = {}
        namespaces = Cache(self, resources.NAMESPACES.path(), Object)
        policies = Policies(self, namespaces)
        policies.installed = True
        dra = DraCaches(self)
        self.context = Context(
            settings=Settings(),
            client=self,
            pods=Cache(self, resources.PODS.path(), Pod),
            nodes=Cache(self, resources.NODES.path(), Node),
            namespaces=namespaces,
            dra=dra,
            policies=policies,
            classifier=Classifier(self, policies, now),
            failed_nodes=FailedNodeCache(),
            quotas=QuotaAdmission(Settings(), self, policies, dra, now),
            clock=now,
        )
        self._predictor = RetryPredictor(self, policies)

    def all(self, plural):
        return list(self.objects.get(plural, {}).values())

    def one(self, plural, name):
        return self.objects[plural][name]

    def add(self, plural, item):
        given = {"uid": f"uid-{next(self._versions)}", "creationTimestamp": timestamp(now())}
        given |= {"namespace": NAMESPACE} if plural != "nodes" else {}
        defaults = {"status": {"phase": "Pending"}} if plural == "pods" else {}
        return self._store(plural, defaults | item | {"metadata": given | item["metadata"]})

    def change(self, plural, name, patch):
        return self._store(plural, _merged(self.one(plural, name), patch))

    async def report(self, name, status):
        """Writes a pod's status as its kubelet would, through the status webhook."""
        await self.patch(resources.PODS.path(NAMESPACE, name, "status"), {"status": status})

    async def request(self, method, path, body=None, *, params=None, **_):
        await asyncio.sleep(0)
        plural, name, subresource = self._parse(path)
        self.calls[method, plural, subresource] += 1
        if method == "POST":
            if plural == "pods":
                self.created_at.append(now() - START)
                if self.refusal:
                    raise self.refusal
            return msgspec.json.encode(self.add(plural, body))
        if not name:
            listed = {"metadata": {"resourceVersion": "1"}, "items": self.all(plural)}
            return msgspec.json.encode(listed)
        if (stored := self.objects.get(plural, {}).get(name)) is None:
            raise ApiError(404, "not found")
        if subresource == "log":
            return self.logs.get(name, "").encode()
        if method == "DELETE":
            self._notify(plural, "DELETED", self.objects[plural].pop(name))
        elif method == "PATCH":
            stored = await self._patch(plural, stored, body, subresource)
        return msgspec.json.encode(stored)

    @asynccontextmanager
    async def stream(self, path, **_):
        plural = self._parse(path)[0]
        events = self._of(plural)

        async def lines():
            while True:
                at, line = await events.get()
                if plural == "pods" and (lag := at + self.pod_watch_lag - now()) > 0:
                    await asyncio.sleep(lag)
                yield line

        yield lines()

    async def _patch(self, plural, stored, patch, subresource):
        version = stored["metadata"]["resourceVersion"]
        if patch.get("metadata", {}).get("resourceVersion", version) != version:
            raise ApiError(409, "the object has been modified")
        new = _merged(stored, patch)
        if (plural, subresource) == ("pods", "status"):
            new = copy.deepcopy(new)
            await pod_status.review(self.context, self._predictor, new, stored)
            if (fresh := self.one(plural, new["metadata"]["name"])) is not stored:
                return await self._patch(plural, fresh, patch, subresource)
        return stored if new == stored else self._store(plural, new)

    def _store(self, plural, item):
        item = _merged(item, {"metadata": {"resourceVersion": str(next(self._versions))}})
        self.objects.setdefault(plural, {})[item["metadata"]["name"]] = item
        self._notify(plural, "MODIFIED", item)
        return item

    def _notify(self, plural, kind, item):
        line = msgspec.json.encode({"type": kind, "object": item}) + b"\n"
        self._of(plural).put_nowait((now(), line))

    def _of(self, plural):
        return self._watches.setdefault(plural, asyncio.Queue())

    @staticmethod
    def _parse(path):
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        parts = parts[2:] if parts[0] == "namespaces" else parts
        return (*parts, "", "")[:3]


def run(scenario):
    """Awaits `scenario(cluster)` while the gang controllers run, and returns its result."""

    async def main():
        cluster = Cluster()
        events = SimpleNamespace(emit=lambda *_, **__: None)
        leader = LeaderContext(context=cluster.context, client=cluster, events=events)
        loops = (
            cluster.context.pods.run(),
            cluster.context.nodes.run(),
            gangs.run(leader, cluster.room),
        )
        tasks = [asyncio.create_task(each) for each in loops]
        await asyncio.sleep(0.01)
        try:
            return await scenario(cluster)
        finally:
            for task in tasks:
                task.cancel()

    fake_time = mock.patch.object(stopping, "time", SimpleNamespace(time=now))
    with fake_time, asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(main())
