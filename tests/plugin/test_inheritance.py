import base64
import gzip
import json

import pytest

from tests.gangs.scenes import container

TOLERATIONS = [{"key": "gpu", "operator": "Exists"}]
ZSTD_MAGIC = bytes.fromhex("28b52ffd")


def call(plugin, spec=None, step=None):
    pod = {"spec": {"containers": [container()]} | (spec or {})}
    body = {"id": "wf.train/0", "replicas": 2, "template": pod}
    return plugin.call({"name": "train", "plugin": {"gang": body}} | (step or {}))["node"]


def inherited(plugin, spec=None, step=None):
    node = call(plugin, spec, step)
    assert plugin.gangs, node
    return plugin.gang["spec"]["template"]["spec"]


def test_the_nearest_setting_wins(plugin):
    plugin.workflow["spec"] = {
        "serviceAccountName": "workflows",
        "podPriorityClassName": "low",
        "nodeSelector": {"from": "workflow"},
        "tolerations": TOLERATIONS,
        "automountServiceAccountToken": False,
        "hostAliases": [{"ip": "192.0.2.1"}],
    }
    step = {"serviceAccountName": "steps", "nodeSelector": {"from": "step"}}
    step["hostAliases"] = [{"ip": "192.0.2.2"}]

    assert inherited(plugin, {"nodeSelector": {"from": "pod"}}, step) == {
        "containers": [container()],
        "serviceAccountName": "steps",
        "priorityClassName": "low",
        "nodeSelector": {"from": "pod"},
        "tolerations": TOLERATIONS,
        "automountServiceAccountToken": False,
        "hostAliases": [{"ip": "192.0.2.1"}, {"ip": "192.0.2.2"}],
    }


@pytest.mark.parametrize("compressed", [False, True])
def test_the_enclosing_dag_is_waited_for_and_inherited_from(plugin, compressed):
    dag = {"name": "main", "dag": {}, "nodeSelector": {"from": "dag"}}
    plugin.workflow["spec"] = {"nodeSelector": {"from": "workflow"}, "templates": [dag]}
    assert "waiting for Argo" in call(plugin)["message"]

    nodes = {
        "wf": {"name": "wf", "templateName": "main", "templateScope": "local/wf"},
        "wf-1": {"name": "wf.train(0)", "boundaryID": "wf"},
    }
    packed = base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()
    plugin.workflow["status"] |= {"compressedNodes": packed} if compressed else {"nodes": nodes}
    assert inherited(plugin)["nodeSelector"] == {"from": "dag"}


def test_a_workflow_template_is_waited_for_and_inherited_from(plugin):
    plugin.workflow["spec"] = {"workflowTemplateRef": {"name": "shared"}}
    assert "waiting for Argo" in call(plugin)["message"]
    plugin.workflow["status"]["storedWorkflowTemplateSpec"] = {"serviceAccountName": "shared"}
    assert inherited(plugin)["serviceAccountName"] == "shared"


def test_only_mounted_volumes_are_added_with_their_tags_filled_in(plugin):
    plugin.workflow["spec"] = {
        "arguments": {"parameters": [{"name": "set", "value": "imagenet"}]},
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": "{{workflow.parameters.set}}"}},
            {"name": "unused", "secret": {"secretName": "{{=unknown}}"}},
        ],
        "volumeClaimTemplates": [{"metadata": {"name": "work"}}],
    }
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("data", "work")]
    assert inherited(plugin, {"containers": [container(volumeMounts=mounts)]})["volumes"] == [
        {"name": "data", "persistentVolumeClaim": {"claimName": "imagenet"}},
        {"name": "work", "persistentVolumeClaim": {"claimName": "wf-work"}},
    ]


