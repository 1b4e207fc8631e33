"""The demo's scenes, checked against the cluster and against what the view shows of it."""

import json

from rich.console import Console

from regang.api import names
from regang_sandbox.demo import scenes
from regang_sandbox.demo.view import Snapshot, picture
from regang_sandbox.workspace import steps


def play(scene, stage):
    assert scene(stage, lambda: None)
    (workflow,) = stage.api.list("Workflow")
    return workflow


def shown(stage):
    console = Console(width=300)
    with console.capture() as capture:
        console.print(picture(Snapshot.read(stage.api, with_argo=True)))
    return capture.get()


def test_without_regang_a_rejected_step_fails_the_workflow(stock_argo):
    workflow = play(scenes.rejected_without_regang, stock_argo)
    (only,) = steps(workflow)
    assert (workflow["status"]["phase"], only["phase"]) == ("Failed", "Failed")
    assert "no healthy devices present" in shown(stock_argo)


def test_with_regang_it_is_retried_on_a_healthy_node(argo):
    workflow = play(scenes.rejected_with_regang, argo)
    first, second = steps(workflow)
    assert workflow["status"]["phase"] == "Succeeded"
    assert (first["phase"], first["hostNodeName"]) == ("Error", scenes.BROKEN)
    assert "no healthy devices present" in first["message"]
    (retry,) = argo.api.list("Pod", fields="status.phase=Succeeded")
    assert retry["spec"]["schedulerName"] == names.SCHEDULER
    assert retry["spec"]["nodeName"] == second["hostNodeName"] != scenes.BROKEN
    node = argo.api.wait("Node", scenes.BROKEN, lambda node: node["spec"]["taints"])
    assert [taint["key"] for taint in node["spec"]["taints"]] == [names.TAINT]
    assert json.loads(node["metadata"]["annotations"][names.HEALTH])["state"] == "Quarantined"
    assert "Quarantined" in shown(argo)


def test_a_step_that_exits_1_fails_and_runs_once(argo):
    workflow = play(scenes.own_bug, argo)
    (only,) = steps(workflow)
    assert (workflow["status"]["phase"], only["outputs"]["exitCode"]) == ("Failed", "1")
    assert len(argo.api.list("Pod")) == 1
    assert not any(node["spec"].get("taints") for node in argo.api.list("Node"))


def test_a_gang_that_loses_a_node_is_retried_whole_elsewhere(argo):
    workflow = play(scenes.gang_loses_a_node, argo)
    assert workflow["status"]["phase"] == "Succeeded"
    assert [step["phase"] for step in steps(workflow)] == ["Error", "Succeeded"]
    (lost,) = [
        node
        for node in argo.api.list("Node")
        if node["status"]["conditions"][0]["status"] != "True"
    ]
    retried = argo.api.list("Pod", labels=names.GANG, fields="status.phase=Succeeded")
    hosts = {pod["spec"]["nodeName"] for pod in retried}
    assert len(hosts) == 4
    assert lost["metadata"]["name"] not in hosts
    assert shown(argo).count("by regang") == 8
