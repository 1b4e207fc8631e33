"""The stored claims, which every replica writes, against the real API server."""

import asyncio
import functools

from regang.api import names, resources
from regang.kube import credentials
from regang.kube.client import Client
from regang.kube.meta import Object
from regang_controller.services.quota.claims import Claim, Claimant, State
from regang_controller.services.quota.store import ClaimStore
from regang_sandbox.waiting import until


def admit_three(name, claims):
    if len(claims) == 3:
        return claims, False
    claim = Claim(claimant=Claimant(name=name, size=1), state=State.ADMITTED, since=0)
    return claims | {name: claim}, True


def test_replicas_that_decide_at_once_never_give_away_the_same_room(kube):
    async def scenario():
        async with Client(credentials.load(str(kube.kubeconfig))) as client:
            replicas = {f"gang-{n}": ClaimStore(client, kube.namespace) for n in range(8)}
            admitted = await asyncio.gather(
                *(
                    store.update(client, "team", functools.partial(admit_three, name))
                    for name, store in replicas.items()
                )
            )
            winners = {name for name, won in zip(replicas, admitted, strict=True) if won}
            return winners, await replicas["gang-0"].read("team")

    winners, stored = asyncio.run(scenario())
    assert (len(winners), winners) == (3, stored.keys())


def test_the_claims_go_with_the_webhook_configuration(kube):
    kind = resources.WEBHOOK_CONFIGURATIONS
    head = {"apiVersion": kind.api_version, "kind": kind.kind}
    kube.api.create(head | {"metadata": {"name": kube.namespace}})

    async def scenario():
        async with Client(credentials.load(str(kube.kubeconfig))) as client:
            store = ClaimStore(client, kube.namespace)
            owner = await client.get(kind.path("", kube.namespace), Object)
            store.on_webhook_configuration(None, owner)
            await store.update(client, "team", functools.partial(admit_three, "gang"))

    asyncio.run(scenario())
    assert len(kube.api.list("ConfigMap", labels=names.QUOTA_CLAIMS)) == 1
    kube.api.delete(kind.kind, kube.namespace)
    until(lambda: not kube.api.list("ConfigMap", labels=names.QUOTA_CLAIMS), "the claims to go")
