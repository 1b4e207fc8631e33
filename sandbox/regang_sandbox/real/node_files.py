"""The configuration files of a real node's programs."""

import json
from pathlib import Path

import yaml

from regang_sandbox.api import Object
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.real import images, registry
from regang_sandbox.real.network import GATEWAY, POD_RANGE, Port

_CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
containerd.discard_unpacked_layers = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
registry.mirrors."*".endpoint = ["http://{registry}"]
"""


def write(folder: Path, name: str, port: Port, admin: Path, has_gpus: bool) -> None:
    """`admin` is the administrator's kubeconfig, from which the node's is made."""
    for inside in ("lib", "log", "cni"):
        (folder / inside).mkdir(parents=True)
    mirror = f"{GATEWAY}:{registry.PORT}"
    containerd = _CONTAINERD.format(folder=folder, pause=images.PAUSE, registry=mirror)
    (folder / "containerd.toml").write_text(containerd)

    access = yaml.safe_load(admin.read_text())
    access["users"][0]["user"] |= {"as": f"system:node:{name}", "as-groups": ["system:nodes"]}
    files = {
        "kubeconfig": access,
        "cni/pods.conflist": _pod_network(port),
        "kubelet.yaml": _kubelet(admin.with_name("sandbox.crt"), has_gpus),
        "kube-proxy.yaml": _kube_proxy(admin),
    }
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))


def _pod_network(port: Port) -> Object:
    addresses = {"type": "host-local", "subnet": port.pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
    # The addresses in use are forgotten at each boot, as their pods are.
    plugin = {"type": "ptp", "ipam": addresses | {"dataDir": "/run/cni"}}
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]}


def _kubelet(authority: Path, has_gpus: bool) -> Object:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(authority)}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [GATEWAY],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "registerWithTaints": [{"key": GPU, "effect": "NoSchedule"}] if has_gpus else [],
        "serializeImagePulls": False,
        # The rest keeps the kubelet's hands off the machine, and the machine's state off the pods.
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    }


def _kube_proxy(kubeconfig: Path) -> Object:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig)},
        "clusterCIDR": POD_RANGE,
        "oomScoreAdj": 0,
        # The size of the table of connections is the whole machine's.
        "conntrack": {"maxPerCore": 0},
    }
