"""Through real Argo: failures that name no cause, and members on nodes that stop answering."""

import json
import subprocess
import sys
import time

import pytest

from regang.api import names
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import (
    FIRST_TRY_HANGS,
    PEER_LOST,
    container,
    members,
    plugin_step,
    rank,
    step_gang,
    template,
    variables,
    workflow,
)
from tests.gangs.two_forms import RETRIED, Form, node_of

ON_ERROR = {"retryPolicy": "OnError", "limit": "5"}
GPU_FAULT = Exit(1, log="CUDA error: uncorrectable ECC error encountered\n")
DEVICE_ERROR = Exit(1, log="RuntimeError: CUDA error: unknown error\n")
HANGS = "sleep infinity"
SOON_EVICTED = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 1,
}

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request, at_once=12) as results:
        yield results


def as_steps(placement, script, strategy, budget):
    whole, member = step_gang(2, script, retryStrategy=strategy)
    if budget is not None:
        member["metadata"]["annotations"] = {names.UNCLEAR_RETRIES: str(budget)}
    return whole, member | placement


def as_plugin(placement, script, strategy, budget):
    body = {"template": template(script, **placement)}
    body |= {} if budget is None else {"unclearRetries": budget}
    return (plugin_step(body=body, retryStrategy=strategy),)


def in_both_forms(play):
    for form in (as_steps, as_plugin):

        def one(w, form=form):
            play(w, form)

        one.__name__ = f"{play.__name__}-{form.__name__}"
        scene(one)


def submit(w, form, script=HANGS, strategy=ON_ERROR, budget=None, **spec):
    """Submits a gang of two, which has four nodes to itself."""
    placement = w.own_nodes(4)
    placement["tolerations"].append(SOON_EVICTED)
    w.enable_plugin()
    w.submit(workflow("wf", *form(placement, script, strategy, budget), **spec))
    return Form(w, 2)


def attempt(w, number):
    """Waits until both members of that attempt run, and returns them by rank."""

    def both_running():
        pods = w.api.list("Pod", labels=names.GANG, fields="status.phase=Running")
        pods = [pod for pod in pods if variables(pod)["REGANG_ATTEMPT"] == str(number)]
        return len(pods) == 2 and sorted(pods, key=rank)

    return until(both_running, f"attempt {number} to run", timeout=120)


