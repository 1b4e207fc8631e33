"""Workflows and policies as their authors would write them, and what became of them."""

import json

from regang.api import names
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.builders import GPU

ON_ERROR = {"retryPolicy": "OnError", "limit": "3"}


def container(script="true", gpus=1):
    resources = {"limits": {GPU: gpus}} if gpus else {}
    return {"image": "trainer", "command": ["sh", "-c", script], "resources": resources}


def step(script="true", name="main", gpus=1, **more):
    return {"name": name, "container": container(script, gpus), **more}


def dag(*tasks, name="graph", **more):
    return {"name": name, "dag": {"tasks": list(tasks)}, **more}


def task(name, template=None, **more):
    return {"name": name, "template": template or name, **more}


def workflow(name, *templates, kind="Workflow", labels=None, **spec):
    if templates:
        spec = {"entrypoint": templates[0]["name"], "templates": list(templates), **spec}
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def phases(finished, template=""):
    return [node["phase"] for node in steps(finished, template)]


def workflow_of(pod):
    return pod["metadata"]["labels"][names.ARGO_WORKFLOW]


def node_name_of(pod):
    return pod["metadata"]["annotations"][names.ARGO_NODE_NAME]


def is_first_try(pod):
    return not any(f"({attempt})" in node_name_of(pod) for attempt in range(1, 10))


def set_policy(workspace, **spec):
    """Returns once the leader has answered it."""
    policy = {"apiVersion": names.API_VERSION, "kind": "ClusterRetryPolicy", "spec": spec}
    applied = workspace.api.apply(policy | {"metadata": {"name": names.POLICY}})
    generation = applied["metadata"]["generation"]
    return workspace.api.wait(
        "ClusterRetryPolicy",
        names.POLICY,
        lambda stored: stored["status"]["observedGeneration"] == generation,
    )


def webhooks(workspace):
    stored = workspace.api.get("MutatingWebhookConfiguration", names.WEBHOOKS)
    return {entry["name"].partition(".")[0]: entry for entry in stored.get("webhooks", [])}


def cover_by_default(workspace, default_retry, **spec):
    """Sets defaultRetry, and returns once the webhook gets steps that have no strategy."""
    set_policy(workspace, defaultRetry=default_retry, **spec)

    def covered():
        conditions = webhooks(workspace).get("failures", {}).get("matchConditions", ())
        return any("matches(r'.')" in each["expression"] for each in conditions)

    until(covered, "the webhook to cover every step")


def fence(workspace, node):
    """The node loses power, and an operator declares it out of service."""
    workspace.nodes.kill(node, lag=0)
    # Under NoExecute, Kubernetes' pod collector may remove a held pod before Argo has seen it.
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}
    workspace.api.patch("Node", node, {"spec": {"taints": [taint]}})


def record_of(node):
    return json.loads(node["metadata"].get("annotations", {}).get(names.HEALTH, "{}"))


def has_our_taint(node):
    return any(taint["key"] == names.TAINT for taint in node["spec"].get("taints", []))


def recorded(api, pod):
    """The pod's verdict and outcome, once the leader has written them."""
    found = api.wait("Pod", pod, lambda stored: stored["metadata"]["annotations"][names.VERDICT])
    annotations = found["metadata"]["annotations"]
    return json.loads(annotations[names.VERDICT]), annotations.get(names.OUTCOME)
