"""Through real Argo: pods that are taken away, wedged, or left on a dead node."""

import pytest

from regang.api import names
from regang_controller.controllers.failure.stuck_pods import MOST_DELETIONS
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.scheduler.kit import priority_class
from tests.workflows import (
    ON_ERROR,
    has_our_taint,
    is_first_try,
    phases,
    set_policy,
    step,
    workflow,
    workflow_of,
)

OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}


def running_in_pools(argo, *pools):
    """One workflow for each pool of two nodes. Returns the node that each one runs on."""
    argo.pods.on_start(lambda pod: "sleep infinity" if is_first_try(pod) else None)
    for pool in pools:
        argo.nodes.add(f"{pool}-a", f"{pool}-b", labels={"pool": pool})
        argo.submit(workflow(pool, step(retryStrategy=ON_ERROR), nodeSelector={"pool": pool}))
    for pool in pools:
        argo.api.wait("Workflow", pool, lambda stored: phases(stored) == ["Running"])
    return {workflow_of(pod): pod["spec"]["nodeName"] for pod in argo.pods.running(len(pools))}


def test_a_step_whose_node_is_taken_away_is_retried(argo):
    argo.argo.start(env={"ARGO_POD_STATUS_CAPTURE_FINALIZER": "true"})
    nodes = running_in_pools(argo, "drained", "preempted", "rebooted", "deleted", "fenced")
    argo.nodes.drain(nodes["drained"])
    everything = {"limits": {"nvidia.com/gpu": 8}}
    urgent = {
        "priorityClassName": priority_class(argo, 1000),
        "nodeSelector": {"kubernetes.io/hostname": nodes["preempted"]},
        "containers": [{"name": "main", "image": "x", "resources": everything}],
    }
    argo.api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": urgent}
    )
    argo.nodes.reboot(nodes["rebooted"])
    argo.nodes.kill(nodes["deleted"], lag=0)
    argo.nodes.delete(nodes["deleted"])
    argo.nodes.kill(nodes["fenced"], lag=0)
    argo.api.patch("Node", nodes["fenced"], {"spec": {"taints": [OUT_OF_SERVICE]}})
    for name, node in nodes.items():
        first, second = steps(argo.finished(name))
        assert (first["phase"], second["phase"]) == ("Error", "Succeeded"), name
        assert node in first["message"]
        assert second["hostNodeName"] != node


def test_a_step_that_kueue_or_volcano_preempts_is_retried(argo):
    marks = {
        "kueue": {
            "type": "TerminationTarget",
            "status": "True",
            "reason": "WorkloadEvictedDueToPreempted",
        },
        "volcano": {"type": "Ready", "status": "False", "reason": "Evict"},
    }
    argo.argo.start(env={"ARGO_POD_STATUS_CAPTURE_FINALIZER": "true"})
    nodes = running_in_pools(argo, *marks)
    for pod in argo.pods.running(2):
        name, mark = pod["metadata"]["name"], marks[workflow_of(pod)]
        argo.api.patch(
            "Pod", name, {"status": {"conditions": [mark]}}, sub="status", style="strategic"
        )
        argo.api.delete("Pod", name)
    for name, node in nodes.items():
        first, second = steps(argo.finished(name))
        assert (first["phase"], second["phase"]) == ("Error", "Succeeded"), name
        assert "preempted" in first["message"]
        assert node in first["message"]


def test_a_drained_pod_that_argo_never_sees_fail_is_retried_and_explained(argo):
    # Argo quietly recreates a pod that goes within its first 10 s.
    argo.argo.start(env={"RECENTLY_STARTED_POD_DURATION": "0s"})
    node = running_in_pools(argo, "drained")["drained"]
    argo.nodes.drain(node)
    assert phases(argo.finished("drained")) == ["Error", "Succeeded"]
    (event,) = until(lambda: argo.api.list("Event", fields="reason=InfrastructureFailure"))
    assert event["involvedObject"]["kind"] == "Workflow"
    assert node in event["message"]


