"""What the two gang reconcilers do as time passes, on a fake clock and with no cluster."""

import asyncio
import itertools
from unittest import mock

import pytest

from regang.api import names
from regang.api.gang import Cause
from regang.groups import causes
from regang.groups.step_members import wire
from regang.kube.errors import ApiError
from regang.kube.meta import timestamp
from tests.builders import raw_pod
from tests.gangs import simulated
from tests.gangs.scenes import ON_ERROR, PEER_LOST, gang, step_gang, template
from tests.gangs.simulated import now, sleep_until

RUNNING = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]}
SHUT_DOWN = {
    "reason": "Terminated",
    "message": "Pod was terminated in response to imminent node shutdown.",
}


def on_a_fake_clock(scenario):
    return lambda: simulated.run(scenario)


def exited(code, at=None, **status):
    end = {"exitCode": code, "reason": "Error", "finishedAt": timestamp(at or now())}
    statuses = [{"name": "main", "state": {"terminated": end}}]
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": statuses, **status}


def names_of(cluster):
    return [pod["metadata"]["name"] for pod in cluster.all("pods")]


def status_of(cluster):
    return cluster.one("gangs", "g")["status"]


async def start_gang(cluster, **spec):
    cluster.add("gangs", gang("g", **spec))
    await asyncio.sleep(0.1)
    for name in names_of(cluster):
        cluster.change("pods", name, {"spec": {"nodeName": f"node-{name}"}, "status": RUNNING})
    await asyncio.sleep(0.1)
    assert status_of(cluster)["phase"] == "Running"
    return names_of(cluster)


def stopped(cluster):
    pods = cluster.all("pods")
    return [p["metadata"]["name"] for p in pods if p["spec"].get("activeDeadlineSeconds") == 1]


@on_a_fake_clock
async def test_a_gang_that_is_not_scheduled_in_time_ends_as_error_and_leaves_nothing(cluster):
    cluster.add("gangs", gang("g", 3, scheduleTimeout="1h"))
    await sleep_until(1)
    reason = {"type": "PodScheduled", "status": "False", "message": "2 of 3 pods fit"}
    for name in names_of(cluster):
        cluster.change("pods", name, {"status": {"conditions": [reason]}})
    await sleep_until(3600)
    assert (status_of(cluster)["phase"], len(names_of(cluster))) == ("Scheduling", 3)
    await sleep_until(3602)
    assert status_of(cluster)["phase"] == "Error"
    assert status_of(cluster)["message"] == "not scheduled within 3600 s: 2 of 3 pods fit"
    assert not cluster.all("pods") + cluster.all("services")


@on_a_fake_clock
async def test_a_member_that_has_succeeded_is_not_stopped_while_its_phase_lags(cluster):
    pods = await start_gang(cluster)
    for name in pods:
        await cluster.report(name, exited(0, phase="Running"))
    await sleep_until(5)
    assert not stopped(cluster)
    for name in pods:
        await cluster.report(name, exited(0))
    await sleep_until(6)
    assert status_of(cluster)["phase"] == "Succeeded"


@on_a_fake_clock
async def test_a_deadline_stops_the_members_and_fails_the_gang_once_they_have_ended(cluster):
    pods = await start_gang(cluster, activeDeadlineSeconds=600, scheduleTimeout="10s")
    await sleep_until(600)
    assert not stopped(cluster)
    await sleep_until(602)
    assert (stopped(cluster), status_of(cluster)["phase"]) == (pods, "Running")
    for name in pods:
        await cluster.report(name, exited(143, reason="DeadlineExceeded"))
    await sleep_until(603)
    assert status_of(cluster)["phase"] == "Failed"
    assert status_of(cluster)["message"] == "the gang exceeded its deadline of 600 s"
    assert not cluster.all("services")


@on_a_fake_clock
async def test_a_refused_creation_is_tried_again_after_pauses_that_double_up_to_a_minute(cluster):
    cluster.refusal = ApiError(409, "a pod of that name exists")
    cluster.add("gangs", gang("g"))
    await sleep_until(200)
    pauses = [b - a for a, b in itertools.pairwise(cluster.created_at)]
    assert pauses == pytest.approx([0.25, 0.5, 1, 2, 4, 8, 16, 32, 60, 60], abs=0.01)
    cluster.refusal = None
    await sleep_until(260)
    assert len(names_of(cluster)) == 2


@on_a_fake_clock
async def test_a_creation_that_stays_forbidden_fails_the_gang(cluster):
    cluster.refusal = ApiError(403, "forbidden")
    cluster.add("gangs", gang("g"))
    await sleep_until(7)
    assert status_of(cluster)["phase"] == "Pending"
    await sleep_until(9)
    assert status_of(cluster)["message"] == "cannot create the members: forbidden"
    assert status_of(cluster)["phase"] == "Failed"


