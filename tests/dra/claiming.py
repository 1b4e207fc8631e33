"""Pods and claims as their authors write them, and what the cluster made of them."""

import json

from regang_sandbox.nodes import slices
from regang_sandbox.nodes.driver import devices_in
from regang_sandbox.waiting import until
from tests import builders, workflows


def claims_of(template):
    """The fields that give a pod's main container the devices of a ResourceClaimTemplate."""
    pod = {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": template}]}
    return pod, {"claims": [{"name": "gpus"}]}


def claiming_pod(workspace, name, template, script="sleep infinity", **parts):
    spec, resources = claims_of(template)
    pod = builders.raw_pod(name, namespace=workspace.namespace, gpus=0, **spec | parts)
    pod["spec"]["containers"][0] |= {"resources": resources, "command": ["sh", "-c", script]}
    return pod


def claiming_step(template, script="true", **fields):
    spec, resources = claims_of(template)
    step = workflows.step(script, podSpecPatch=json.dumps(spec), **fields)
    step["container"]["resources"] = resources
    return step


def allocate(workspace, pod, node, *devices):
    """Gives the pod's claim these GPUs and binds it, as a scheduler that does not look would."""
    api = workspace.api
    stored = api.wait("Pod", pod, lambda found: found["status"]["resourceClaimStatuses"])
    claim = stored["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    finalizers = ["resource.kubernetes.io/delete-protection"]
    api.patch("ResourceClaim", claim, {"metadata": {"finalizers": finalizers}})
    place = {"request": "devices", "driver": slices.GPU_DRIVER, "pool": node}
    status = {
        "allocation": {"devices": {"results": [place | {"device": each} for each in devices]}},
        "reservedFor": [{"resource": "pods", "name": pod, "uid": stored["metadata"]["uid"]}],
    }
    api.patch("ResourceClaim", claim, {"status": status}, sub="status")
    api.bind(pod, node)


def allocated(workspace):
    """Every device that a claim holds, once for each claim."""
    claims = workspace.api.list("ResourceClaim", "")
    return sorted(device for claim in claims for device in devices_in(claim))


def refusal(workspace, pod):
    """The kubelet's message, once it has failed to prepare the pod's claims."""
    fields = f"involvedObject.name={pod},reason=FailedPrepareDynamicResources"
    return until(lambda: workspace.api.list("Event", fields=fields), "a refusal")[0]["message"]


def in_phase(workspace, pod, phase):
    return workspace.api.wait("Pod", pod, lambda found: found["status"]["phase"] == phase)
