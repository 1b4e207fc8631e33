"""The order of a gang's claim writes, another scheduler's and the binds, on a fake clock."""

import asyncio
from types import SimpleNamespace

import msgspec

from regang.kube.dra import ResourceClaim
from regang.kube.errors import ApiError
from tests.scheduler import device_kit as dk
from tests.scheduler.kit import gang, pod
from tests.scheduler.test_allocator import with_devices
from tests.scheduler.test_cycle import no_faults  # noqa: F401 - a fixture


class Race:
    """A gang of two that has planned its claims, on nodes with one device each."""

    def __init__(self, nodes=2, others=()):
        self.cluster = with_devices(1, nodes)
        self.stored, self.seen, self.queued, self.refused = {}, {}, [], set()
        self.cluster.pre_binder._queues["devices"] = SimpleNamespace(add=self.queued.append)
        train = gang("train", [0, 0])
        for member, name in zip(train, "ab", strict=True):
            member["spec"] |= dk.named(name)
            self.store(name)
        self.show()
        self.cluster.create([*others, *train])

    def store(self, name, node=None):
        claim = dk.claim(name, dk.request())
        claim["metadata"] |= {"namespace": "team", "resourceVersion": "1"}
        results = [{"driver": dk.DRIVER, "pool": node, "device": "gpu-0"}]
        claim["status"] = {"allocation": {"devices": {"results": results}}} if node else {}
        self.stored[name] = claim

    async def patch(self, path, body, content_type=""):
        claim = self.stored[path.removesuffix("/status").rpartition("/")[2]]
        if "status" in body and claim["metadata"]["name"] in self.refused:
            raise ApiError(403, "no")
        meta = claim["metadata"]
        meta["finalizers"] = body["metadata"].get("finalizers", meta.get("finalizers"))
        meta["resourceVersion"] += "1"
        status = claim["status"] | msgspec.json.decode(msgspec.json.encode(body.get("status", {})))
        claim["status"] = {key: value for key, value in status.items() if value is not None}
        return msgspec.json.encode(claim)

    def send(self):
        while self.queued:
            asyncio.run(self.queued.pop(0)(self))

    def show(self, *names):
        """Lets the watch catch up."""
        cluster = self.cluster
        for name in names or self.stored:
            old, self.seen[name] = (
                self.seen.get(name),
                msgspec.convert(self.stored[name], ResourceClaim),
            )
            handler = cluster.scheduler.handlers.on_filter_object
            cluster.call(handler, cluster.cache.filters[1], old, self.seen[name])

    def settle(self):
        for _ in range(4):
            self.send()
            self.show()

    def nodes(self):
        claims = (msgspec.convert(self.stored[name], ResourceClaim) for name in "ab")
        return [result.pool for claim in claims for result in claim.results]


def foreign_pod(**status):
    return pod("foreign", 0, schedulerName="other", **dk.named("foreign")) | {"status": status}


def test_nothing_is_bound_until_the_watch_shows_every_claim():
    race = Race()
    race.send()
    race.show("a")
    assert not race.cluster.bound

    race.show("b")
    assert sorted(race.cluster.bound.values()) == sorted(race.nodes()) == ["n0", "n1"]


def test_an_overlap_undoes_the_whole_gang():
    race = Race()
    race.store("foreign", "n0")
    race.send()
    race.show("foreign")
    assert len(race.nodes()) == 2

    race.settle()

    assert not race.cluster.bound and not race.nodes()
    assert race.cluster.reports["train"].reason == "Unschedulable"


def test_another_schedulers_late_write_is_awaited_and_the_gang_goes_elsewhere():
    waits = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    race = Race(nodes=3, others=[foreign_pod(conditions=[waits])])
    race.settle()
    race.cluster.advance_to(0.9)
    assert not race.cluster.bound
    lost = race.nodes()[0]

    race.store("foreign", lost)
    race.settle()
    race.cluster.advance_to(2)

    assert set(race.cluster.bound.values()) == set(race.nodes()) == {"n0", "n1", "n2"} - {lost}


def test_a_scheduler_that_never_finishes_delays_the_gang_only_so_long():
    race = Race(others=[foreign_pod()])
    race.cluster.advance_to(1.9)
    assert not race.queued

    race.cluster.advance_to(2.1)
    race.settle()
    race.cluster.advance_to(7.2)

    assert len(race.cluster.bound) == 2


def test_a_refused_write_is_reported_and_the_other_claim_is_freed():
    race = Race()
    race.refused.add("b")
    race.settle()
    race.cluster.advance_to(0.6)
    race.settle()

    assert not race.cluster.bound and not race.nodes()
    assert 'its ResourceClaim b: no"' in race.cluster.reports["train"].message
