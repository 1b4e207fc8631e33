"""A field that a gang would ignore fails the step."""

import pytest

from tests.gangs.scenes import container, template
from tests.plugin.test_inheritance import call

TYPO = {"annotations": {"regang.io/topology-require": "rack"}}


def refusal(plugin, node):
    assert (node["phase"], plugin.gangs) == ("Failed", {})
    return node["message"]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"daemon": True}, "daemon: a gang cannot be a daemon"),
        ({"sidecars": [container()]}, "sidecars: move them"),
        ({"initContainers": [container()]}, "initContainers: move them"),
        ({"inputs": {"artifacts": [{"name": "data"}]}}, "inputs: a plugin step has no artifacts"),
        ({"outputs": {"parameters": [{"name": "score"}]}}, "outputs: "),
        ({"archiveLocation": {"archiveLogs": True}}, "archiveLocation: "),
        ({"executor": {"serviceAccountName": "a"}}, "executor: "),
        ({"schedulerName": "volcano"}, "schedulerName: "),
        ({"podSpecPatch": "schedulerName: volcano"}, "podSpecPatch: schedulerName: "),
        ({"parallelism": 1}, "parallelism: "),
        ({"failFast": False}, "failFast: "),
        ({"ofALaterArgo": "1m"}, "ofALaterArgo: has no effect"),
        ({"metadata": TYPO}, "did you mean the annotation regang.io/topology-required"),
        ({"metadata": {"annotations": {"regang.io/schedule-timeout": "9"}}}, "scheduleTimeout"),
    ],
)
def test_in_the_step(plugin, step, words):
    assert words in refusal(plugin, call(plugin, step=step))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"template": template(hostname="a")}, "template.spec.hostname: "),
        ({"template": template(schedulerName="a")}, "template.spec.schedulerName: "),
        ({"template": template() | {"metadata": {"name": "a"}}}, "template.metadata.name: "),
        ({"template": template() | {"metadata": TYPO}}, "no annotation regang.io/topology-require"),
        ({"topology": {"required": "zone", "preferred": "rack"}}, "topology: write either"),
        ({"topology": {"required": "-rack"}}, "topology: write either"),
    ],
)
def test_in_the_body(plugin, body, words):
    gang = {"id": "wf.train/0", "replicas": 2, "template": template()} | body
    assert words in refusal(plugin, plugin.call({"name": "t", "plugin": {"gang": gang}})["node"])


def test_in_the_workflows_pod_metadata(plugin):
    plugin.workflow["spec"] = {"podMetadata": TYPO}
    assert "podMetadata" in refusal(plugin, call(plugin))


def test_what_is_meant_for_the_workflows_other_steps_fails_nothing(plugin):
    defaults = {"executor": {"serviceAccountName": "a"}, "sidecars": [container()]}
    shared = {"annotations": {"regang.io/schedule-timeout": "10m"}}
    plugin.workflow["spec"] = {"templateDefaults": defaults, "podMetadata": shared}
    empty = {"inputs": {}, "outputs": {}, "metadata": {}, "daemon": False}
    assert call(plugin, step=defaults | empty)["phase"] == "Pending"
    assert plugin.gangs
