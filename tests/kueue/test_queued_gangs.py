"""Both forms of gang behind the real Kueue. Each scene also ends with nothing left behind."""

import time

import pytest

from regang.api import names
from regang.groups import kueue as keys
from regang_sandbox.kueue import API_VERSION
from regang_sandbox.waiting import until
from tests.gangs.scenes import (
    FIRST_TRY_HANGS,
    ON_ERROR,
    gang,
    in_phase,
    members,
    plugin_step,
    running,
    status_when,
    template,
    workflow,
)
from tests.gangs.staging import play
from tests.gangs.two_forms import node_of
from tests.kueue.queued import SIZE, QueueScenes, plugin_form, steps_form
from tests.workflows import cover_by_default, has_our_taint

scenes = QueueScenes()
FOREVER = "sleep infinity"
AT_ONCE = {"strategy": "OnPodCompletion", "deleteDelayDuration": "0s"}
ONCE = (SIZE, 1)


@pytest.fixture(scope="module")
def played(module_argo, kueue, request):
    cover_by_default(module_argo, {"limit": 1, "includeStarted": True})
    with play(module_argo, request, at_once=8) as results:
        yield results


def phase(w, name):
    return w.finished(name)["status"]["phase"]


def evict(w, pod):
    w.api.evict(pod["metadata"]["name"])


def finish(w, pods):
    for pod in pods:
        w.pods.end(pod)


def replaced(queue, name, old):
    """Returns the gang's running pods once none of them is an old one."""
    uids = {pod["metadata"]["uid"] for pod in old}

    def fresh():
        pods = queue.running(name)
        return uids.isdisjoint(pod["metadata"]["uid"] for pod in pods) and pods

    return until(fresh, "the next attempt to run", timeout=90)


@scenes.both_forms
def a_gang_keeps_its_quota_through_a_backoff_and_its_rival_does_not_time_out(w, queue):
    queue.create("default")
    queue.submit("first", FOREVER, retry=ON_ERROR | {"backoff": {"duration": "3"}}, podGC=AT_ONCE)
    first = queue.running("first")
    queue.submit("rival", "true", timeout=8)
    waiting = queue.waiting("rival")
    overdue = time.monotonic() + 10
    evict(w, first[1])
    second = replaced(queue, "first", first)
    time.sleep(max(overdue - time.monotonic(), 0))
    assert [p["metadata"]["uid"] for p in queue.waiting("rival")] == [
        p["metadata"]["uid"] for p in waiting
    ]
    finish(w, second)
    assert (phase(w, "first"), phase(w, "rival")) == ("Succeeded", "Succeeded")
    assert queue.admissions() == [ONCE, ONCE]


@scenes.both_forms
def default_retry_keeps_the_quota_too(w, queue):
    queue.submit("wf", FOREVER, placement=w.own_nodes(3))
    first = queue.running("wf")
    w.nodes.shut_down(node_of(first[1]))
    finish(w, replaced(queue, "wf", first))
    assert phase(w, "wf") == "Succeeded"
    assert queue.admissions() == [ONCE]


@scenes.both_forms
def a_bug_gives_the_quota_back_and_argo_retry_queues_again(w, queue):
    queue.submit("wf", FOREVER, retry=ON_ERROR)
    first = queue.running("wf")
    w.pods.end(first[0], 1)
    assert phase(w, "wf") == "Failed"
    queue.wait_until_nothing_is_left()
    w.argo_cli("retry", "wf")
    finish(w, replaced(queue, "wf", first))
    assert phase(w, "wf") == "Succeeded"
    assert queue.admissions() == [ONCE, ONCE]


@scenes.both_forms
def spent_retries_give_the_quota_back_under_pod_gc(w, queue):
    queue.submit("wf", FOREVER, retry=ON_ERROR | {"limit": "1"}, podGC=AT_ONCE)
    first = queue.running("wf")
    evict(w, first[0])
    evict(w, replaced(queue, "wf", first)[1])
    assert phase(w, "wf") != "Succeeded"
    until(lambda: not members(w), "podGC to remove the members")
    assert queue.admissions() == [ONCE]