def test_pod_spec_patches_merge_by_name_and_skip_argos_containers(plugin):
    plugin.workflow["spec"]["podSpecPatch"] = json.dumps(
        {
            "runtimeClassName": "nvidia",
            "initContainers": [{"name": "init", "securityContext": {}}],
            "containers": [
                {"name": "wait", "securityContext": {}},
                {"name": "main", "env": [{"name": "A", "value": "{{workflow.name}}"}]},
            ],
        }
    )
    own = container(env=[{"name": "A", "value": "1"}, {"name": "B"}, {"name": "C"}])
    step = {"podSpecPatch": "containers: [{name: main, env: [{name: C, $patch: delete}]}]"}

    assert inherited(plugin, {"containers": [own]}, step) == {
        "runtimeClassName": "nvidia",
        "initContainers": [],
        "containers": [container(env=[{"name": "A", "value": "wf"}, {"name": "B"}])],
    }


def test_a_patch_may_mount_a_volume_of_the_step(plugin):
    shm = {"name": "shm", "emptyDir": {"medium": "Memory"}}
    patch = "containers: [{name: main, volumeMounts: [{name: shm, mountPath: /dev/shm}]}]"
    assert inherited(plugin, step={"volumes": [shm], "podSpecPatch": patch})["volumes"] == [shm]


def test_a_patch_that_changes_the_executors_image_adds_no_container(plugin):
    patch = {
        "initContainers": [{"name": "init", "image": "mirror/argoexec"}],
        "containers": [{"name": name, "image": "mirror/argoexec"} for name in ("wait", "proxy")],
    }
    spec = inherited(plugin, step={"podSpecPatch": json.dumps(patch)})
    assert [each["name"] for each in spec["initContainers"] + spec["containers"]] == [
        "main",
        "proxy",
    ]


def test_pod_level_resources_and_claims_of_argo_4_1(plugin):
    claims = [{"name": "gpus", "resourceClaimTemplateName": "eight"}]
    plugin.workflow["spec"] = {"podResources": {"limits": {"cpu": "8"}}, "resourceClaims": claims}
    spec = inherited(plugin)
    assert (spec["resources"], spec["resourceClaims"]) == ({"limits": {"cpu": "8"}}, claims)


def test_nodes_that_cannot_be_unpacked_do_not_fail_the_step(plugin):
    dag = {"name": "main", "dag": {}, "nodeSelector": {"from": "dag"}}
    plugin.workflow["spec"] = {"serviceAccountName": "trainer", "templates": [dag]}
    plugin.workflow["status"]["compressedNodes"] = base64.b64encode(ZSTD_MAGIC).decode()
    assert inherited(plugin)["serviceAccountName"] == "trainer"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"nodeSelector": {"a": "{{=sprig.trim('b')}}"}}, "nodeSelector: a gang cannot inherit"),
        ({"podSpecPatch": "hostname: '{{pod.name}}'"}, "cannot inherit {{pod.name}}"),
        ({"nodeSelector": {"a": "{{steps.make.outputs.result}}"}}, "cannot inherit {{steps.make"),
        ({"podSpecPatch": "containers: null"}, "containers: is missing"),
        ({"podSpecPatch": "nodeName: a"}, "nodeName: would bypass"),
        ({"podSpecPatch": "{"}, "podSpecPatch: "),
        ({"podSpecPatch": "containers: [{image: a}]"}, "needs a name"),
        ({"podSpecPatch": "a: &a [*a, *a]"}, "podSpecPatch: is nested"),
    ],
)
def test_what_cannot_be_inherited_is_failed_and_named(plugin, spec, words):
    plugin.workflow["spec"] = spec
    node = call(plugin)
    assert (node["phase"], words in node["message"]) == ("Failed", True), node


def test_the_steps_limits_reach_the_gang(plugin):
    call(plugin, step={"timeout": "1m30s", "activeDeadlineSeconds": "60"})
    assert plugin.gang["metadata"]["annotations"]["regang.io/timeout"] == "90"
    assert plugin.gang["spec"]["activeDeadlineSeconds"] == 60
