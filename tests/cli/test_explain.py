"""explain WORKFLOW, over workflows that real Argo has run."""

import base64
import gzip
import json

import pytest

from regang.api import names
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from tests.cli.objects import ON_ERROR, gang_body, kubeconfig_with, step, workflow
from tests.cli.running import data, error, run

RACE = outcomes.Rejection("OutOfcpu", "Node didn't have enough resource: cpu")
ID = "{{node.name}}/{{retries}}"
DAG = {"name": "all", "dag": {"tasks": [{"name": "fit", "template": "s"}]}}
RETRIED = step("s", retryStrategy=ON_ERROR)
WORKFLOWS = [
    workflow("retried", RETRIED),
    workflow("swept", RETRIED, podGC={"strategy": "OnPodCompletion", "deleteDelayDuration": "0s"}),
    workflow("enclosed", DAG | {"retryStrategy": ON_ERROR}, step("s")),
    workflow("spent", RETRIED),
    workflow("bare", step("s")),
    workflow("on-failure", step("s", retryStrategy={"retryPolicy": "OnFailure", "limit": "1"})),
    workflow("bug", step("s", "exit 3", retryStrategy=ON_ERROR)),
    workflow("gang", {"name": "s", "plugin": {"gang": gang_body(2, "exit 4", 1) | {"id": ID}}}),
]
WAITING = [
    workflow("backoff", step("s", retryStrategy=ON_ERROR | {"backoff": {"duration": "1h"}})),
    workflow("large", {"name": "s", "plugin": {"gang": gang_body(3) | {"id": ID}}}),
]


def fate(pod):
    name = pod["metadata"].get("annotations", {}).get(names.ARGO_NODE_NAME, "")
    first = name.startswith(("retried(0", "swept(0", "enclosed(0", "on-failure(0", "backoff(0"))
    return RACE if first or name.startswith(("spent", "bare")) else None


@pytest.fixture(scope="module")
def ran(module_argo):
    module_argo.nodes.add("a", "b")
    module_argo.enable_plugin()
    module_argo.pods.on_start(fate)
    for each in WORKFLOWS + WAITING:
        module_argo.submit(each)
    for each in WORKFLOWS:
        module_argo.finished(each["metadata"]["name"])
    return module_argo


def attempts(ran, name):
    return data("explain", name, "-n", ran.namespace, on=ran)["attempts"]


def test_each_attempt_with_its_node_and_verdict(ran):
    first, second = attempts(ran, "retried")
    assert (first["attempt"], first["phase"], second["phase"]) == (0, "Error", "Succeeded")
    assert (first["verdict"]["cause"], second["verdict"]) == ("infrastructure", None)
    assert first["next"] == f"retried as attempt 1 on {second['nodes'][0]}"
    lines = run("explain", "wf/retried", "-A", on=ran).stdout.splitlines()
    assert lines[0] == f"Workflow {ran.namespace}/retried: Succeeded"
    assert lines[3].split() == [
        "retried",
        "0",
        "Error",
        *first["nodes"],
        "infrastructure",
        "admission-race",
    ]
    assert RACE.message in lines[4]


@pytest.mark.parametrize(
    ("name", "cause", "ending"),
    [
        ("enclosed", "infrastructure", "run again with all of enclosed(1)"),
        ("spent", "infrastructure", "not retried: no retries were left"),
        ("bare", "infrastructure", "not retried: the step has no retry strategy"),
        ("on-failure", "infrastructure", "retried as attempt 1"),
        ("bug", "user", "not retried: the failure is the workload's own"),
        ("gang", "user", "not retried: the step has no retry strategy"),
    ],
)
def test_what_happened_next(ran, name, cause, ending):
    *_, last = (attempt for attempt in attempts(ran, name) if attempt["next"])
    assert last["verdict"]["cause"] == cause
    assert last["next"].startswith(ending)
    assert last["nodes"]


def test_a_retry_that_is_backing_off(ran):
    ran.api.wait(
        "Workflow", "backoff", lambda w: "Backoff" in w["status"]["nodes"]["backoff"]["message"]
    )
    (first,) = attempts(ran, "backoff")
    assert "Backoff for 1 hour" in first["next"]


def test_what_blocks_a_waiting_gang(ran):
    def blocked():
        blockers = [each["blockedBy"] or "" for each in attempts(ran, "large")]
        return any("2 of 3 pods fit" in each for each in blockers)

    until(blocked, "the gang's blocker")
    assert "    waiting: " in run("explain", "large", "-n", ran.namespace, on=ran).stdout


def test_a_private_taint_is_named_to_those_who_may_list_nodes(ran):
    ran.nodes.add("c", inert=True, taints=[{"key": "example.com/falcon", "effect": "NoSchedule"}])

    def explained(on):
        return run("explain", "large", "-n", ran.namespace, "-o", "json", on=on).stdout

    until(lambda: "Not tolerated: example.com/falcon" in explained(ran), "the taint's key")
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    tenants_view = explained(kubeconfig_with(ran, rules, "tenant"))
    assert "a taint that" in tenants_view and "falcon" not in tenants_view


def test_the_verdict_outlasts_the_pod(ran):
    until(lambda: not ran.api.list("Pod", labels=f"{names.ARGO_WORKFLOW}=swept"), "podGC")
    first, _ = attempts(ran, "swept")
    assert (first["pod"], first["verdict"]["rule"]) == (None, "admission-race")


def test_so_does_one_that_argo_was_never_told(ran):
    until(
        lambda: "bare: " in str(ran.api.list("Event", fields="reason=InfrastructureFailure")),
        "an Event",
    )
    ran.api.delete("Pod", "bare", grace=0)
    (only,) = attempts(ran, "bare")
    assert (only["pod"], only["verdict"]["cause"]) == (None, "infrastructure")


def test_a_large_workflow_whose_steps_argo_has_packed_away(ran):
    before = attempts(ran, "spent")
    nodes = json.dumps(ran.api.get("Workflow", "spent")["status"]["nodes"]).encode()
    packed = base64.b64encode(gzip.compress(nodes)).decode()
    ran.api.patch("Workflow", "spent", {"status": {"nodes": None, "compressedNodes": packed}})
    assert attempts(ran, "spent") == before

    ran.api.patch("Workflow", "spent", {"status": {"compressedNodes": packed[:40]}})
    assert "cannot unpack" in error("explain", "spent", "-n", ran.namespace, on=ran)

    offloaded = {"compressedNodes": None, "offloadNodeStatusVersion": "fnv:1"}
    ran.api.patch("Workflow", "spent", {"status": offloaded})
    assert [(a["attempt"], a["verdict"]) for a in attempts(ran, "spent")] == [
        (a["attempt"], a["verdict"]) for a in before
    ]
    ran.api.patch("Workflow", "spent", {"status": {"compressedNodes": packed}})


def test_someone_who_may_read_only_workflows(ran):
    rules = [{"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["get"]}]
    result = run("explain", "retried", "-n", ran.namespace, on=kubeconfig_with(ran, rules))
    assert "admission-race" in result.stdout
    assert "going without pods" in result.stderr


def test_a_workflow_that_does_not_exist(ran):
    assert error("explain", "nope", on=ran) == "error: no workflow nope in namespace default"
    assert error("explain", "nope", "-A", on=ran) == "error: no workflow nope in any namespace"
