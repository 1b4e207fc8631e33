"""Argo's pods at their real size, which the template in their environment dominates."""

import copy
import json

from regang.api import names
from tests.verdict.cases import CASES

_ARTIFACT = {"s3": {"endpoint": "s3.example.com", "bucket": "ml-artifacts", "key": "runs/" * 8}}
TEMPLATE = {
    "name": "step",
    "inputs": {"parameters": [{"name": f"option-{n}", "value": f"value-{n}"} for n in range(12)]},
    "outputs": {"artifacts": [{"name": "model", "path": "/out/model"} | _ARTIFACT]},
    "container": {"image": "registry.example.com/ml/train:1.4", "command": ["python", "train.py"]},
    "archiveLocation": {"archiveLogs": True} | _ARTIFACT,
    "retryStrategy": {"retryPolicy": "OnError", "limit": "3"},
}
_SETTINGS = "POD_NAME POD_UID WORKFLOW_NAME WORKFLOW_UID CONTAINER_NAME NODE_ID DEADLINE PROGRESS"
_ENVIRONMENT = [{"name": f"ARGO_{name}", "value": "x" * 30} for name in _SETTINGS.split()]
_VOLUMES = ("var-run-argo", "tmp-dir-argo", "scratch")


def at_full_size(pod: dict) -> dict:
    pod = copy.deepcopy(pod)
    spec = pod["spec"]
    spec["volumes"] = [{"name": name, "emptyDir": {}} for name in _VOLUMES]
    for container in spec["initContainers"] + spec["containers"]:
        container["env"] = list(_ENVIRONMENT)
        container["volumeMounts"] = [{"name": name, "mountPath": f"/{name}"} for name in _VOLUMES]
    spec["initContainers"][0]["env"].append(
        {"name": "ARGO_TEMPLATE", "value": json.dumps(TEMPLATE)}
    )
    return pod


def step(workflow: str, index: int) -> dict:
    """An unbound first attempt of one item of a fan-out."""
    pod = at_full_size(CASES[0]["pod"])
    del pod["status"], pod["spec"]["nodeName"]
    pod["metadata"] = {
        "name": f"{workflow}-step-{index}",
        "labels": {names.ARGO_WORKFLOW: workflow, names.ARGO_COMPLETED: "false"},
        "annotations": {
            names.ARGO_NODE_ID: f"{workflow}-{index}",
            names.ARGO_NODE_NAME: f"{workflow}.step({index}:{index})(0)",
        },
    }
    return pod
