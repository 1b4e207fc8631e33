"""When an unclear failure is retried, and when a silent member is given up. No cluster."""

import asyncio

import msgspec
import pytest

from regang.api import names
from regang.api.gang import Cause
from regang.api.policy import PolicySpec
from regang.argo import unclear_retries
from regang.argo.workflow import Workflow
from regang.cli.views import silence
from regang.groups import causes, silent_nodes
from regang.kube.pods import Pod
from regang_controller.services import unclear_budget
from tests.builders import raw_pod
from tests.gangs import simulated
from tests.gangs.scenes import PEER_LOST
from tests.gangs.test_reconcilers import exited, start_steps

RETRIED = f"rank 0 failed; {unclear_retries.RETRIED}"
BEFORE, BEGAN = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"


def node(name, message="", type="Pod", at=BEGAN):
    return {"name": name, "type": type, "message": message, "startedAt": at}


@pytest.mark.parametrize(
    ("earlier", "step", "budget", "retry", "says"),
    [
        ([], "wf(0)", 1, True, "(1 of 1)"),
        ([], "wf(0)", 0, False, "the cause is unclear"),
        ([node("wf(0)", RETRIED)], "wf(1)", 1, False, "came back in the retry"),
        ([node("wf(0)", RETRIED)], "wf(1)", 2, True, "(2 of 2)"),
        # A clear cause spends nothing.
        ([node("wf(0)", "the node shut down")], "wf(1)", 1, True, "(1 of 1)"),
        # Nor does another step, an earlier run, or the copy of a message in a Retry node.
        ([node("wf.a(0)", RETRIED)], "wf.b(1)", 1, True, "(1 of 1)"),
        ([node("wf(0)", RETRIED, at=BEFORE)], "wf(1)", 1, True, "(1 of 1)"),
        ([node("wf", RETRIED, type="Retry")], "wf(1)", 1, True, "(1 of 1)"),
        # The count is the same whichever template is retried, and whatever the loop's values.
        ([node("wf(0).a(1)", RETRIED)], "wf(1).a(0)", 1, False, "came back"),
        ([node("wf(0).a(0:x)", RETRIED)], "wf(1).a(0:y)", 1, False, "came back"),
        ([node("wf(0).a(1:x)", RETRIED)], "wf(1).a(0:x)", 1, True, "(1 of 1)"),
    ],
)
def test_the_budget_is_spent_by_earlier_unclear_attempts(earlier, step, budget, retry, says):
    # Deciding again, after Argo has stored this attempt's message, changes nothing.
    for own in ("", RETRIED):
        nodes = {each["name"]: each for each in [*earlier, node(step, own)]}
        raw = {"metadata": {"name": "wf"}, "status": {"startedAt": BEGAN, "nodes": nodes}}
        ruling = unclear_retries.rule_on(msgspec.convert(raw, Workflow), [step], budget)
        assert ruling.retry == retry
        assert says in ruling.remark


def test_with_offloaded_nodes_every_earlier_attempt_counts():
    raw = {"metadata": {"name": "wf"}, "status": {"offloadNodeStatusVersion": "1"}}
    workflow = msgspec.convert(raw, Workflow)
    assert unclear_retries.rule_on(workflow, ["wf(0)"], 1).retry
    assert unclear_retries.rule_on(workflow, ["wf(1)"], 1) == unclear_retries.NO_RETRY


@pytest.mark.parametrize(
    ("declared", "policy", "of_gang", "of_lone_step"),
    [(None, None, 1, 0), (None, 3, 3, 3), (None, 0, 0, 0), (0, 3, 0, 0), (2, 0, 2, 2)],
)
def test_the_workloads_budget_wins_over_the_policys(declared, policy, of_gang, of_lone_step):
    spec = PolicySpec(unclear_retries=policy)
    found = [unclear_budget.resolve(declared, spec, gang=gang) for gang in (True, False)]
    assert found == [of_gang, of_lone_step]


KINDS = {
    "bug": {"infrastructure": False, "rule": "exit-code"},
    "fault": {"infrastructure": True, "rule": "evicted"},
    "device": {"infrastructure": False, "rule": "device-error", "unclear": True},
    "timeout": {"infrastructure": False, "rule": "peer-lost", "unclear": True},
}


