"""Through real Argo: where Error would gain nothing, a step ends as it does without regang."""

import pytest

from regang.api import names
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.workspace import steps
from tests.workflows import (
    ON_ERROR,
    dag,
    is_first_try,
    node_name_of,
    phases,
    recorded,
    step,
    task,
    workflow,
    workflow_of,
)

ONCE_MORE = ON_ERROR | {"limit": 1}
RESCUE = step(name="rescue")
REJECTION = outcomes.no_healthy_devices()
USERS_OWN = {
    "exit-1": Exit(1),
    "oom": outcomes.OOM_KILLED,
    "deadline": outcomes.DEADLINE_EXCEEDED,
    "cuda-oom": Exit(1, log="torch.OutOfMemoryError: CUDA out of memory.\n"),
    "quotes-the-kubelet": Exit(1, log=REJECTION.message, message=REJECTION.message),
}
DECLINED = {
    "by-exit-code": {"limit": 2, "expression": "asInt(lastRetry.exitCode) == 137"},
    "by-message": ON_ERROR | {"expression": "lastRetry.message contains 'pod deleted'"},
}
BEST_EFFORT = {
    "name": "list",
    "steps": [[task("main", continueOn={"failed": True})], [task("rescue")]],
}
COUNTED = dag(
    task("main"),
    name="counted",
    inputs={"parameters": [{"name": "retries", "default": "1"}]},
    retryStrategy=ON_ERROR | {"limit": "{{inputs.parameters.retries}}"},
)
WORKFLOWS = [
    workflow("on-failure", step(retryStrategy={"limit": 2})),
    workflow(
        "tests-for-failed",
        step(retryStrategy={"limit": 2, "expression": 'lastRetry.status == "Failed"'}),
    ),
    workflow(
        "no-strategy", dag(task("main"), task("rescue", depends="main.Failed")), step(), RESCUE
    ),
    workflow(
        "spent",
        dag(task("main"), task("rescue", depends="main.Failed")),
        step(retryStrategy=ONCE_MORE),
        RESCUE,
    ),
    workflow("continue-on", BEST_EFFORT, step(retryStrategy=ONCE_MORE), RESCUE),
    *(workflow(k, BEST_EFFORT, step(retryStrategy=v), RESCUE) for k, v in DECLINED.items()),
    workflow(
        "limit-as-input",
        dag(task("counted"), task("rescue", depends="counted.Failed")),
        COUNTED,
        step(),
        RESCUE,
    ),
    workflow(
        "past-the-deadline",
        {"name": "wait", "suspend": {}},
        BEST_EFFORT,
        step(retryStrategy=ON_ERROR),
        RESCUE,
        onExit="list",
        activeDeadlineSeconds=1,
    ),
    workflow(
        "ignores-errors",
        dag(task("main", continueOn={"error": True}), retryStrategy=ON_ERROR),
        step(),
    ),
    workflow(
        "exit-handler",
        step(retryStrategy=ONCE_MORE),
        {"name": "bye", "steps": [[task("rescue", when="{{workflow.status}} == Failed")]]},
        RESCUE,
        onExit="bye",
    ),
    workflow(
        "on-steps", {"name": "list", "steps": [[task("main")]], "retryStrategy": ON_ERROR}, step()
    ),
    *(workflow(name, step(retryStrategy=ON_ERROR)) for name in USERS_OWN),
]


def fate(pod):
    name = workflow_of(pod)
    if "rescue" in node_name_of(pod):
        return None
    if name in ("on-failure", "tests-for-failed"):
        return outcomes.evicted() if is_first_try(pod) else None
    return USERS_OWN.get(name, REJECTION)


@pytest.fixture(scope="module")
def run(module_argo):
    module_argo.nodes.add("a", "b", "c", "d", gpus=64)
    module_argo.pods.on_start(fate)
    for each in WORKFLOWS:
        module_argo.submit(each)
    return module_argo


def last_record(run, name):
    pods = run.api.list("Pod", labels=f"{names.ARGO_WORKFLOW}={name}", fields="status.phase=Failed")
    return recorded(run.api, max(pods, key=node_name_of)["metadata"]["name"])


@pytest.mark.parametrize("name", ["on-failure", "tests-for-failed"])
def test_an_evicted_step_still_gets_the_retry_that_failed_earns_it(run, name):
    finished = run.finished(name)
    assert phases(finished) == ["Failed", "Succeeded"]
    assert len({node["hostNodeName"] for node in steps(finished)}) == 2
    verdict, outcome = last_record(run, name)
    assert (verdict["cause"], outcome) == ("infrastructure", "PolicyDoesNotRetryErrors")


@pytest.mark.parametrize(
    ("name", "attempts", "outcome"),
    [
        ("no-strategy", ["Failed"], "NoRetryStrategy"),
        ("spent", ["Error", "Failed"], "RetriesSpent"),
        ("continue-on", ["Error", "Failed"], "RetriesSpent"),
        ("exit-handler", ["Error", "Failed"], "RetriesSpent"),
        ("limit-as-input", ["Error", "Failed"], "RetriesSpent"),
        ("past-the-deadline", ["Failed"], "RetriesSpent"),
        *((name, ["Failed"], "PolicyDoesNotRetryErrors") for name in DECLINED),
    ],
)
def test_handlers_of_failed_still_fire(run, name, attempts, outcome):
    finished = run.finished(name)
    assert (phases(finished, "main"), phases(finished, "rescue")) == (attempts, ["Succeeded"])
    assert steps(finished, "main")[-1]["message"] == REJECTION.message
    assert last_record(run, name)[1] == outcome


@pytest.mark.parametrize("name", ["on-steps", "ignores-errors"])
def test_an_enclosing_strategy_that_would_never_see_error(run, name):
    finished = run.finished(name)
    assert (phases(finished), finished["status"]["phase"]) == (["Failed"], "Failed")


@pytest.mark.parametrize("name", USERS_OWN)
def test_a_users_own_failure_runs_once(run, name):
    finished = run.finished(name)
    assert (phases(finished), finished["status"]["phase"]) == (["Failed"], "Failed")
    assert last_record(run, name)[0]["cause"] == "user"