def regang(w, *arguments):
    command = [sys.executable, "-m", "regang.cli", *arguments, "-n", w.namespace, "-o", "json"]
    done = subprocess.run([*command, f"--kubeconfig={w.kubeconfig}"], capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@in_both_forms
def a_bare_timeout_is_retried_on_other_nodes(w, form):
    gang = submit(w, form, FIRST_TRY_HANGS)
    first = attempt(w, 0)
    w.pods.end(first[0], PEER_LOST)
    assert gang.outcome() == RETRIED
    assert len({node_of(pod) for pod in members(w)}) == 4
    told = regang(w, "explain", "wf")["attempts"][0]
    assert (told["verdict"]["rule"], told["verdict"]["unclear"]) == ("peer-lost", True)
    assert "the cause is unclear" in told["message"]
    assert "did not follow the job" in told["next"]


@in_both_forms
def a_timeout_that_follows_the_job_fails_it_in_each_run(w, form):
    gang = submit(w, form, podGC={"strategy": "OnPodCompletion", "deleteDelayDuration": "0s"})
    for number, failure in enumerate((PEER_LOST, GPU_FAULT, PEER_LOST)):
        w.pods.end(attempt(w, number)[0], failure)
    assert gang.outcome() == ("Failed", ["Error", "Error", "Failed"])
    told = [each for each in regang(w, "explain", "wf")["attempts"] if each["phase"] == "Failed"]
    assert all("came back in the retry" in each["message"] for each in told)
    assert all("came back in the retry" in each["next"] for each in told)
    w.argo_cli("retry", "wf")
    for number, failure in enumerate((GPU_FAULT, PEER_LOST)):
        w.pods.end(attempt(w, number)[0], failure)
    assert attempt(w, 2)


@in_both_forms
def a_stall_that_follows_the_job_is_retried_once(w, form):
    def with_stall_timeout(*arguments):
        *whole, step = form(*arguments)
        if "plugin" in step:
            step["plugin"]["gang"]["stallTimeout"] = 3
        else:
            step["metadata"]["annotations"] = {names.STALL_TIMEOUT: "3"}
        return *whole, step

    gang = submit(w, with_stall_timeout, f"echo step 1; {HANGS}")
    assert gang.outcome() == ("Failed", ["Error", "Failed"])
    assert "came back in the retry" in steps(w.finished("wf"))[-1]["message"]


@in_both_forms
def a_budget_of_zero_fails_at_once(w, form):
    gang = submit(w, form, budget=0)
    w.pods.end(attempt(w, 0)[0], PEER_LOST)
    assert gang.outcome() == ("Failed", ["Failed"])


def run_alone(w, annotations):
    w.pods.on_start(lambda pod: DEVICE_ERROR)
    step = {"name": "train", "container": container(), "retryStrategy": ON_ERROR}
    w.submit(workflow("wf", step | w.own_nodes(3) | {"metadata": {"annotations": annotations}}))
    ended = steps(w.finished("wf"))

    def recorded():
        pods = sorted(
            w.api.list("Pod"), key=lambda p: p["metadata"]["annotations"][names.ARGO_NODE_NAME]
        )
        notes = [pod["metadata"]["annotations"] for pod in pods]
        return all(names.OUTCOME in each for each in notes) and notes

    notes = until(recorded, "the outcomes")
    verdicts = [json.loads(each[names.VERDICT]) for each in notes]
    assert {(v["cause"], v["rule"], v["unclear"]) for v in verdicts} == {
        ("user", "device-error", True)
    }
    return ended, [each[names.OUTCOME] for each in notes]


@scene
def a_lone_step_runs_once(w):
    ended, outcomes = run_alone(w, {})
    assert ([node["phase"] for node in ended], outcomes) == (["Failed"], ["UserFailure"])


@scene
def a_lone_step_spends_the_budget_that_it_asks_for(w):
    ended, outcomes = run_alone(w, {names.UNCLEAR_RETRIES: "2"})
    assert [node["phase"] for node in ended] == ["Error", "Error", "Failed"]
    assert outcomes == ["UnclearFailureRetried"] * 2 + ["UnclearFailureCameBack"]
    assert len({node["hostNodeName"] for node in ended}) == 3
    assert "came back in 2 retries" in ended[-1]["message"]


@in_both_forms
def a_gang_restarts_once_its_silent_member_is_evicted(w, form):
    gang = submit(w, form, FIRST_TRY_HANGS)
    w.nodes.kill(node_of(attempt(w, 0)[1]), lag=0)
    assert gang.outcome() == RETRIED


@scene
def an_agent_that_is_evicted_from_a_silent_node_is_replaced(w):
    placement = w.own_nodes(4)
    placement["tolerations"].append(SOON_EVICTED)
    w.enable_plugin()
    w.submit(
        workflow("wf", plugin_step(script=FIRST_TRY_HANGS, retryStrategy=ON_ERROR), **placement)
    )
    first = attempt(w, 0)
    (agent,) = w.api.list("Pod", labels=f"{names.ARGO_COMPONENT}=agent")
    w.nodes.kill(node_of(agent), lag=0)
    w.pods.end(next(pod for pod in first if node_of(pod) != node_of(agent)), PEER_LOST)
    assert Form(w, 2).outcome()[0] == "Succeeded"


@scene
def members_with_their_own_strategies_restart_after_an_eviction(w):
    def form(placement, script, strategy, budget):
        whole, member = step_gang(2, script)
        return whole, member | placement | {"retryStrategy": strategy}

    submit(w, form, FIRST_TRY_HANGS)
    w.nodes.kill(node_of(attempt(w, 0)[1]), lag=0)
    ended = w.finished("wf", 150)
    assert sorted(node["phase"] for node in steps(ended)) == ["Error"] * 2 + ["Succeeded"] * 2


@in_both_forms
def a_gang_with_no_member_on_a_live_node_waits_for_the_fence(w, form):
    placement = w.own_nodes(2, gpus=2)
    placement["tolerations"].append(SOON_EVICTED)
    w.enable_plugin()
    w.submit(workflow("wf", *form(placement, FIRST_TRY_HANGS, ON_ERROR, None)))
    (node,) = {node_of(pod) for pod in attempt(w, 0)}
    w.nodes.kill(node, lag=0)

    def evicted():
        return all("deletionTimestamp" in pod["metadata"] for pod in members(w))

    until(evicted, "the eviction", timeout=150)
    time.sleep(3)
    (listed,) = regang(w, "gangs")
    waits = [each["blockedBy"] for each in regang(w, "explain", "wf")["attempts"]]
    for said in (listed["reason"], *waits):
        assert f"node {node} has stopped answering" in said
        assert f"kubectl taint node {node} node.kubernetes.io/out-of-service" in said
    assert [pod["status"]["phase"] for pod in members(w)] == ["Running"] * 2
    w.nodes.delete(node)
    assert Form(w, 2).outcome() == RETRIED


test = scene.test()
