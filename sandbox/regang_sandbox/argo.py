"""Argo's real workflow controller, under its stock ServiceAccount and role."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import yaml

from regang_sandbox.api import Api, Object, read_documents
from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.processes import LOOPBACK, Process, Supervisor
from regang_sandbox.tools import argo_tools

_NAMESPACE = "argo"
_HEALTH_PORT = 6060
_RBAC = "rbac.authorization.k8s.io"
# The stock role lacks this rule, without which finished plugin tasks are never cleared.
_TASK_SET_STATUS = {
    "apiGroups": ["argoproj.io"],
    "resources": ["workflowtasksets/status"],
    "verbs": ["patch"],
}
_ENVIRONMENT = {
    "LEADER_ELECTION_DISABLE": "true",
    "DEFAULT_REQUEUE_TIME": "1s",
    "INFORMER_WRITE_BACK": "true",
}


class Argo:
    def __init__(self, supervisor: Supervisor, control_plane: ControlPlane) -> None:
        self._supervisor = supervisor
        self._control_plane = control_plane
        self._health_port = socket.socket()
        self._settings: object = None
        self.installed = False

    def install(self) -> None:
        """The CRDs and the role. Raises Unavailable where Argo cannot be built."""
        if self.installed:
            return
        objects = _manifest("crds") + _manifest("rbac")
        api = self._control_plane.create_namespace(_NAMESPACE)
        api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "argo"}})
        for obj in objects:
            if obj["kind"] == "ClusterRole":
                obj["rules"].append(_TASK_SET_STATUS)
            for subject in obj.get("subjects", ()):
                subject["namespace"] = _NAMESPACE
            api.apply(obj)
        # Argo serves health checks on every interface unless the port is already taken.
        self._health_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        with suppress(OSError):
            self._health_port.bind((LOOPBACK, _HEALTH_PORT))
            self._health_port.listen()
        self.installed = True

    @cached_property
    def process(self) -> Process:
        self.install()
        return self._supervisor.process(
            "argo",
            [
                argo_tools().workflow_controller,
                f"--kubeconfig={self._control_plane.kubeconfig_for(_NAMESPACE, 'argo')}",
                f"--namespace={_NAMESPACE}",
                "--executor-plugins",
                "--qps=500",
                "--burst=1000",
            ],
        )

    def start(self, config: Object | None = None, env: Mapping[str, str] | None = None) -> None:
        """Runs Argo with this controller configuration, restarting it if it has another."""
        process = self.process
        if process.running and self._settings == (config, env):
            return
        process.kill()
        self._settings = (config, env)
        whole = {"metricsConfig": {"enabled": False}, "executor": {"image": "argoexec"}} | (
            config or {}
        )
        self._control_plane.api.apply(
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "workflow-controller-configmap", "namespace": _NAMESPACE},
                "data": {"config": yaml.safe_dump(whole)},
            }
        )
        process.env = _ENVIRONMENT | dict(env or {})
        process.start()

    def stop(self) -> None:
        if self._settings:
            self.process.kill()

    def admit(self, api: Api, account: str = "default") -> None:
        """Lets a ServiceAccount run workflows and their agent, as Argo's quick start does."""
        api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
        (role,) = _manifest("agent")
        api.apply(role)
        api.apply(
            {
                "apiVersion": f"{_RBAC}/v1",
                "kind": "RoleBinding",
                "metadata": {"name": f"agent-{account}"},
                "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": role["metadata"]["name"]},
                "subjects": [{"kind": "ServiceAccount", "name": account}],
            }
        )
        api.apply(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "type": "kubernetes.io/service-account-token",
                "metadata": {
                    "name": f"{account}.service-account-token",
                    "annotations": {"kubernetes.io/service-account.name": account},
                },
            }
        )

    def wait_for_plugin(self, namespace: str) -> None:
        """An agent pod made before Argo has read the plugin's ConfigMap would lack the plugin."""

        def loaded() -> bool:
            lines = self.process.output().splitlines()
            return any("Executor plugin added" in line and namespace in line for line in lines)

        self.process.wait_for(loaded, "to load the plugin")

    def close(self) -> None:
        self._health_port.close()


def _manifest(name: str) -> list[Object]:
    return read_documents((argo_tools().manifests / f"{name}.yaml").read_text())
