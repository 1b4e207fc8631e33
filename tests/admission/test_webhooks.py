"""The webhooks behind the real API server. The tests write statuses under a node's identity."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from regang.api import names
from regang.api.names import VERDICT_ENTRY
from regang_sandbox.api import ApiError
from regang_sandbox.waiting import until
from tests.builders import REJECTED, REJECTION, raw_pod
from tests.workflows import ON_ERROR, has_our_taint, record_of, recorded, set_policy, step, webhooks

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def exited(code):
    main = {"name": "main", "image": "x", "imageID": "", "ready": False, "restartCount": 0}
    ended = {"exitCode": code, "startedAt": "2027-01-01T00:00:00Z"}
    return {"phase": "Failed", "containerStatuses": [main | {"state": {"terminated": ended}}]}


@pytest.fixture
def armed(cluster):
    cluster.regang.wait_armed()
    cluster.nodes.add("a", "b", inert=True)
    return cluster


def step_pod(api, name, attempt=0, workflow="wf", **spec):
    template = {"name": "ARGO_TEMPLATE", "value": json.dumps(step(retryStrategy=ON_ERROR))}
    return raw_pod(
        name,
        namespace=api.namespace,
        labels={names.ARGO_WORKFLOW: workflow, names.ARGO_COMPLETED: "false"},
        annotations={names.ARGO_NODE_NAME: f"{workflow}({attempt})"},
        initContainers=[{"name": "init", "image": "argoexec:v4.0.5", "env": [template]}],
        **spec,
    )


def bound(api, name, **spec):
    api.create(step_pod(api, name, schedulerName="by-hand", **spec))
    api.bind(name, "a")


def kubelet_writes(api, name, status):
    """Returns the status that is stored. Like a kubelet, it erases what is not its own."""
    patch = {"status": {"initContainerStatuses": None} | status}
    return api.as_node("a").patch("Pod", name, patch, sub="status")["status"]


def reads_as_error(status):
    leading = status.get("initContainerStatuses", [{}])[0]
    return "message" not in status and leading.get("name") == VERDICT_ENTRY


def calls(workspace):
    metric = workspace.regang.replicas[0].metric
    routes = ("rejections", "failures", "retries", "members")
    return sum(metric("regang_admission_seconds_count", webhook=route) for route in routes)


def test_200_rejections_in_a_row_give_200_errors(armed):
    def reject(index):
        bound(armed.api, f"p{index}")
        return kubelet_writes(armed.api, f"p{index}", REJECTED)

    with ThreadPoolExecutor(8) as pool:
        assert sum(map(reads_as_error, pool.map(reject, range(200)))) == 200


def test_a_resent_status_keeps_the_first_answer_until_argo_is_done(armed):
    bound(armed.api, "p")
    first = kubelet_writes(armed.api, "p", REJECTED)
    assert REJECTION in first["initContainerStatuses"][0]["state"]["waiting"]["message"]
    assert first["reason"] == REJECTED["reason"]
    set_policy(armed, rules=[{"name": "ours", "cause": "user", "match": {"reason": "."}}])
    assert kubelet_writes(armed.api, "p", REJECTED) == first
    only_the_message = {"status": {"message": REJECTION}}
    assert armed.api.patch("Pod", "p", only_the_message, sub="status")["status"] == first

    armed.api.patch("Pod", "p", {"metadata": {"labels": {names.ARGO_COMPLETED: "true"}}})
    assert kubelet_writes(armed.api, "p", REJECTED)["message"] == REJECTION


def test_a_healthy_first_attempt_costs_no_call(armed):
    before = calls(armed)
    bound(armed.api, "p")
    for phase in ("Running", "Succeeded"):
        kubelet_writes(armed.api, "p", {"phase": phase})
    # A restarted kubelet can reject a pod that had finished.
    assert not reads_as_error(kubelet_writes(armed.api, "p", REJECTED))
    assert calls(armed) == before


def test_while_regang_is_down_only_a_rejection_waits(armed):
    for name in ("rejected", "crashed"):
        bound(armed.api, name)
    armed.regang.stop()
    assert kubelet_writes(armed.api, "crashed", exited(1))["phase"] == "Failed"
    retry = armed.api.create(step_pod(armed.api, "retry", 1))
    assert retry["spec"]["schedulerName"] == "default-scheduler"
    with pytest.raises(ApiError, match=r"rejections\.regang\.io"):
        kubelet_writes(armed.api, "rejected", REJECTED)

    armed.regang.start()
    assert reads_as_error(kubelet_writes(armed.api, "rejected", REJECTED))
    armed.api.wait("Node", "a", has_our_taint)


@pytest.mark.parametrize(
    ("spec", "scheduler"),
    [
        ({}, "regang"),
        ({"gpus": 0}, "default-scheduler"),
        ({"schedulerName": "volcano"}, "volcano"),
        ({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}, "default-scheduler"),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}, "default-scheduler"),
    ],
)
def test_a_retry_is_steered_or_else_only_asked_to_go_elsewhere(armed, spec, scheduler):
    bound(armed.api, "first")
    kubelet_writes(armed.api, "first", REJECTED)
    recorded(armed.api, "first")
    retry = armed.api.create(step_pod(armed.api, "retry", 1, **spec))["spec"]
    assert retry["schedulerName"] == scheduler
    elsewhere = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}
    preferred = {"nodeAffinity": {PREFERRED: [{"weight": 100, "preference": elsewhere}]}}
    assert retry.get("affinity") == (None if scheduler == "regang" else preferred)


def test_a_retry_returns_to_the_node_that_failed_it_only_if_nothing_else_fits(armed):
    bound(armed.api, "first")
    lost = {"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no cpu"}
    kubelet_writes(armed.api, "first", lost)
    placed = []
    for name in ("second", "third"):
        armed.api.create(step_pod(armed.api, name, 1, gpus=8))
        placed.append(
            armed.api.wait("Pod", name, lambda p: p["spec"]["nodeName"])["spec"]["nodeName"]
        )
    assert placed == ["b", "a"]
    assert record_of(armed.api.get("Node", "a")) == {}


def test_observe_changes_nothing_and_says_what_it_would_have_done(argo):
    argo.nodes.add("a", "b")
    argo.nodes.black_hole("a")
    set_policy(argo, mode="Observe")
    until(lambda: "rejections" not in webhooks(argo), "the status webhooks to go")
    assert {entry["failurePolicy"] for entry in webhooks(argo).values()} == {"Ignore"}
    definition = {
        "entrypoint": "main",
        "templates": [step(retryStrategy=ON_ERROR)],
        "nodeSelector": {"kubernetes.io/hostname": "a"},
    }
    header = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "wf"}}
    assert argo.finished(argo.submit(header | {"spec": definition}))["status"]["phase"] == "Failed"
    verdict, outcome = recorded(argo.api, argo.api.list("Pod")[0]["metadata"]["name"])
    assert (verdict["cause"], outcome) == ("infrastructure", "WouldReportAsError")
    node = argo.api.wait("Node", "a", lambda node: record_of(node)["state"] == "Quarantined")
    assert not has_our_taint(node)
    retry = argo.api.create(step_pod(argo.api, "retry", 1), dryRun="All")["spec"]
    assert (retry["schedulerName"], retry.get("affinity")) == ("default-scheduler", None)


def test_a_namespace_outside_the_selector_is_left_alone(armed):
    chosen = armed.add_namespace(labels={"regang": "on"})
    set_policy(armed, namespaceSelector={"matchLabels": {"regang": "on"}})
    until(lambda: webhooks(armed)["rejections"]["namespaceSelector"], "the selector")
    for api in (armed.api, chosen):
        bound(api, "p")
        assert reads_as_error(kubelet_writes(api, "p", REJECTED)) == (api is chosen)
    recorded(chosen, "p")
    assert names.VERDICT not in armed.api.get("Pod", "p")["metadata"]["annotations"]


def test_the_operators_rules_come_before_ours(armed):
    rules = [
        {"name": "scratch-disk", "cause": "infrastructure", "match": {"exitCodes": [74]}},
        {"name": "never-mind", "cause": "user", "match": {"message": "no healthy devices"}},
    ]
    set_policy(armed, rules=rules)
    for name, status, rule in (("disk", exited(74), rules[0]), ("rejected", REJECTED, rules[1])):
        bound(armed.api, name)
        assert reads_as_error(kubelet_writes(armed.api, name, status)) == (name == "disk")
        assert recorded(armed.api, name)[0]["rule"] == rule["name"]
