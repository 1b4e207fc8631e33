"""Under real Argo, a gang that is declared wrongly fails at once and says why."""

import pytest

from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import ON_ERROR, plugin_step, step_gang, template, workflow
from tests.scheduler import kit
from tests.workflows import dag, step, task

TYPO = {"annotations": {"regang.io/topology-require": "rack"}}
MEND = "did you mean the annotation regang.io/topology-required?"

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request) as results:
        yield results


def annotated(annotations, **fields):
    whole, member = step_gang(2, retryStrategy=ON_ERROR)
    member["metadata"]["annotations"] = annotations
    return whole, member | fields


def messages(w, name):
    return [node["message"] for node in steps(w.finished(name)) if "message" in node]


@scene
def a_plugin_step_fails_for_what_it_would_ignore(w):
    w.enable_plugin()
    graph = dag(task("train"), task("client", depends="train"))
    w.submit(workflow("daemon", graph, plugin_step(daemon=True), step(name="client")))
    w.submit(workflow("typo", plugin_step(body={"template": template() | {"metadata": TYPO}})))
    for name, words in (("daemon", "daemon: a gang cannot be a daemon"), ("typo", MEND)):
        assert w.phases(name) == ("Failed", ["Failed"])
        assert words in messages(w, name)[0]
    assert not w.api.list("Gang")


@scene
def a_plugin_step_runs_under_defaults_that_are_meant_for_other_steps(w):
    w.enable_plugin()
    defaults = {"schedulerName": "default-scheduler", "archiveLocation": {"archiveLogs": False}}
    train = plugin_step(script="true", retryStrategy=ON_ERROR)
    w.submit(workflow("wf", train, templateDefaults=defaults))
    assert w.phases("wf") == ("Succeeded", ["Succeeded"])


@scene
def a_gang_of_steps_fails_for_a_wrong_annotation(w):
    wrong = {
        "typo": (TYPO["annotations"], MEND),
        "timeout": ({"regang.io/schedule-timeout": "soon"}, "such as 10m, not 'soon'"),
        "rank": ({"regang.io/rank": "first"}, "regang.io/rank must be a whole number"),
        "topology": ({"regang.io/topology-required": "rack=1"}, "the key of a node label"),
    }
    for name, (annotations, _) in wrong.items():
        w.submit(workflow(name, *annotated(annotations)))
    for name, (_, words) in wrong.items():
        assert w.phases(name) == ("Failed", ["Failed"] * 2)
        assert [words in message for message in messages(w, name)] == [True] * 2
    assert not any("nodeName" in pod["spec"] for pod in w.api.list("Pod"))


@scene
def a_schedule_timeout_may_be_a_duration(w):
    nowhere = {"nodeSelector": {"no": "such-node"}}
    w.submit(workflow("wf", *annotated({"regang.io/schedule-timeout": "0m2s"}, **nowhere)))
    assert w.phases("wf")[1][:2] == ["Error"] * 2
    assert any("not scheduled within 2 s" in message for message in messages(w, "wf"))


@scene
def any_other_pod_waits_and_says_why_until_it_is_mended(w):
    lone = kit.pod("lone")
    lone["metadata"] |= TYPO
    kit.waiting(w.api, kit.create(w.api, [lone]), MEND, "Unsupported")
    mended = {"regang.io/topology-require": None, "regang.io/topology-required": "rack"}
    w.api.patch("Pod", "lone", {"metadata": {"annotations": mended}})
    kit.waiting(w.api, [lone], "fits on no node")
    w.nodes.add(w.namespace, labels={"rack": "1"})
    assert kit.bound(w.api, [lone]) == [w.namespace]


test_scene = scene.test()
