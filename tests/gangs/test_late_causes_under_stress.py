"""Neither a gang's size nor the leader's death changes the phase in which the gang ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from regang.api import names
from regang_sandbox.waiting import until
from tests.gangs import staging
from tests.gangs.scenes import members
from tests.gangs.two_forms import (
    FORMS,
    RETRIED,
    Plugin,
    Steps,
    is_held,
    node_of,
    shut_down_amid_crashes,
    wait_until_stopped,
)

SIZE = 256


def failed_webhook_calls(w):
    """The API server's count of calls that timed out or failed in another way."""
    counters = ("webhook_fail_open_count{", "webhook_rejection_count{")
    lines = w.kubectl("get", "--raw=/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if any(c in line for c in counters))


@pytest.mark.timeout(900)
def test_a_large_gang_is_retried_when_a_shutdown_is_reported_amid_its_crashes(argo):
    w = staging.Stage(argo.sandbox, argo.namespace)
    gang = Steps(w, SIZE)
    gang.submit(slow_to_stop=True, gpus_a_node=8)
    pods, failed_calls = gang.running(), failed_webhook_calls(w)
    shut_down_amid_crashes(w, pods)
    assert failed_webhook_calls(w) == failed_calls
    assert gang.outcome(timeout=600) == RETRIED


def leader(w):
    def leading():
        return [r for r in w.regang.replicas if r.running and r.metric("regang_leader")]

    return until(leading, "a leader")[0]


@pytest.mark.timeout(400)
def test_the_leader_may_die_during_a_hold_and_during_its_release(argo):
    argo.regang.start(replicas=2)
    argo.regang.wait_armed()
    argo.nodes.add("for-the-agent", gpus=0)
    size, stages = 40, [staging.Stage(argo.sandbox) for _ in FORMS]
    for w in stages:
        argo.add_namespace(w.namespace)
    gangs = [Steps(stages[0], size), Plugin(stages[1])]

    def break_gang(gang):
        gang.submit()
        lost, *peers = gang.running()
        gang.w.nodes.kill(node_of(lost), lag=None)
        for peer in peers:
            gang.w.pods.end(peer, 1)
        wait_until_stopped(gang.w, lost)
        return lost

    with ThreadPoolExecutor() as pool:
        lost = list(pool.map(break_gang, gangs))
    until(lambda: sum(map(is_held, members(stages[0]))) == size - 1, "the holds")
    leader(argo).kill()
    second = leader(argo)
    argo.regang.start(replicas=2)

    def kill_at_the_first_release(pod, exists):
        if names.GANG_CAUSE in pod["metadata"]["annotations"] and second.running:
            second.kill()

    with argo.sandbox.watching("Pod", kill_at_the_first_release, stages[0].namespace):
        for w, pod in zip(stages, lost, strict=True):
            w.nodes.reboot(node_of(pod))
        until(lambda: not second.running, "the release to begin")
    assert any(map(is_held, members(stages[0])))
    assert [gang.outcome() for gang in gangs] == [RETRIED] * 2
