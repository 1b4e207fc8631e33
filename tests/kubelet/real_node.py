"""A real kubelet with containerd, joined to a sandbox."""

import json
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from regang_sandbox.processes import LOOPBACK, free_port
from regang_sandbox.tools import argo_tools, tools
from tests.kubelet.device_plugin import DEVICES, RESOURCE, DevicePlugin
from tests.kubelet.images import IMAGE, write_image

NAME = "real"
CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""
LOOPBACK_ONLY = {"cniVersion": "0.3.1", "name": "lo", "plugins": [{"type": "loopback"}]}


def kubelet_configuration(folder, authority):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": LOOPBACK,
        "port": free_port(),
        "healthzPort": 0,
        "authentication": {"x509": {"clientCAFile": authority}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "resolvConf": "",
        "volumePluginDir": str(folder / "volume-plugins"),
    }


@contextmanager
def real_node(sandbox):
    """Yields the node's device plugin, once the node advertises its GPUs."""
    plane, folder = sandbox.control_plane, sandbox.folder / "node"
    for name in ("lib", "log", "cni"):
        (folder / name).mkdir(parents=True)
    (folder / "cni/lo.conflist").write_text(json.dumps(LOOPBACK_ONLY))
    (folder / "containerd.toml").write_text(CONTAINERD.format(folder=folder, image=IMAGE))
    configuration = kubelet_configuration(folder, str(plane.credentials.certificate))
    (folder / "kubelet.yaml").write_text(yaml.safe_dump(configuration))
    write_image(folder / "image.tar", argo_tools().argoexec)

    token = plane.credentials.add_user(f"system:node:{NAME}", "system:nodes")
    plane.apiserver.kill()
    plane.start()
    # A kubelet refuses to advertise loopback, but keeps the address that a cloud provider gave it.
    address = {"addresses": [{"type": "InternalIP", "address": LOOPBACK}]}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}, "status": address}
    sandbox.api.create(node)
    command = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    command += ["sh", Path(__file__).with_name("node.sh"), folder, tools().kubelet]
    command += [f"--kubeconfig={plane.credentials.kubeconfig(NAME, plane.server, token)}"]
    command += [f"--hostname-override={NAME}", "--cloud-provider=external"]
    kubelet = sandbox.supervisor.process("kube-node", command)
    cgroups = runtime_cgroups()
    kubelet.start()

    sockets = folder / "lib/kubelet/device-plugins"
    kubelet.wait_for((sockets / "kubelet.sock").exists, "to take device plugins")
    plugin = DevicePlugin(sockets)
    try:
        plugin.start()
        advertised(sandbox.api, DEVICES)
        yield plugin
    finally:
        plugin.stop()
        inside = psutil.Process(kubelet.pid).children(recursive=True) if kubelet.running else []
        kubelet.kill()
        psutil.wait_procs(inside, timeout=10)
        for cgroup in sorted(runtime_cgroups() - cgroups, reverse=True):
            with suppress(OSError):
                cgroup.rmdir()


def runtime_cgroups():
    root = Path("/sys/fs/cgroup")
    return {*root.glob("k8s.io/**/"), *root.glob("*/k8s.io/**/")}


def advertised(api, gpus, name=NAME):
    return api.wait("Node", name, lambda node: node["status"]["allocatable"][RESOURCE] == str(gpus))