@scenes.both_forms
def a_retry_after_a_member_has_succeeded_queues_again(w, queue):
    full = w.own_nodes(SIZE)
    queue.submit("wf", FIRST_TRY_HANGS, retry=ON_ERROR, placement=full)
    done, lost = queue.running("wf")
    queue.submit("rival", "true", placement=full)
    queue.waiting("rival")
    w.pods.end(done)
    w.api.wait("Pod", done["metadata"]["name"], lambda pod: pod["status"]["phase"] == "Succeeded")
    evict(w, lost)
    assert (phase(w, "rival"), phase(w, "wf")) == ("Succeeded", "Succeeded")
    assert queue.admissions() == [ONCE] * 3


@scenes.both_forms
def stopping_and_deleting_end_a_gang_that_runs_and_one_that_waits(w, queue):
    for name in ("stopped", "deleted", "stopped-in-queue", "deleted-in-queue"):
        queue.submit(name, FOREVER, retry=ON_ERROR)
        queue.running(name) if name == "stopped" else queue.waiting(name)
    w.api.delete("Workflow", "deleted-in-queue")
    w.argo_cli("stop", "stopped-in-queue")
    assert phase(w, "stopped-in-queue") == "Failed"
    w.api.wait("LocalQueue", "gpus", lambda found: found["status"]["pendingWorkloads"] == 1)
    w.argo_cli("stop", "stopped")
    queue.running("deleted")
    w.api.delete("Workflow", "deleted")
    queue.wait_until_nothing_is_left()
    assert queue.admissions() == [ONCE, ONCE, (SIZE, 0), (SIZE, 0)]


@scenes.both_forms
def the_schedule_timeout_runs_from_admission(w, queue):
    nowhere = {"nodeSelector": {"rack": "none"}}
    queue.submit("wf", "true", timeout=1, placement=nowhere, retry=ON_ERROR | {"limit": "1"})
    ended = w.finished("wf")["status"]
    assert any("not scheduled within 1 s" in n.get("message", "") for n in ended["nodes"].values())


@scenes.both_forms
def a_preempted_gang_is_retried_after_its_preemptor(w, queue):
    queue.create(spec={"preemption": {"withinClusterQueue": "LowerPriority"}})
    urgent = {"apiVersion": API_VERSION, "kind": "WorkloadPriorityClass", "value": 100}
    w.api.apply(urgent | {"metadata": {"name": "urgent"}})
    full = w.own_nodes(SIZE)
    queue.submit("low", FIRST_TRY_HANGS, retry=ON_ERROR, placement=full)
    queue.running("low")
    labels = {"kueue.x-k8s.io/priority-class": "urgent"}
    queue.submit("high", FOREVER, labels=labels, placement=full)
    high = queue.running("high")
    queue.waiting("low")
    finish(w, high)
    assert (phase(w, "high"), phase(w, "low")) == ("Succeeded", "Succeeded")
    assert queue.evictions() == {"Preempted"}
    assert queue.admissions() == [(SIZE, 2), ONCE]


@scenes.both_forms
def topology_aware_scheduling_replaces_a_quarantined_node(w, queue):
    placement = w.own_nodes(SIZE + 1)
    levels = {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}
    topology = {"apiVersion": API_VERSION, "kind": "Topology", "spec": levels}
    w.api.apply(topology | {"metadata": {"name": w.namespace}})
    queue.create(flavor={"nodeLabels": placement["nodeSelector"], "topologyName": w.namespace})
    queue.submit("wf", FOREVER, retry=ON_ERROR | {"limit": "3"}, placement=placement)
    first = queue.running("wf")
    bad = node_of(first[1])
    w.nodes.unhealthy(bad, lag=None)
    evict(w, first[1])
    # Kueue pins the retry to the same node, whose kubelet rejects it.
    w.api.wait("Node", bad, has_our_taint)
    second = replaced(queue, "wf", first)
    assert all(pod["spec"]["nodeSelector"]["kubernetes.io/hostname"] != bad for pod in second)
    finish(w, second)
    assert phase(w, "wf") == "Succeeded"
    # Kueue evicts the gang if its one try at a replacement fails, and then admits it again.
    assert queue.evictions() <= {"NodeFailures"}
    assert queue.admissions() == [(SIZE, 1 + len(queue.evictions()))]


