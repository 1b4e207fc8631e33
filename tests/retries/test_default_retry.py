"""Through real Argo: the policy's defaultRetry."""

import time

import pytest

from regang.api import names
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.workflows import (
    dag,
    is_first_try,
    node_name_of,
    phases,
    set_policy,
    step,
    task,
    workflow,
    workflow_of,
)

OPT_OUT = {names.DEFAULT_RETRY: "false"}
TEMPLATES = [
    workflow("plain", step(), kind="WorkflowTemplate"),
    workflow("opinionated", step(), kind="WorkflowTemplate", retryStrategy={"limit": 1}),
    workflow("opted-out", step(), kind="WorkflowTemplate", labels=OPT_OUT),
]
ONCE = {
    "inline": (workflow("inline", step()), ["Error", "Succeeded"]),
    "ref": (
        workflow("ref", dag({"name": "fit", "templateRef": {"name": "plain", "template": "main"}})),
        ["Error", "Succeeded"],
    ),
    "whole": (workflow("whole", workflowTemplateRef={"name": "plain"}), ["Error", "Succeeded"]),
    "own": (workflow("own", step(retryStrategy={"limit": 1})), ["Failed", "Succeeded"]),
    "own-dag": (
        workflow("own-dag", dag(task("main"), retryStrategy={"limit": 1}), step()),
        ["Failed", "Succeeded"],
    ),
    "own-ref": (
        workflow("own-ref", workflowTemplateRef={"name": "opinionated"}),
        ["Failed", "Succeeded"],
    ),
    "out": (workflow("out", step(), labels=OPT_OUT), ["Failed"]),
    "out-ref": (workflow("out-ref", workflowTemplateRef={"name": "opted-out"}), ["Failed"]),
    "started": (workflow("started", step()), ["Failed"]),
    "bug": (workflow("bug", step()), ["Failed"]),
}
NESTED = workflow(
    "nested",
    dag(task("sibling"), task("inner", depends="sibling"), name="outer"),
    {"name": "inner", "steps": [[task("graph")]]},
    dag(task("main")),
    step(),
    step(name="sibling"),
)

# Its exit handler waits for a node until the deadline is well past.
LATE = workflow(
    "late",
    {"name": "wait", "suspend": {}},
    step(nodeSelector={"late": "true"}),
    onExit="main",
    activeDeadlineSeconds=1,
)
STOPPED = workflow(
    "stopped",
    {"name": "wait", "suspend": {}},
    {"name": "bye", "steps": [[task("pause")], [task("main")]]},
    {"name": "pause", "suspend": {"duration": "2"}},
    step(),
    onExit="bye",
)
HOOKED = workflow(
    "hooked", dag(task("main", onExit="main"), task("next", "main", depends="main")), step()
)
IMPATIENT = workflow("impatient", step(timeout="3s", nodeSelector={"no": "such"}))
MISSING = {"configMapKeyRef": {"name": "missing", "key": "rate"}}
# Argo cannot build the last step, and ends the list while `slow` still runs.
TORN = workflow(
    "torn",
    {
        "name": "list",
        "steps": [
            [task("main")],
            [task("slow"), task("last")],
        ],
    },
    step(),
    step("sleep 2", name="slow"),
    step(name="last", inputs={"parameters": [{"name": "rate", "valueFrom": MISSING}]}),
)


def fate(pod):
    name = workflow_of(pod)
    if name in ("late", "stopped", "hooked"):
        return None
    if name == "torn" and ".main" not in node_name_of(pod):
        return None
    if name == "nested":
        return None if "sibling" in node_name_of(pod) else outcomes.no_healthy_devices()
    special = {"started": outcomes.evicted(), "bug": outcomes.Exit(1), "vanished": "sleep infinity"}
    return special.get(name, outcomes.no_healthy_devices()) if is_first_try(pod) else None


def given_strategy(workspace, definition):
    return workspace.api.create(definition, dryRun="All")["spec"].get("retryStrategy")


def switch_on(workspace, **settings):
    set_policy(workspace, defaultRetry={"limit": 2, **settings})
    until(lambda: given_strategy(workspace, workflow("probe", step())), "the webhook")


