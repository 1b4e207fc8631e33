"""A sandbox whose nodes are real, with all that pods expect of a cluster."""

import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from regang_sandbox.api import Api, Object, read_documents
from regang_sandbox.balancer import balance
from regang_sandbox.nodes.faults import Fault
from regang_sandbox.processes import LOOPBACK
from regang_sandbox.real import host, images
from regang_sandbox.real.cgroups import Cgroups
from regang_sandbox.real.network import GATEWAY, Port, private_network
from regang_sandbox.real.node import Node
from regang_sandbox.real.registry import Registry
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.tools import argo_tools, coredns, tools

SYSTEM = "system"
ARGO_NAMESPACE = "argo"
ARGO_CONTROLLER = "argo-workflows-workflow-controller"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
_APISERVER_FLAGS = (
    # In the private network, that is loopback and the bridge.
    "--bind-address=0.0.0.0",
    f"--advertise-address={GATEWAY}",
    "--endpoint-reconciler-type=lease",
    # It calls a webhook's pods and not their Service, as where the control plane has no kube-proxy.
    "--enable-aggregator-routing",
    "--enable-admission-plugins=ExtendedResourceToleration",
)
# As under kubeadm, answers about the cluster's zone are not cached. No other name exists.
_COREFILE = """
cluster.local in-addr.arpa ip6.arpa {{
    bind {address}
    errors
    kubernetes {{
        kubeconfig {kubeconfig} sandbox
        pods insecure
        ttl 30
    }}
}}
. {{
    bind {address}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


class Cluster:
    """Entering it starts Kubernetes, DNS, a registry and the nodes `system`, `gpu-0` and so on.

    The thread that enters it is in the private network until it leaves, and cannot reach a package
    index. So build images first, and pass their ids in `offered`, by name.
    """

    def __init__(self, nodes: int, gpus: int, offered: Mapping[str, str]) -> None:
        self._shapes = {SYSTEM: 0} | {f"gpu-{index}": gpus for index in range(nodes)}
        self._offered = offered

    def __enter__(self) -> Self:
        host.check()
        tools()
        stand_ins, dns = images.stand_ins(), coredns()
        with ExitStack() as stack:
            # The one socket outside the private network, through which kubectl gets in.
            door = stack.enter_context(socket.create_server((LOOPBACK, 0)))
            stack.enter_context(private_network())
            last = stack.enter_context(ExitStack())
            self.sandbox = sandbox = stack.enter_context(Sandbox(_APISERVER_FLAGS))
            self.api, plane = sandbox.api, sandbox.control_plane
            cgroups = Cgroups(sandbox.folder)
            last.callback(cgroups.close)

            sandbox.background.run(balance(door, lambda: [plane.port]))
            self.kubeconfig = self._kubeconfig("outside", *door.getsockname())
            """An administrator's, for programs outside the private network."""
            self.registry = Registry(sandbox.folder)
            server = sandbox.background.run(self.registry.serve(stand_ins))
            stack.callback(lambda: sandbox.background.run(server.cleanup()))
            self._start_dns(dns)
            stack.enter_context(sandbox.watching("PersistentVolumeClaim", self._provision))
            self._start_nodes(stack, cgroups)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def start_argo(self, *, with_plugins: bool) -> None:
        """Runs Argo's controller in a pod, with its stock role."""
        api = self.sandbox.control_plane.create_namespace(ARGO_NAMESPACE, RESTRICTED)
        for obj in _read(argo_tools().manifests / "rbac.yaml"):
            for subject in obj.get("subjects", ()):
                subject |= {"name": ARGO_CONTROLLER, "namespace": ARGO_NAMESPACE}
            api.apply(obj)
        for obj in _read(Path(__file__).with_name("argo.yaml")):
            if with_plugins and obj["kind"] == "Deployment":
                (container,) = obj["spec"]["template"]["spec"]["containers"]
                container["env"].append({"name": "ARGO_EXECUTOR_PLUGINS", "value": "true"})
            api.apply(obj)

    def admit(self, api: Api) -> None:
        """Lets Argo's executor report results in this namespace, as Argo's quick start does."""
        kubectl = (f"--namespace={api.namespace}", "create")
        rights = ("--verb=create,patch", "--resource=workflowtaskresults.argoproj.io")
        self.sandbox.kubectl(*kubectl, "role", "executor", *rights)
        account = f"--serviceaccount={api.namespace}:default"
        self.sandbox.kubectl(*kubectl, "rolebinding", "executor", "--role=executor", account)

    def _start_nodes(self, stack: ExitStack, cgroups: Cgroups) -> None:
        sandbox, plane = self.sandbox, self.sandbox.control_plane
        inside = self._kubeconfig("bridge", GATEWAY, plane.port)
        self.nodes: dict[str, Node] = {}
        for number, (name, gpus) in enumerate(self._shapes.items()):
            self.nodes[name] = Node(name, gpus, Port(number), sandbox.supervisor, cgroups, inside)
            stack.callback(self.nodes[name].close)
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            boots = [pool.submit(node.suffer, Fault()) for node in self.nodes.values()]
            for obj in _read(argo_tools().manifests / "crds.yaml"):
                self.api.apply(obj)
            # These nodes do send heartbeats, so Kubernetes' own grace periods apply.
            manager = plane.controller_manager
            manager.command = [each for each in manager.command if "grace-period" not in str(each)]
            sandbox.start_kubernetes()
            for name, image in self._offered.items():
                self.registry.add(name, image)
            for boot in boots:
                boot.result()
        for node in self.nodes.values():
            node.wait_ready(self.api)

    def _start_dns(self, program: Path) -> None:
        corefile = self.sandbox.folder / "Corefile"
        corefile.write_text(_COREFILE.format(address=GATEWAY, kubeconfig=self.sandbox.kubeconfig))
        self.sandbox.supervisor.process("coredns", [program, "-conf", corefile]).start()

    def _provision(self, claim: Object, exists: bool) -> None:
        """Gives a new claim a folder that every node shares, as a network file system would."""
        metadata, spec = claim["metadata"], claim["spec"]
        folder = self.sandbox.folder / "volumes" / metadata["uid"]
        if not exists or folder.exists() or "volumeName" in spec:
            return
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        volume = {
            "capacity": spec["resources"]["requests"],
            "accessModes": spec["accessModes"],
            "storageClassName": spec.get("storageClassName", ""),
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": str(folder)},
        }
        header = {"apiVersion": "v1", "kind": "PersistentVolume"}
        self.api.create(header | {"metadata": {"name": f"pvc-{folder.name}"}, "spec": volume})

    def _kubeconfig(self, name: str, address: str, port: int) -> Path:
        credentials = self.sandbox.control_plane.credentials
        return credentials.kubeconfig(name, f"https://{address}:{port}", self.api.token)


def _read(manifest: Path) -> list[Object]:
    return read_documents(manifest.read_text())
