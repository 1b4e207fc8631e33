"""When a failed gang's room is asked for and given back, on a fake clock and with no cluster."""

import asyncio

import pytest

from regang.api import names
from regang.kube.meta import timestamp
from tests.gangs import simulated
from tests.gangs.scenes import ON_ERROR, gang, plugin_step
from tests.gangs.simulated import now
from tests.gangs.test_reconcilers import RUNNING, SHUT_DOWN, exited, names_of, start_steps

STOPPED = {"reason": "DeadlineExceeded"}


async def start_plugin_step(cluster, size):
    spec = {"entrypoint": "train", "templates": [plugin_step(retryStrategy=ON_ERROR)]}
    workflow = {"metadata": {"name": "wf"}, "spec": spec, "status": {"phase": "Running"}}
    uid = cluster.add("workflows", workflow)["metadata"]["uid"]
    raw = gang("g", size)
    raw["metadata"] |= {
        "annotations": {names.STEP_ID: "wf/0"},
        "ownerReferences": [{"kind": "Workflow", "name": "wf", "uid": uid, "controller": True}],
    }
    cluster.add("gangs", raw)
    await asyncio.sleep(0.1)
    for name in names_of(cluster):
        cluster.change("pods", name, {"spec": {"nodeName": f"node-{name}"}, "status": RUNNING})
    await asyncio.sleep(0.1)
    return names_of(cluster)


def in_both_forms(scenario):
    """The scenario gets the cluster, and the names of a running gang's two members."""

    @pytest.mark.parametrize("start", [start_steps, start_plugin_step])
    def test(start):
        async def play(cluster):
            await scenario(cluster, *await start(cluster, 2))

        simulated.run(play)

    return test


def phases(cluster):
    return {pod["status"]["phase"] for pod in cluster.all("pods")}


def set_strategy(cluster, strategy):
    first, *rest = cluster.one("workflows", "wf")["spec"]["templates"]
    templates = [first | {"retryStrategy": strategy}, *rest]
    cluster.change("workflows", "wf", {"spec": {"templates": templates}})


async def lose(cluster, lost, peer):
    await cluster.report(lost, exited(137, **SHUT_DOWN))
    await cluster.report(peer, exited(1))
    await asyncio.sleep(1)


@in_both_forms
async def test_no_member_is_seen_to_end_before_the_room_is_kept(cluster, lost, peer):
    cluster.room.delay = 3

    await lose(cluster, lost, peer)
    await cluster.report(lost, exited(137, at=now() - 1, **SHUT_DOWN))

    assert (phases(cluster), cluster.room.kept) == ({"Running"}, {})
    await asyncio.sleep(3)
    assert (phases(cluster), len(cluster.room.kept)) == ({"Failed"}, 1)


@in_both_forms
async def test_the_room_is_kept_until_the_fault_proves_to_be_the_programs(cluster, buggy, peer):
    await cluster.report(buggy, exited(1))
    await asyncio.sleep(5)
    assert cluster.room.kept

    await cluster.report(peer, exited(143, **STOPPED))
    await asyncio.sleep(1)

    assert (phases(cluster), cluster.room.kept) == ({"Failed"}, {})


@in_both_forms
async def test_nothing_is_kept_without_a_retry_left(cluster, lost, peer):
    set_strategy(cluster, ON_ERROR | {"limit": "0"})

    await lose(cluster, lost, peer)

    assert (phases(cluster), cluster.room.kept) == ({"Failed"}, {})


@in_both_forms
async def test_the_room_is_given_back_when_argo_gives_up(cluster, lost, peer):
    await lose(cluster, lost, peer)
    assert cluster.room.kept

    retry = {"name": "wf", "type": "Retry", "phase": "Error"}
    cluster.change("workflows", "wf", {"status": {"nodes": {"wf": retry}}})
    await asyncio.sleep(0.1)

    assert not cluster.room.kept


@in_both_forms
async def test_the_room_is_given_back_when_the_workflow_is_deleted(cluster, lost, peer):
    await lose(cluster, lost, peer)
    assert cluster.room.kept

    await cluster.request("DELETE", "/apis/argoproj.io/v1alpha1/namespaces/team/workflows/wf")
    await asyncio.sleep(0.1)

    assert not cluster.room.kept


@in_both_forms
async def test_nothing_is_kept_for_a_gang_that_kueue_preempts(cluster, victim, _peer):
    mark = {
        "type": "TerminationTarget",
        "status": "True",
        "reason": "WorkloadEvictedDueToPreempted",
    }
    deleted = {"deletionTimestamp": timestamp(now() + 30), "deletionGracePeriodSeconds": 30}

    cluster.change("pods", victim, {"metadata": deleted, "status": {"conditions": [mark]}})
    await asyncio.sleep(1)

    assert any(pod["spec"].get("activeDeadlineSeconds") == 1 for pod in cluster.all("pods"))
    assert not cluster.room.kept