@pytest.fixture(scope="module")
def run(module_argo):
    for template in TEMPLATES:
        module_argo.api.create(template)
    module_argo.nodes.add("a", "b", "c", gpus=64)
    module_argo.pods.on_start(fate)
    switch_on(module_argo)
    for definition in (
        NESTED,
        LATE,
        STOPPED,
        HOOKED,
        IMPATIENT,
        TORN,
        *(definition for definition, _ in ONCE.values()),
    ):
        module_argo.submit(definition)
    return module_argo


@pytest.mark.parametrize("name", ONCE)
def test_only_an_infrastructure_fault_in_a_step_with_no_strategy_is_retried(run, name):
    assert phases(run.finished(name)) == ONCE[name][1]


def test_a_nested_step_runs_at_most_limit_plus_one_times_and_no_finished_step_again(run):
    finished = run.finished("nested")
    assert phases(finished, "main") == ["Error", "Error", "Failed"]
    assert phases(finished, "sibling") == ["Succeeded"]


def test_an_exit_handler_still_runs_after_the_deadline_and_after_argo_stop(run):
    run.api.wait("Workflow", "stopped", lambda stored: stored["status"]["nodes"])
    run.api.patch("Workflow", "stopped", {"spec": {"shutdown": "Stop"}})
    run.api.wait("Workflow", "late", lambda stored: steps(stored)[0]["message"])
    run.nodes.add("late", gpus=1, labels={"late": "true"})
    assert [phases(run.finished(name)) for name in ("late", "stopped")] == [["Succeeded"]] * 2


def test_workflows_that_would_hang_under_a_strategy_still_end(run):
    assert phases(run.finished("hooked")) == ["Succeeded"] * 3

    def timed_out():
        # Argo 4.0 looks at a timeout only when something changes.
        nudge = {"metadata": {"annotations": {"nudge": str(int(time.time()))}}}
        return phases(run.api.patch("Workflow", "impatient", nudge)) == ["Failed"]

    until(timed_out, "the timeout")


def test_steps_that_argo_may_end_early_are_retried_but_never_begun_again(run):
    finished = run.finished("torn")
    assert finished["status"]["phase"] == "Failed"
    assert phases(finished, "main") == ["Error", "Succeeded"]


def test_a_users_failure_is_not_delayed(run):
    assert "backoff" not in given_strategy(run, workflow("any", step()))


def test_a_cron_workflows_runs_are_covered(run):
    spec = {"schedules": ["@every 2s"], "concurrencyPolicy": "Forbid"}
    spec["workflowSpec"] = workflow("", step())["spec"]
    run.api.create(workflow("cron", kind="CronWorkflow", **spec))
    first, *_ = until(
        lambda: run.api.list("Workflow", labels="workflows.argoproj.io/cron-workflow")
    )
    run.api.patch("CronWorkflow", "cron", {"spec": {"suspend": True}})
    assert phases(run.finished(first["metadata"]["name"])) == ["Error", "Succeeded"]


def test_include_started_also_retries_a_step_that_had_begun(run):
    run.finished("started")
    switch_on(run, includeStarted=True)
    run.api.delete("Workflow", "started")
    until(lambda: not run.api.list("Pod", labels=f"{names.ARGO_WORKFLOW}=started"))
    assert phases(run.finished(run.submit(ONCE["started"][0]))) == ["Error", "Succeeded"]


def test_include_started_retries_a_step_whose_pod_vanished(run):
    switch_on(run, includeStarted=True)
    run.argo.start(env={"RECENTLY_STARTED_POD_DURATION": "0s"})
    run.submit(workflow("vanished", dag(task("main")), step()))
    run.api.wait("Workflow", "vanished", lambda stored: phases(stored) == ["Running"])
    (pod,) = run.pods.running(labels=f"{names.ARGO_WORKFLOW}=vanished")
    run.api.delete("Pod", pod["metadata"]["name"], grace=0)
    assert phases(run.finished("vanished")) == ["Error", "Succeeded"]


def test_an_argo_that_forbids_overrides_gets_none(run):
    for name in (*ONCE, "nested"):
        run.finished(name)
    run.argo.start({"workflowRestrictions": {"templateReferencing": "Strict"}})
    run.pods.reset()
    finished = run.finished(run.submit(workflow("strict", workflowTemplateRef={"name": "plain"})))
    assert finished["status"]["phase"] == "Succeeded"