@pytest.mark.parametrize(
    ("times", "first"),
    [
        ({"bug": 1, "device": 2}, "bug"),
        ({"device": 1, "bug": 1}, "bug"),
        ({"device": 1, "bug": 2}, "device"),
        ({"device": 1, "fault": 2}, "fault"),
        ({"bug": 1, "device": 2, "fault": 3}, "bug"),
        ({"timeout": 1, "bug": 9}, "bug"),
        ({"timeout": 1, "device": 9}, "device"),
    ],
)
def test_an_unclear_failure_yields_to_a_clear_one(times, first):
    found = [Cause(pod=kind, at=at, message="", **KINDS[kind]) for kind, at in times.items()]
    for provisional in (None, *found):
        assert causes.first(map(causes.MemberFailure, found), provisional).pod == first


TRACEBACK = "Traceback (most recent call last):\nValueError: bad batch\n"
ON_SIGTERM = "torch.distributed.elastic.multiprocessing.api.SignalException: got signal: 15\n"


@pytest.mark.parametrize(
    ("survivors_log", "policy", "rule", "retried"),
    [
        ("step 7\n" + ON_SIGTERM, "OnError", "peer-lost", True),
        ("step 7\n", "Always", "peer-lost", True),
        ("step 7\n", "OnFailure", "peer-lost", False),
        ("step 7\n" + TRACEBACK + ON_SIGTERM, "OnError", "hung-after-error", False),
        (TRACEBACK + "step 7\nstep 8\nstep 9\n", "OnError", "peer-lost", True),
    ],
    ids=["silent", "always", "on-failure", "echo-of-a-bug", "handled-error"],
)
def test_a_timeout_is_retried_unless_it_echoes_a_bug(survivors_log, policy, rule, retried):
    async def scenario(cluster):
        timed_out, survivor = await start_steps(cluster, 2)
        whole, member = cluster.one("workflows", "wf")["spec"]["templates"]
        whole = whole | {"retryStrategy": {"retryPolicy": policy, "limit": "2"}}
        cluster.change("workflows", "wf", {"spec": {"templates": [whole, member]}})
        cluster.logs |= {timed_out: PEER_LOST.log, survivor: survivors_log}
        await cluster.report(timed_out, exited(1))
        await asyncio.sleep(2)
        await cluster.report(survivor, exited(143, reason="DeadlineExceeded"))
        await asyncio.sleep(5)
        return cluster.all("pods")

    for pod in simulated.run(scenario):
        cause = causes.decided(msgspec.convert(pod, Pod))
        assert (cause.rule, cause.retried, pod["status"]["phase"]) == (rule, retried, "Failed")
        assert bool(pod["status"].get("initContainerStatuses")) == retried


def member(index, node, phase):
    labels = {names.GANG: "train", names.GANG_SIZE: "3"}
    raw = raw_pod(f"m-{index}", labels=labels, nodeName=node, status={"phase": phase})
    return msgspec.convert(raw, Pod)


@pytest.mark.parametrize(
    ("peers", "have_ended"),
    [
        ([("live", "Failed"), ("live", "Succeeded")], True),
        ([("live", "Failed"), ("silent", "Running")], True),
        ([("live", "Failed"), ("live", "Running")], False),
        ([("silent", "Running"), ("silent", "Running")], False),
        ([("silent", "Failed"), ("silent", "Running")], False),
        # podGC has deleted the others.
        ([], True),
        ([("live", "Running")], False),
    ],
)
def test_a_silent_member_is_given_up_only_after_peers_on_live_nodes(peers, have_ended):
    pods = [member(i, *each) for i, each in enumerate([("silent", "Running"), *peers])]
    assert silent_nodes.peers_have_ended(pods, "silent".__eq__) == have_ended


def test_a_user_who_may_not_list_nodes_learns_of_the_silent_one_from_the_cause():
    pods = [member(0, "gpu-1", "Running"), member(1, "gpu-2", "Running")]
    cause = Cause(pod="m-1", at=0, infrastructure=True, rule=causes.UNREACHABLE, message="")
    assert silence.describe(pods, ()) == ""
    assert silence.describe(pods, (), cause).startswith("node gpu-2 has stopped answering")
