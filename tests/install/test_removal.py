"""From the chart to a cluster that behaves as stock again."""

import subprocess
import sys
from pathlib import Path

from hack.manifests import MANIFESTS
from regang.api import names
from regang_sandbox.api import read_documents
from regang_sandbox.nodes import outcomes
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace
from tests.workflows import ON_ERROR, has_our_taint, phases, step, workflow

REGANG = Path(sys.executable).with_name("regang")


def test_helm_installs_it_and_uninstalling_leaves_stock_argo(tools, argo_tools):
    with Sandbox() as sandbox:
        helm = [tools.helm, f"--kubeconfig={sandbox.kubeconfig}", "--namespace=regang"]
        sandbox.start_kubernetes()
        sandbox.argo.start()
        install = ["install", "regang", MANIFESTS / "chart", "--create-namespace"]
        subprocess.run([*helm, *install, "--set=controller.replicas=0"], check=True)
        sandbox.regang.installed = True
        sandbox.regang.start()
        sandbox.regang.wait_armed()
        with Workspace(sandbox) as cluster:
            retry = strand_a_retry(cluster)
            until(lambda: cluster.api.list("Incident"), "the failure's Incident")
            cluster.api.patch("Node", "gpu", {"spec": {"unschedulable": True}})
            cluster.pods.within("regang").hold()
            with subprocess.Popen([*helm, "uninstall", "regang"]) as uninstalling:
                run_the_hook(cluster)
            assert uninstalling.returncode == 0
            sandbox.regang.stop()
            cluster.nodes.heal("gpu")

            assert phases(cluster.finished("stranded")) == ["Error", "Succeeded"]
            again = cluster.api.get("Pod", retry["metadata"]["name"])
            assert again["spec"]["schedulerName"] == "default-scheduler"
            node = cluster.api.get("Node", "gpu")
            assert not has_our_taint(node)
            assert names.HEALTH not in node["metadata"]["annotations"]
            assert not cluster.api.find("MutatingWebhookConfiguration", "regang")
            assert cluster.api.list("Incident") == []

            cluster.pods.on_start(lambda pod: outcomes.no_healthy_devices())
            stock = cluster.submit(workflow("stock", step(retryStrategy=ON_ERROR)))
            assert phases(cluster.finished(stock)) == ["Failed"]


def strand_a_retry(cluster):
    """The only GPU node is tainted, and a retry waits in our scheduler."""
    cluster.nodes.add("gpu")
    cluster.nodes.add("cpu", gpus=0)
    cluster.nodes.black_hole("gpu")
    cluster.submit(workflow("stranded", step(retryStrategy=ON_ERROR)))
    cluster.api.wait("Node", "gpu", has_our_taint)
    (retry,) = until(lambda: cluster.api.list("Pod", fields="spec.schedulerName=regang"))
    return retry


def run_the_hook(cluster):
    """A simulated node runs no image, so the Job's command runs here, under its ServiceAccount."""
    (pod,) = cluster.pods.within("regang").running()
    account = cluster.sandbox.control_plane.kubeconfig_for(
        "regang", pod["spec"]["serviceAccountName"]
    )
    _, *arguments = pod["spec"]["containers"][0]["command"]
    ended = subprocess.run([REGANG, *arguments], env={"KUBECONFIG": str(account)})
    cluster.pods.end(pod, ended.returncode)


def test_install_yaml_can_be_applied_over_a_running_controller(cluster):
    cluster.regang.wait_armed()
    documents = read_documents((MANIFESTS / "install.yaml").read_text())
    (shipped,) = [each for each in documents if each["kind"] == "MutatingWebhookConfiguration"]
    assert "webhooks" not in shipped
    assert cluster.api.apply(shipped)["webhooks"]
