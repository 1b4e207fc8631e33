"""A gang ends in the phase of its first cause, however late that is reported. Both forms."""

import time

import pytest

from regang.kube.meta import timestamp
from regang_sandbox.nodes import outcomes, statuses
from regang_sandbox.nodes.faults import NODE_MONITOR_LAG
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import FIRST_TRY_HANGS, PEER_LOST, is_live, members, running
from tests.gangs.two_forms import FORMS, RETRIED, Steps, node_of, wait_until_stopped
from tests.workflows import node_name_of

BARE = Exit(1)
BUG = Exit(1, log="KeyError: 'lr'\n")
GPU_FAULT = Exit(1, log="CUDA error: uncorrectable ECC error encountered\n")
FAILED = ("Failed", ["Failed"])

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request, at_once=12) as results:
        yield results


def for_both_forms(play, name="", **arguments):
    for form in FORMS:

        def one(w, form=form):
            play(w, form(w), **arguments)

        one.__name__ = f"{name or play.__name__}-{form.__name__}"
        scene(one)
    return play


def lose_power(w, gang, *, lag, crash=PEER_LOST):
    """Kills the node of rank 1, on which the peers crash a second later. Returns its pod."""
    first, lost, last = gang.running()
    w.nodes.kill(node_of(lost), lag=lag)
    time.sleep(1)
    for peer in (first, last):
        w.pods.end(peer, crash)
    wait_until_stopped(w, lost)
    return lost


def wait_until_unknown(w, pod):
    w.api.wait("Node", node_of(pod), lambda n: n["status"]["conditions"][0]["status"] == "Unknown")


def fence(w, pod):
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    w.api.patch("Node", node_of(pod), {"spec": {"taints": [taint]}})


def delete_node(w, pod):
    w.nodes.delete(node_of(pod))


def reboot(w, pod):
    w.nodes.reboot(node_of(pod))


def force_delete(w, pod):
    w.api.patch("Node", node_of(pod), {"spec": {"unschedulable": True}})
    w.api.delete("Pod", pod["metadata"]["name"], grace=0)


def report(w, pod, how, *, at, stopped=False):
    """Has the kubelet report only now that the pod's program exited at the time `at`."""
    began = pod["status"]["startTime"]
    main = statuses.terminated(began, how)
    main["terminated"]["finishedAt"] = timestamp(at)
    ended = {"main": main, "wait": statuses.terminated(began, outcomes.KILLED)}
    ending = outcomes.DEADLINE_EXCEEDED if stopped else how
    w.pods.set_status(pod, statuses.finished(pod["spec"], began, ended, ending), how.log)


def a_node_loses_power(w, gang, *, lag, crash, then):
    gang.submit()
    lost = lose_power(w, gang, lag=lag, crash=crash)
    if lag:
        wait_until_unknown(w, lost)
    else:
        time.sleep(4)
    then(w, lost)
    assert gang.outcome() == RETRIED


for_both_forms(a_node_loses_power, "real_lag", lag=NODE_MONITOR_LAG, crash=BARE, then=fence)
for lag, crash, then in (
    (5, PEER_LOST, fence),
    (5, BARE, delete_node),
    (5, PEER_LOST, reboot),
    (None, PEER_LOST, delete_node),
    (None, BARE, reboot),
    (None, BARE, force_delete),
):
    name = f"{then.__name__}_{'after' if lag else 'before'}_unknown"
    for_both_forms(a_node_loses_power, name, lag=lag, crash=crash, then=then)


@for_both_forms
def a_shutdown_is_reported_after_crashes_and_answers_to_our_stop(w, gang):
    gang.submit(slow_to_stop=True)
    crashed, lost, stopped = gang.running()
    w.pods.end(crashed, PEER_LOST)
    wait_until_stopped(w, stopped)
    # torchrun answers SIGTERM with exit code 1.
    report(w, stopped, BARE, at=time.time(), stopped=True)
    time.sleep(1.5)
    w.nodes.shut_down(node_of(lost))
    assert gang.outcome() == RETRIED


