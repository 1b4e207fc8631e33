"""A real node: containerd, a kubelet, kube-proxy and a device plugin, with a power switch."""

from pathlib import Path

import psutil

from regang_sandbox.api import Api
from regang_sandbox.nodes.faults import Fault
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.processes import Supervisor
from regang_sandbox.real import node_files
from regang_sandbox.real.cgroups import Cgroups
from regang_sandbox.real.device_plugin import DevicePlugin
from regang_sandbox.real.network import BRIDGE, GATEWAY, Port
from regang_sandbox.tools import tools


class Node:
    """`kubeconfig` is an administrator's, with an address that can be reached from the bridge."""

    def __init__(
        self,
        name: str,
        gpus: int,
        port: Port,
        supervisor: Supervisor,
        cgroups: Cgroups,
        kubeconfig: Path,
    ) -> None:
        self.name, self.gpus = name, gpus
        self.fault = Fault()
        self._port = port
        self._plugin: DevicePlugin | None = None
        folder = supervisor.folder / name
        self._sockets = folder / "lib/kubelet/device-plugins"
        node_files.write(folder, name, port, kubeconfig, has_gpus=gpus > 0)
        port.route()
        self.process = supervisor.process(
            f"kube-node-{name}",
            ["sh", Path(__file__).with_name("node.sh"), "boot", *cgroups.of(name)],
            {
                "NAME": name,
                "FOLDER": str(folder),
                "PROGRAMS": str(tools().kubelet.parent),
                "BRIDGE": BRIDGE,
                "GATEWAY": GATEWAY,
                "LINK": port.link,
                "ADDRESS": port.address,
                "MAC": f"02:00:00:00:01:{port.number:02x}",
            },
        )

    def suffer(self, fault: Fault) -> None:
        """Makes the fault real, in place of the last one. `Fault()` heals the node and boots it."""
        if fault.kind in ("dead", "reboot"):
            self._cut_power()
        if fault.kind != "dead":
            left = {"none": self.gpus, "black-hole": self.gpus - 1, "unhealthy": fault.healthy}
            self._run(healthy=left.get(fault.kind, 0), is_lost=fault.kind == "black-hole")
        self.fault = fault

    def wait_ready(self, api: Api) -> None:
        """Waits until the node takes pods, with all of its GPUs."""

        def ready() -> bool:
            node = api.find("Node", self.name)
            if node is None or node["status"]["allocatable"].get(GPU, "0") != str(self.gpus):
                return False
            states = {each["type"]: each["status"] for each in node["status"]["conditions"]}
            taints = [taint["key"] for taint in node["spec"].get("taints", ())]
            return states["Ready"] == "True" and not any("node.kubernetes" in t for t in taints)

        self.process.wait_for(ready, "to be ready")

    def close(self) -> None:
        self.process.kill()
        if self._plugin:
            self._plugin.stop()
            self._plugin = None

    def _run(self, healthy: int, is_lost: bool) -> None:
        self.process.start()
        if self._plugin:
            self._plugin.is_lost = is_lost
            self._plugin.report(healthy)
        elif self.gpus:
            self.process.wait_for((self._sockets / "kubelet.sock").exists, "to take device plugins")
            self._plugin = DevicePlugin(self._sockets, self.gpus)
            self._plugin.is_lost = is_lost
            self._plugin.start(healthy)

    def _cut_power(self) -> None:
        if self.process.running:
            # The link goes first, or the kernel would tell the peers that their sockets closed.
            self._port.unplug()
            inside = psutil.Process(self.process.pid).children()
            self.close()
            psutil.wait_procs(inside)
            (self._sockets / "kubelet.sock").unlink(missing_ok=True)
