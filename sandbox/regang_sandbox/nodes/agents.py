"""An agent pod, as Argo's real agent and regang's real plugin."""

import asyncio
import json
import secrets
import sys
from pathlib import Path

import httpx

from regang_sandbox.api import ApiError, Object
from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.nodes.executor import variables
from regang_sandbox.processes import LOOPBACK, Process, Supervisor, free_port, listening
from regang_sandbox.tools import argo_tools

_PLUGIN = "regang"
_TOKEN_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Agent:
    def __init__(self, supervisor: Supervisor, control_plane: ControlPlane, pod: Object) -> None:
        self._supervisor = supervisor
        self._control_plane = control_plane
        self._pod = pod
        self._namespace: str = pod["metadata"]["namespace"]
        self._name = f"{pod['metadata']['name'][-60:]}-{pod['metadata']['uid'][:8]}"
        self.port = free_port()
        self.token = secrets.token_hex(16)
        self.processes: dict[str, Process] = {}
        """By container name: `main` and, where the plugin is enabled, `regang`."""

    async def mount(self) -> None:
        """Waits, as a kubelet does, for the Secrets that hold the containers' tokens."""
        while True:
            try:
                return await asyncio.to_thread(self._prepare)
            except ApiError, httpx.HTTPError:
                await asyncio.sleep(1)

    async def run(self) -> None:
        """Keeps the containers running, restarting those that crash, until it is cancelled."""
        try:
            if plugin := self.processes.get(_PLUGIN):
                plugin.start()
                while plugin.running and not listening(self.port):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
            while True:
                for process in self.processes.values():
                    if process.exit_code != 0:
                        process.start()
                await asyncio.sleep(1)
        finally:
            for process in self.processes.values():
                process.kill()

    def _prepare(self) -> None:
        containers = {c["name"]: c for c in self._pod["spec"]["containers"]}
        ours = containers.keys() & {_PLUGIN, "main"}
        kubeconfigs = {name: self._kubeconfig(containers[name]) for name in ours}
        folder = self._supervisor.folder / self._name
        folder.mkdir(exist_ok=True)
        (folder / "token").write_text(self.token)
        names, addresses = [], []
        if _PLUGIN in containers:
            command = [sys.executable, "-m", "regang_plugin", f"--port={self.port}"]
            command += [f"--token-file={folder / 'token'}", f"--kubeconfig={kubeconfigs[_PLUGIN]}"]
            self.processes[_PLUGIN] = self._supervisor.process(
                f"plugin-{self._name}", command, variables(containers[_PLUGIN])
            )
            # The agent reads /var/run/argo/<name>/token; this name leads to our folder instead.
            names, addresses = [f"../../..{folder}"], [f"http://{LOOPBACK}:{self.port}"]
        plugins = {
            "ARGO_PLUGIN_NAMES": json.dumps(names),
            "ARGO_PLUGIN_ADDRESSES": json.dumps(addresses),
        }
        self.processes["main"] = self._supervisor.process(
            f"agent-{self._name}",
            [argo_tools().argoexec, "agent", "main", f"--kubeconfig={kubeconfigs['main']}"],
            variables(containers["main"]) | plugins,
        )

    def _kubeconfig(self, container: Object) -> Path:
        """The rights of the ServiceAccount whose token the container mounts, if it mounts one."""
        plane = self._control_plane
        volumes = {volume["name"]: volume for volume in self._pod["spec"]["volumes"]}
        for mount in container.get("volumeMounts", ()):
            if mount["mountPath"] == _TOKEN_MOUNT:
                name = volumes[mount["name"]]["secret"]["secretName"]
                secret = plane.api.get("Secret", name, self._namespace)
                account = secret["metadata"]["annotations"]["kubernetes.io/service-account.name"]
                return plane.kubeconfig_for(self._namespace, account)
        return plane.credentials.kubeconfig("nobody", plane.server, "none", self._namespace)
