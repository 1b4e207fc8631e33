import base64
import gzip
import json

import msgspec
import pytest

from regang.api import names
from regang.api.gang import Cause
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.controllers.stepgang import workflow_failures
from regang_controller.controllers.stepgang.last_ending import last_ending
from regang_controller.services.workflow_cache import PrunedWorkflow


def member(label):
    return {"name": "member", "metadata": {"labels": {names.GANG: label}}}


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("label", "done"),
    [("train", 1), ("{{inputs.parameters.job}}", 1), ("{{workflow.name}}", 0)],
)
def test_a_member_whose_pod_is_gone_is_known_by_its_template(label, done, compressed):
    nodes = {
        "wf": {"name": "wf", "type": "DAG", "phase": "Running"},
        "wf-1": {
            "name": "wf.member(0:0)",
            "type": "Pod",
            "phase": "Succeeded",
            "boundaryID": "wf",
            "templateName": "member",
            "templateScope": "namespaced/ours",
            "inputs": {"parameters": [{"name": "job", "value": "train"}]},
        },
    }
    packed = base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()
    status = {"compressedNodes": packed} if compressed else {"nodes": nodes}
    stored = {"namespaced/ours/member": member(label), "namespaced/other/member": member("other")}
    raw = {"metadata": {"name": "wf"}, "status": status | {"storedTemplates": stored}}
    workflow = msgspec.convert(raw, PrunedWorkflow)
    metadata = {
        "labels": {names.GANG: "train"},
        "annotations": {names.ARGO_NODE_NAME: "wf.member(1:1)"},
    }
    left = msgspec.convert({"metadata": metadata}, Pod)
    assert workflow_failures.done_and_gone(workflow, [left]) == done


def test_an_ending_covers_a_replacement_that_was_stopped_before_the_cause_is_stored_on_it():
    def pod(name, step, annotations):
        annotations = annotations | {names.ARGO_NODE_NAME: step}
        metadata = {"name": name, "annotations": annotations, "creationTimestamp": timestamp(20)}
        return msgspec.convert({"metadata": metadata, "status": {"phase": "Running"}}, Pod)

    lost = Cause(pod="lost", at=10, infrastructure=True, rule="evicted", message="")
    crash = Cause(pod="peer", at=30, infrastructure=False, rule="exit-code", message="")
    ending = last_ending([pod("peer", "wf.m(0:0)(0)", {names.GANG_CAUSE: lost.model_dump_json()})])
    assert ending.covers(pod("new", "wf.m(1:1)(1)", {names.STOPPED_FOR: crash.model_dump_json()}))
    assert not ending.covers(pod("new", "wf.m(1:1)(1)", {}))
