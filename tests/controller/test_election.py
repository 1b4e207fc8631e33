import asyncio

import pytest

from regang.api import resources
from regang.kube import credentials
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang_controller.runtime import election
from regang_sandbox.waiting import until


def leaders(replicas):
    return [replica for replica in replicas if replica.running and replica.metric("regang_leader")]


def test_one_replica_leads_and_a_clean_stop_hands_over(cluster):
    cluster.regang.start(replicas=2)
    replicas = cluster.regang.replicas
    (first,) = until(lambda: leaders(replicas), "a leader")
    held = cluster.api.get("Lease", "regang", "regang")["spec"]
    first.stop()
    after = cluster.api.get("Lease", "regang", "regang")["spec"]
    assert after.get("holderIdentity") != held["holderIdentity"]
    (second,) = until(lambda: leaders(replicas), "the next leader")
    assert second is not first


def test_a_leader_that_loses_its_lease_can_write_no_more(kube):
    async def scenario():
        async with Client(credentials.load(str(kube.kubeconfig))) as client:
            terms, ended = asyncio.Queue(), asyncio.Event()

            async def lead(fenced, _won_at):
                terms.put_nowait(fenced)
                try:
                    await asyncio.Event().wait()
                finally:
                    ended.set()

            running = asyncio.create_task(election.Election(client, kube.namespace).run(lead))
            fenced, maps = await terms.get(), resources.CONFIG_MAPS.path(kube.namespace)
            await fenced.create(maps, {"metadata": {"name": "before"}})
            usurped = {"spec": {"holderIdentity": "another"}}
            await client.patch(resources.LEASES.path(kube.namespace, "regang"), usurped)
            await ended.wait()
            with pytest.raises(ApiError, match="leader"):
                await fenced.create(maps, {"metadata": {"name": "after"}})
            running.cancel()
            await asyncio.wait([running])

    asyncio.run(scenario())
    assert kube.api.find("ConfigMap", "before")
    assert not kube.api.find("ConfigMap", "after")
    assert kube.api.get("Lease", "regang")["spec"]["holderIdentity"] == "another"


def test_a_write_is_dropped_if_the_lease_runs_out_while_it_connects(kube):
    checks = []

    def fence():
        checks.append(None)
        if len(checks) == 2:
            raise ApiError(0, "no longer sure of being the leader")

    async def scenario():
        async with Client(credentials.load(str(kube.kubeconfig))) as client:
            fenced, maps = client.fenced(fence), resources.CONFIG_MAPS.path(kube.namespace)
            with pytest.raises(ApiError) as refusal:
                await fenced.create(maps, {"metadata": {"name": "late"}})
            assert refusal.value.transient
            await fenced.create(maps, {"metadata": {"name": "in-time"}})

    asyncio.run(scenario())
    assert kube.api.find("ConfigMap", "in-time")
    assert not kube.api.find("ConfigMap", "late")
