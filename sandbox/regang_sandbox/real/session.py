"""`regang-sandbox up --real`: regang's image and chart on real nodes, for a person to play with."""

from pathlib import Path

from rich.console import Console

from regang_sandbox import session
from regang_sandbox.nodes.faults import Fault
from regang_sandbox.real import host, images
from regang_sandbox.real.cluster import ARGO_CONTROLLER, ARGO_NAMESPACE, RESTRICTED, Cluster
from regang_sandbox.tools import Unavailable, manifests, tools
from regang_sandbox.waiting import until

REPOSITORY = "registry.example.com/regang"


def build_regang() -> str:
    """Builds the checkout's Dockerfile, and returns the image's id."""
    checkout = manifests().parent
    if not (checkout / "Dockerfile").exists():
        raise Unavailable("real nodes need a checkout, installed with pip install -e '.[sandbox]'")
    return images.store().build(checkout)


def run(console: Console, nodes: int, gpus: int) -> None:
    with session.the_only_one():
        images.stand_ins()
        with console.status("Building regang's image"):
            offered = {f"{REPOSITORY}:sandbox": build_regang()}
        with console.status("Starting the sandbox") as status, Cluster(nodes, gpus, offered) as up:
            _install(up)
            status.stop()
            session.welcome(console, up.kubeconfig, nodes, gpus)
            may_die = [node.process for node in up.nodes.values()]
            vital = [each for each in up.sandbox.supervisor.processes if each not in may_die]
            session.attend(vital, lambda: _follow_faults(up))


def _install(cluster: Cluster) -> None:
    """Installs Argo and regang, and makes the namespace `default` ready for workflows and gangs."""
    cluster.start_argo(with_plugins=True)
    plane = cluster.sandbox.control_plane
    plane.create_namespace("regang", RESTRICTED)
    cluster.admit(plane.create_namespace("default"))
    cluster.sandbox.argo.admit(cluster.api)
    values = {
        "image.repository": REPOSITORY,
        "image.tag": "sandbox",
        "argo.serviceAccount": ARGO_CONTROLLER,
        "plugin.namespaces": "{default}",
    }
    helm: list[str | Path] = [tools().helm, f"--kubeconfig={plane.kubeconfig}", "-n", "regang"]
    helm += [f"--set={key}={value}" for key, value in values.items()]
    cache = f"KUBECACHEDIR={cluster.sandbox.folder / 'kubectl-cache'}"
    host.run("env", cache, *helm, "install", "regang", manifests() / "chart", "--wait")
    plane.kubectl("-n", ARGO_NAMESPACE, "rollout", "status", f"deployment/{ARGO_CONTROLLER}")
    until(cluster.sandbox.regang.armed, "regang to arm its webhooks")


def _follow_faults(cluster: Cluster) -> None:
    """Makes real what `regang-sandbox break` and `heal` have written on the Node objects."""
    for stored in cluster.api.list("Node"):
        node = cluster.nodes.get(stored["metadata"]["name"])
        if node and node.fault != Fault.of(stored):
            node.suffer(Fault.of(stored))
