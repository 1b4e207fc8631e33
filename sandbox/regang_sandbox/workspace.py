"""A fresh namespace in a running sandbox, which leaves nothing behind."""

import secrets
from pathlib import Path
from typing import Self

from regang_sandbox.api import Api, ApiError, Object
from regang_sandbox.nodes.pods import Pods
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until

_CLUSTER_SCOPED = (
    "Namespace",
    "Node",
    "ResourceSlice",
    "DeviceClass",
    "PriorityClass",
    "PersistentVolume",
    "StorageClass",
    "ClusterWorkflowTemplate",
    "ClusterRetryPolicy",
)


class Workspace:
    """On exit, namespaces, nodes and the like that were made meanwhile are deleted."""

    def __init__(self, sandbox: Sandbox, name: str = "") -> None:
        self.sandbox = sandbox
        self.namespace = name or f"test-{secrets.token_hex(4)}"
        self.api = sandbox.api.within(self.namespace)
        self.kubeconfig = sandbox.kubeconfig
        self.nodes, self.argo, self.regang = sandbox.nodes, sandbox.argo, sandbox.regang
        self.pods = Pods(self.api, sandbox.simulator)

    def __enter__(self) -> Self:
        self._before = {k: self._names(k) for k in _CLUSTER_SCOPED if self.api.serves(k)}
        self.add_namespace(self.namespace)
        return self

    def __exit__(self, raised: type[BaseException] | None, *details: object) -> None:
        if raised is KeyboardInterrupt:
            return
        self.sandbox.control_plane.start()
        self.pods.reset()
        for kind, before in self._before.items():
            for name in self._names(kind) - before:
                self.api.delete(kind, name)
                if kind == "Namespace":
                    self._empty(self.api.within(name))

    def add_namespace(self, name: str = "", labels: dict[str, str] | None = None) -> Api:
        """Another namespace, ready for workflows, and a client for it."""
        name = name or f"test-{secrets.token_hex(4)}"
        api = self.sandbox.control_plane.create_namespace(name, labels)
        if self.argo.installed:
            self.argo.admit(api)
        return api

    def enable_plugin(self, namespace: str = "") -> None:
        self.regang.enable_plugin(namespace or self.namespace)
        if self.argo.installed and self.argo.process.running:
            self.argo.wait_for_plugin(namespace or self.namespace)

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return self.sandbox.kubectl(f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def submit(self, workflow: Object) -> str:
        """Creates the Workflow and returns its name."""
        return str(self.api.create(workflow)["metadata"]["name"])

    def finished(self, workflow: str, timeout: float = 150) -> Object:
        """The Workflow, once Argo has ended it."""
        return self.api.wait("Workflow", workflow, has_ended, timeout=timeout)

    def _names(self, kind: str) -> set[str]:
        return {obj["metadata"]["name"] for obj in self.api.list(kind)}

    def _empty(self, api: Api) -> None:
        """The namespace controller would get to it, but only after the next test has begun."""
        if self.argo.installed:
            api.delete("Workflow")
        if self.regang.installed:
            api.delete("Gang")
            api.delete("Incident")

        def gone() -> bool:
            api.delete("Pod", grace=0)
            left = api.list("Pod")
            for pod in left:
                _drop_finalizers(api, "Pod", pod["metadata"]["name"])
            return not left

        until(gone, f"the pods of {api.namespace} to go")
        # A claim that is left allocated would hold a device of the next test's node of that name.
        for claim in api.list("ResourceClaim") if api.serves("ResourceClaim") else ():
            name = claim["metadata"]["name"]
            api.delete("ResourceClaim", name)
            if "config" in claim["spec"]["devices"]:
                # The API server may refuse to patch it, so kube-controller-manager has to free it.
                _wait_until_gone(api, "ResourceClaim", name)
            else:
                _drop_finalizers(api, "ResourceClaim", name)


def _wait_until_gone(api: Api, kind: str, name: str) -> None:
    until(lambda: not api.list(kind, fields=f"metadata.name={name}"), f"{kind} {name} to go")


def _drop_finalizers(api: Api, kind: str, name: str) -> None:
    try:
        api.patch(kind, name, {"metadata": {"finalizers": None}})
    except ApiError as error:
        if error.status != 404:
            raise


def has_ended(workflow: Object) -> bool:
    return workflow.get("status", {}).get("phase") in ("Succeeded", "Failed", "Error")


def steps(workflow: Object, template: str = "") -> list[Object]:
    """Argo's nodes for pods and plugin calls, ordered by name: attempt 2 comes before 10."""
    nodes = workflow.get("status", {}).get("nodes", {}).values()
    found = [n for n in nodes if n["type"] in ("Pod", "Plugin")]
    found = [n for n in found if not template or n.get("templateName") == template]
    return sorted(found, key=lambda node: (len(node["name"]), node["name"]))