def test_a_silent_node_keeps_its_pod_unless_the_operator_sets_a_timer(argo):
    nodes = running_in_pools(argo, "silent", "marker")
    for node in nodes.values():
        argo.nodes.kill(node, lag=0)
    argo.api.patch("Node", nodes["marker"], {"spec": {"taints": [OUT_OF_SERVICE]}})
    argo.finished("marker")
    assert phases(argo.api.get("Workflow", "silent")) == ["Running"]
    set_policy(argo, deadNodeTimeout="1s")
    assert phases(argo.finished("silent")) == ["Error", "Succeeded"]


def test_a_wedged_pod_is_recreated_a_bounded_number_of_times(argo):
    argo.regang.start(flags=["--wedged-after=1"])
    argo.nodes.add("a", "b", "c")
    started = {"once": [], "always": [], "bad-image": []}

    def fate(pod):
        name = workflow_of(pod)
        started[name].append(pod["metadata"]["uid"])
        if name == "bad-image":
            return outcomes.Wedged("InvalidImageName", "invalid reference format")
        return outcomes.Wedged() if name == "always" or len(started[name]) == 1 else None

    argo.pods.on_start(fate)
    for name in started:
        argo.submit(workflow(name, step(retryStrategy=ON_ERROR)))
    assert phases(argo.finished("once")) == ["Succeeded"]
    until(
        lambda: any(
            "already" in e["message"] for e in argo.api.list("Event", fields="reason=Wedged")
        )
    )
    assert [len(uids) for uids in started.values()] == [2, MOST_DELETIONS + 1, 1]


def test_failed_pod_restart_goes_first_and_our_retry_follows(argo):
    argo.argo.start({"failedPodRestart": {"enabled": True, "maxRestarts": 1}})
    argo.nodes.add("a", "b", "c")
    argo.pods.on_start(lambda pod: outcomes.no_healthy_devices() if is_first_try(pod) else None)
    first, second = steps(argo.finished(argo.submit(workflow("w", step(retryStrategy=ON_ERROR)))))
    assert (first["failedPodRestarts"], first["phase"], second["phase"]) == (
        1,
        "Error",
        "Succeeded",
    )


@pytest.mark.timeout(400)
def test_the_black_hole(argo):
    argo.argo.start({"nodeEvents": {"enabled": False}})
    nodes = argo.nodes.add(*(f"node-{index}" for index in range(10)))
    argo.nodes.black_hole(nodes[0])
    fan_out = {"name": "fit", "template": "main", "withSequence": {"count": "500"}}
    templates = {"name": "all", "dag": {"tasks": [fan_out]}}, step(retryStrategy=ON_ERROR)
    argo.submit(workflow("fan-out", *templates, parallelism=100))
    argo.api.wait("Node", nodes[0], has_our_taint)
    # Once kube-scheduler refuses a pod for the taint, every binding that it decided earlier is in.
    only_there = {"nodeSelector": {"kubernetes.io/hostname": nodes[0]}}
    until(lambda: refused(argo, only_there), "kube-scheduler to see the taint")
    victims = {pod["metadata"]["uid"] for pod in argo.api.list("Pod", labels=names.ARGO_WORKFLOW)}

    finished = argo.finished("fan-out", timeout=350)
    assert finished["status"]["phase"] == "Succeeded"
    there = argo.api.list("Pod", labels=names.ARGO_WORKFLOW, fields=f"spec.nodeName={nodes[0]}")
    assert there
    assert {pod["metadata"]["uid"] for pod in there} <= victims
    assert len(victims) < 500


def refused(argo, spec):
    spec = spec | {"containers": [{"name": "main", "image": "x"}]}
    pod = argo.api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "probe-"}, "spec": spec}
    )
    decided = argo.api.wait("Pod", pod["metadata"]["name"], lambda p: p["status"]["conditions"])
    return "nodeName" not in decided["spec"]