@on_a_fake_clock
async def test_each_finished_member_is_kept_as_long_as_pod_gc_says(cluster):
    pods = await start_gang(cluster, replicas=3, template=template())
    for name, rule in zip(pods, ("OnPodCompletion/1m", "OnPodSuccess/10m", ""), strict=True):
        cluster.change("pods", name, {"metadata": {"annotations": {names.POD_GC: rule}}})
        await cluster.report(name, exited(0))
    for seconds, kept in ((59, pods), (61, pods[1:]), (599, pods[1:]), (601, pods[2:])):
        await sleep_until(seconds)
        assert names_of(cluster) == kept


async def start_steps(cluster, size):
    """Creates what Argo would for a running gang of steps whose DAG is retried on Error."""
    templates = step_gang(size, retryStrategy=ON_ERROR)
    steps = [f"wf(0).member({rank}:{rank})" for rank in range(size)]
    nodes = {
        name: {"name": name, "type": "Pod", "phase": "Running", "templateName": "member"}
        for name in steps
    }
    workflow = {
        "metadata": {"name": "wf"},
        "spec": {"entrypoint": "train", "templates": list(templates)},
        "status": {"phase": "Running", "nodes": nodes},
    }
    uid = cluster.add("workflows", workflow)["metadata"]["uid"]
    for rank, step in enumerate(steps):
        labels = templates[1]["metadata"]["labels"] | {names.ARGO_WORKFLOW: "wf"}
        pod = raw_pod(
            f"member-{rank}",
            labels=labels,
            annotations={names.ARGO_NODE_NAME: step},
            nodeName=f"node-{rank}",
            status=RUNNING,
        )
        owner = {"kind": "Workflow", "name": "wf", "uid": uid, "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        wire(pod, enforced=True)
        cluster.add("pods", pod)
    await asyncio.sleep(1)
    return names_of(cluster)


def ending(cluster, name):
    """Returns the pod's phase, and the rule of the cause that is stored on it."""
    pod = cluster.one("pods", name)
    cause = pod["metadata"]["annotations"].get(names.GANG_CAUSE)
    return pod["status"]["phase"], cause and Cause.model_validate_json(cause).rule


@on_a_fake_clock
async def test_the_workload_is_blamed_only_once_a_dead_node_would_have_shown_itself(cluster):
    crashed, silent = await start_steps(cluster, 2)
    assert len(cluster.all("services")) == 1
    await cluster.report(crashed, exited(1))
    await sleep_until(330)
    assert (ending(cluster, crashed), stopped(cluster)) == (("Running", None), [silent])
    await sleep_until(333)
    assert ending(cluster, crashed) == ("Failed", "exit-code")


@on_a_fake_clock
async def test_a_node_that_stops_answering_takes_the_blame_for_its_peers_crash(cluster):
    crashed, _ = await start_steps(cluster, 2)
    await cluster.report(crashed, exited(1))
    await sleep_until(50)
    ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": timestamp(now())}
    cluster.add("nodes", {"metadata": {"name": "node-1"}, "status": {"conditions": [ready]}})
    await sleep_until(52)
    assert ending(cluster, crashed) == ("Failed", "node-unreachable")


@on_a_fake_clock
async def test_the_infrastructure_is_blamed_after_one_resync_of_the_kubelets(cluster):
    lost, _ = await start_steps(cluster, 2)
    await cluster.report(lost, exited(137, **SHUT_DOWN))
    await sleep_until(10)
    assert ending(cluster, lost) == ("Running", None)
    await sleep_until(13)
    assert ending(cluster, lost) == ("Failed", "node-shutdown")


@on_a_fake_clock
async def test_a_release_from_a_stale_cache_leaves_the_pod_as_it_is(cluster):
    crashed, _ = await start_steps(cluster, 2)
    await cluster.report(crashed, exited(1))
    await sleep_until(300)
    cluster.pod_watch_lag = 60
    await sleep_until(335)
    released = cluster.one("pods", crashed)
    assert released["status"]["phase"] == "Failed"
    writes = cluster.calls["PATCH", "pods", "status"]
    # The Workflow's watch is not behind, so the gang is reconciled from the pods as they were.
    cluster.change("workflows", "wf", {"status": {"message": "changed"}})
    await sleep_until(340)
    assert cluster.calls["PATCH", "pods", "status"] > writes
    assert cluster.one("pods", crashed) == released


@on_a_fake_clock
async def test_the_passes_over_a_large_gang_do_not_grow_with_its_logs_or_workflow_updates(cluster):
    lost, *peers = await start_steps(cluster, 1000)
    at = now()
    with mock.patch.object(causes, "first", wraps=causes.first) as ranked:
        for name in peers:
            cluster.logs[name] = PEER_LOST.log
            await cluster.report(name, exited(1, at))
        await asyncio.sleep(0.6)
        assert cluster.calls["GET", "pods", "log"] == len(peers)
        assert ranked.call_count < 16

        ranked.reset_mock()
        for update in range(20):
            cluster.change("workflows", "wf", {"status": {"message": str(update)}})
            await asyncio.sleep(0.02)
        assert ranked.call_count < 8

    await cluster.report(lost, exited(137, at, **SHUT_DOWN))
    await asyncio.sleep(1)
    assert {ending(cluster, name) for name in peers} == {("Failed", "node-shutdown")}
