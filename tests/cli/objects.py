"""Workflows, gangs and identities for the commands to look at."""

from regang.api import names
from regang.api.reservations import Holder, Purpose, Record
from tests.builders import GPU, raw_pod

ON_ERROR = {"retryPolicy": "OnError", "limit": "1"}


def container(script, gpus=1):
    resources = {"limits": {GPU: gpus}}
    return {"name": "main", "image": "t", "command": ["sh", "-c", script], "resources": resources}


def step(name, script="true", **more):
    return {"name": name, "container": container(script), **more}


def workflow(name, *templates, **spec):
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": name},
        "spec": {"entrypoint": templates[0]["name"], "templates": list(templates), **spec},
    }


def gang_body(replicas, script="sleep infinity", gpus=8):
    return {"replicas": replicas, "template": {"spec": {"containers": [container(script, gpus)]}}}


def member(api, gang, index, size, gpus=8):
    labels = {names.GANG: gang, names.GANG_SIZE: str(size)}
    pod = raw_pod(f"{gang}-{index}", namespace=api.namespace, gpus=gpus, labels=labels)
    pod["spec"] |= {
        "schedulerName": names.SCHEDULER,
        "containers": [container("sleep infinity", gpus)],
    }
    return api.create(pod)


def placeholder(reservation, node, holder, *, gpus=8, standby=False):
    """Returns a placeholder pod. `holder` has the fields that differ from those of a retry."""
    usual = {"gang": "fit", "workflow": "wf", "purpose": Purpose.RETRY}
    times = {"since": 1.0, "began": 2.0, "expires": 4e9}
    record = Record(holder=Holder(**usual | times | holder), node=node, standby=standby)
    return raw_pod(
        f"{reservation}-{node}",
        namespace=names.NAMESPACE,
        gpus=gpus,
        labels={names.RESERVATION: reservation},
        annotations={names.RESERVED_FOR: record.encode()},
        schedulingGates=[{"name": names.RESERVATION}],
        status={"phase": "Pending", "nominatedNodeName": node},
    )


def store_own_pod(api, pod):
    """Creates a pod with its status, and in a form that regang's namespace admits."""
    pod["spec"]["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    api.create(pod)
    api.patch("Pod", pod["metadata"]["name"], {"status": pod["status"]}, sub="status")


def kubeconfig_with(workspace, rules, name="limited"):
    """For an account of the workspace's that has just these rights, in its own namespace."""
    api, rbac = workspace.api, "rbac.authorization.k8s.io"
    head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": name}}
    api.create(head | {"apiVersion": "v1", "kind": "ServiceAccount"})
    api.create(head | {"kind": "Role", "rules": rules})
    role = {"apiGroup": rbac, "kind": "Role", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": name}]
    api.create(head | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects})
    return workspace.sandbox.control_plane.kubeconfig_for(workspace.namespace, name)


def add_pull_secret(api, account, *, keep=True):
    """Appends a registry's Secret to the account's `secrets`, as OpenShift does to every one."""
    name = f"{account}-dockercfg"
    head = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    api.create(head | {"type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "{}"}})
    listed = api.get("ServiceAccount", account).get("secrets", []) if keep else []
    api.patch("ServiceAccount", account, {"secrets": [*listed, {"name": name}]})
