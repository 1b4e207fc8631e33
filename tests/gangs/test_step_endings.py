import base64
import gzip
import json

import msgspec
import pytest

from regang.api import names
from regang.kube.pods import Pod
from regang_controller.controllers.stepgang import workflow_failures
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