@for_both_forms
def a_gpu_fault_is_reported_after_we_stopped_its_member(w, gang):
    gang.submit(slow_to_stop=True)
    first, faulty, last = gang.running()
    for peer in (first, last):
        w.pods.end(peer, PEER_LOST)
    wait_until_stopped(w, faulty)
    time.sleep(4)
    report(w, faulty, GPU_FAULT, at=time.time(), stopped=True)
    assert gang.outcome() == RETRIED


@for_both_forms
def a_bug_that_came_first_is_reported_after_an_eviction(w, gang):
    gang.submit(slow_to_stop=True)
    peer, buggy, evicted = gang.running()
    crashed_at = time.time()
    time.sleep(2)
    w.pods.end(evicted, outcomes.evicted())
    wait_until_stopped(w, buggy)
    w.pods.end(peer, PEER_LOST)
    time.sleep(3)
    report(w, buggy, BUG, at=crashed_at, stopped=True)
    assert gang.outcome() == FAILED


@for_both_forms
def survivors_free_their_gpus_though_the_dead_node_is_never_fenced(w, gang):
    gang.submit()
    lost = lose_power(w, gang, lag=3)
    until(lambda: live_names(w) == [lost["metadata"]["name"]], "the peers to end", timeout=45)


def live_names(w):
    return [pod["metadata"]["name"] for pod in members(w) if is_live(pod)]


def the_workflow_ends_during_a_hold(w, gang, *, command):
    gang.submit()
    lost = lose_power(w, gang, lag=None)
    w.argo_cli(command, "wf")
    until(lambda: live_names(w) == [lost["metadata"]["name"]], "the peers to end", timeout=45)


for command in ("stop", "delete"):
    for_both_forms(the_workflow_ends_during_a_hold, f"argo_{command}", command=command)


@for_both_forms
def a_late_cause_counts_after_argo_retry(w, gang):
    gang.submit()
    w.pods.end(gang.running()[0], BUG)
    assert gang.outcome() == FAILED
    # A plugin step's runs are told apart by when they began, in whole seconds.
    time.sleep(1)
    w.argo_cli("retry", "wf")
    lost = lose_power(w, gang, lag=3, crash=BARE)
    wait_until_unknown(w, lost)
    fence(w, lost)
    assert gang.outcome() == RETRIED


def submit_with_own_strategies(w):
    gang = Steps(w)
    gang.submit(workflow_wide=True)
    return gang


def last_phases(w):
    """The workflow's phase, and the phases of each member's attempts."""
    ended, found = w.finished("wf"), {}
    for node in steps(ended):
        found.setdefault(node["name"].rpartition("(")[0], []).append(node["phase"])
    return ended["status"]["phase"], list(found.values())


@scene
def members_with_their_own_strategies_are_each_retried_once(w):
    lost = lose_power(w, submit_with_own_strategies(w), lag=3, crash=BARE)
    wait_until_unknown(w, lost)
    until(lambda: len(members(w)) == 5, "the peers' retries")
    force_delete(w, lost)
    assert last_phases(w) == ("Succeeded", [["Error", "Succeeded"]] * 3)


@scene
def peers_that_crash_after_a_member_was_replaced_are_retried_too(w):
    first, lost, last = submit_with_own_strategies(w).running()
    w.pods.on_start(lambda pod: "sleep infinity")
    w.nodes.shut_down(node_of(lost))
    until(lambda: any(node_name_of(p).endswith("(1)") for p in running(w, 3)), "a replacement")
    w.pods.on_start(lambda pod: FIRST_TRY_HANGS)
    for peer in (first, last):
        w.pods.end(peer, PEER_LOST)
    once, twice = ["Error", "Succeeded"], ["Error", "Error", "Succeeded"]
    assert last_phases(w) == ("Succeeded", [once, twice, once])


test = scene.test()
