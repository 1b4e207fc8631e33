"""Against the real API server: a storm is folded, and no write that fails makes a duplicate."""

import asyncio
import contextlib
import random
from types import SimpleNamespace

import pytest

from regang.kube import credentials
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang_controller.controllers.incident.store import IncidentStore
from tests.incidents.records import failure, incident

STORM = 230


class Unreliable(Client):
    """Loses some writes, and the replies to others."""

    choose = random.Random(1)

    async def request(self, method, *arguments, **options):
        fate = "kept" if method == "GET" else self.choose.choice(["kept", "request", "reply"])
        reply = None if fate == "request" else await super().request(method, *arguments, **options)
        if method != "GET":
            self.wrote.set()
        if fate != "kept":
            raise ApiError(0, f"the {fate} was lost")
        return reply


async def lead(kube, specs, *, dies):
    """Offers every failure, as a new leader does. One that dies does so at its first write."""
    async with Unreliable(credentials.load(str(kube.kubeconfig), None)) as client:
        client.wrote = asyncio.Event()
        context = SimpleNamespace(policies=SimpleNamespace(installed=True))
        store = IncidentStore(SimpleNamespace(client=client, context=context), lambda _step: None)
        # With no cache, the store can rely only on what it reads from the API server.
        for spec in specs:
            store.add(kube.namespace, spec)
        writer = asyncio.create_task(store.queue.run(workers=2))
        await client.wrote.wait()
        while not dies and store.failures((kube.namespace, "step")):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        writer.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await writer


@pytest.mark.parametrize("members", [1, 2], ids=["a storm", "gangs"])
def test_each_failure_is_stored_once_however_leaders_die_and_writes_fail(kube, members):
    count = STORM if members == 1 else 8
    specs = [incident(failure(n, step_key="step", members=members)).spec for n in range(count)]
    for dies in (True, True, True, False):
        random.Random(len(specs)).shuffle(specs)
        asyncio.run(lead(kube, specs, dies=dies))
    stored = [each["spec"]["failures"] for each in kube.api.list("Incident")]
    ids = sorted(each["id"] for failures in stored for each in failures)
    assert ids == sorted(spec.failures[0].id for spec in specs)
    sizes = [1, 1, 1, 27, 100, 100] if members == 1 else [1] * count
    assert sorted(map(len, stored)) == sizes
