"""List and watch against the real API server."""

import asyncio
import contextlib
import time
from typing import Literal

import pytest
import yaml

from regang.api import resources
from regang.kube import credentials
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Object


class Switch(Object):
    data: dict[str, Literal["on", "off"]] = {}


def switch(name, state="on"):
    metadata = {"name": name, "labels": {"switch": ""}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state": state}}


@contextlib.asynccontextmanager
async def following(workspace, path=None):
    async with Client(credentials.load(str(workspace.kubeconfig))) as client:
        path = path or resources.CONFIG_MAPS.path(workspace.namespace)
        cache = Cache(client, path, Switch, params={"labelSelector": "switch"})
        running = asyncio.create_task(cache.run())
        await cache.synced()
        yield cache
        running.cancel()
        await asyncio.wait([running])


async def holding(cache, *names):
    while {name for _, name in cache.items} != set(names):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


def test_an_object_that_cannot_be_read_or_handled_stops_no_other(kube):
    def handler(old, new):
        if new.metadata.name == "fatal":
            raise ValueError("malformed")
        seen.append(new.metadata.name)

    async def scenario():
        async with following(kube) as cache:
            with cache.subscribe(handler):
                for each in (switch("watched", "?"), switch("fatal"), switch("good")):
                    kube.api.create(each)
                await holding(cache, "fatal", "good")

    seen = []
    kube.api.create(switch("listed", "?"))
    asyncio.run(scenario())
    assert seen == ["good"]


def test_a_relist_reports_what_changed_meanwhile(kube):
    async def scenario():
        async with following(kube) as cache:
            changes = []
            with cache.subscribe(lambda old, new: changes.append(((old or new).key[1], bool(new)))):
                changes.clear()
                kube.api.delete("ConfigMap", "gone")
                kube.api.delete("ConfigMap", "reused")
                kube.api.create(switch("reused"))
                await cache.synced(since=time.monotonic())
            assert {name for _, name in cache.items} == {"kept", "reused"}
            assert [change for change in changes if change[0] != "gone"][-2:] == [
                ("reused", False),
                ("reused", True),
            ]
            assert ("gone", False) in changes
            assert ("kept", True) not in changes

    for name in ("kept", "gone", "reused"):
        kube.api.create(switch(name))
    asyncio.run(scenario())


def test_a_kind_that_is_installed_later_is_picked_up(kube):
    group = f"{kube.namespace}.example.com"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything},
    }
    names = {"kind": "Switch", "plural": "switches"}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"switches.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }

    async def scenario():
        async with following(kube, f"/apis/{group}/v1/switches") as cache:
            assert cache.items == {}
            kube.api.apply(definition)
            kube.api.create(switch("late") | {"apiVersion": f"{group}/v1", "kind": "Switch"})
            await holding(cache, "late")
            kube.api.delete("CustomResourceDefinition", f"switches.{group}")
            await holding(cache)

    asyncio.run(scenario())


def test_a_token_file_is_read_again_once_its_token_is_refused(kube, tmp_path):
    config = yaml.safe_load(kube.kubeconfig.read_text())
    token, file = config["users"][0]["user"]["token"], tmp_path / "token"
    config["users"][0]["user"] = {"tokenFile": str(file)}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    file.write_text("expired")

    async def scenario():
        async with Client(credentials.load(str(tmp_path / "kubeconfig"))) as client:
            with pytest.raises(ApiError, match="Unauthorized"):
                await client.request("GET", resources.NODES.path())
            file.write_text(token)
            cache = Cache(client, resources.NAMESPACES.path(), Object)
            running = asyncio.create_task(cache.run())
            await cache.synced()
            running.cancel()
            return cache.get("", kube.namespace)

    assert asyncio.run(scenario())