@scenes.of(steps_form)
def a_member_with_a_strategy_of_its_own_is_replaced_in_the_same_workload(w, queue):
    queue.submit("wf", FOREVER, placement={"retryStrategy": ON_ERROR})
    stays, lost = queue.running("wf")
    evict(w, lost)
    finish(w, replaced(queue, "wf", [lost]))
    assert phase(w, "wf") == "Succeeded"
    assert w.api.get("Pod", stays["metadata"]["name"])["status"]["phase"] == "Succeeded"
    assert queue.admissions() == [ONCE]


@scenes.of(plugin_form)
def an_mpi_gang_gives_its_quota_to_the_next_step_once_its_workers_are_stopped(w, queue):
    queue.create("default")
    roles = [
        {"name": "launcher", "template": template(gpus=0)},
        {"name": "worker", "replicas": SIZE, "template": template()},
    ]
    mpi = plugin_step("mpi", body={"roles": roles, "succeedWhen": "launcher"})
    after = plugin_step("after", SIZE, "true")
    order = [[{"name": name, "template": name}] for name in ("mpi", "after")]
    w.submit(workflow("wf", {"name": "main", "steps": order}, mpi, after))
    w.pods.end(running(w, SIZE + 1)[0])
    assert phase(w, "wf") == "Succeeded"
    assert queue.admissions() == [(SIZE + 1, 1), ONCE]


@scenes.of(plugin_form)
def a_gang_whose_roles_name_two_queues_is_refused(w, queue):
    queue.create("default")
    elsewhere = template() | {"metadata": {"labels": {keys.QUEUE: "other"}}}
    roles = [{"name": "a", "template": template()}, {"name": "b", "template": elsewhere}]
    w.api.create(gang("split", roles=roles))
    assert "the same label" in in_phase(w, "split", "Failed")["message"]
    until(lambda: not members(w), "the members to go")


@scenes.of(plugin_form)
def an_elastic_gang_starts_with_its_minimum_and_grows_with_the_quota(w, queue):
    queue.create("default")
    w.api.create(gang("first"))
    first = running(w, SIZE)
    w.api.create(gang("elastic", SIZE + 2, minMember=SIZE))
    status_when(w, "elastic", lambda s: s.get("message") == "waiting in Kueue's queue default")
    elastic = f"{names.GANG}=elastic"
    assert len(members(w, elastic)) == SIZE
    finish(w, first)
    running(w, SIZE, elastic)
    w.api.wait("LocalQueue", "default", lambda found: found["status"]["pendingWorkloads"] == 2)
    w.sandbox.kueue.add_queue(w.namespace, "default", SIZE + 1)
    finish(w, running(w, SIZE + 1, elastic))
    in_phase(w, "elastic", "Succeeded")
    assert queue.admissions() == [ONCE, ONCE]


@scenes.of(steps_form)
def a_member_whose_own_retry_asks_for_more_queues_alone(w, queue):
    patch = (
        '{"containers": [{"name": "main", "resources": {"requests": {"cpu": "1{{retries}}m"}}}]}'
    )
    own = {"retryStrategy": ON_ERROR, "podSpecPatch": patch}
    queue.submit("wf", FOREVER, placement=own)
    first = queue.running("wf")
    w.sandbox.kueue.add_queue(w.namespace, "gpus", SIZE + 1)
    evict(w, first[1])
    finish(w, replaced(queue, "wf", first[1:]))
    assert phase(w, "wf") == "Succeeded"
    assert queue.admissions() == [ONCE, (1, 1)]


@scenes
def a_gang_outside_every_queue_is_left_as_it_is(w):
    w.enable_plugin()
    w.api.create(gang("free", 3, minMember=2))
    for pod in running(w, 3):
        metadata = pod["metadata"]
        written = [*metadata["labels"], *metadata["annotations"], *metadata.get("finalizers", ())]
        assert not [key for key in written if "kueue" in key or key == names.ADMITTED_AT]


test_scene = scenes.test()
