"""The commands in docs/install.md, run as a newcomer would run them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from hack.manifests import MANIFESTS
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace
from tests.cli.objects import add_pull_secret
from tests.workflows import ON_ERROR, has_our_taint, phases, recorded, set_policy, step, workflow

ROOT = MANIFESTS.parent
# The sandbox has no registry and no Argo Deployment, and its controller runs as a process.
NOT_HERE = ("pip ", "docker ", "kubectl -n argo set env")
# Under the names that Argo's chart gives a release `wf`, and without the rights that it now grants.
ARGO_BY_HELM = yaml.safe_load("""
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wf-argo-workflows-workflow-controller
  labels: {helm.sh/chart: argo-workflows-0.45.0}
spec:
  replicas: 0
  selector: {matchLabels: {app: workflow-controller}}
  template:
    metadata: {labels: {app: workflow-controller}}
    spec:
      serviceAccountName: wf-argo-workflows-workflow-controller
      containers: [{name: controller, image: "quay.io/argoproj/workflow-controller:v3.6.0"}]
""")


def blocks(page, language, heading=""):
    text = (ROOT / "docs" / page).read_text()
    section = text.partition(f"## {heading}")[2].partition("\n## ")[0] if heading else text
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def test_the_policy_in_the_manual_is_accepted(cluster):
    (example,) = blocks("policy.md", "yaml")
    status = set_policy(cluster, **yaml.safe_load(example)["spec"])["status"]
    assert status["conditions"][0]["status"] == "True"


def test_from_audit_to_observe_to_enforce_to_removal(tools, argo_tools):
    def run(script):
        lines = [line for line in script.splitlines() if not line.startswith(NOT_HERE)]
        path = f"{Path(sys.executable).parent}:{tools.helm.parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "KUBECONFIG": str(sandbox.kubeconfig)}
        command = ["bash", "-euc", "\n".join(lines)]
        return subprocess.run(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def on_the_broken_node(name):
        """Its first attempt has nowhere else to go."""
        team.api.patch("Node", "good", {"spec": {"unschedulable": True}})
        team.submit(workflow(name, step(retryStrategy=ON_ERROR)))
        labels = f"workflows.argoproj.io/workflow={name}"
        (pod,) = until(lambda: team.api.list("Pod", labels=labels, fields="spec.nodeName=bad"))
        team.nodes.heal("good")
        return pod["metadata"]["name"]

    with Sandbox() as sandbox:
        sandbox.start_kubernetes()
        sandbox.argo.start()
        with Workspace(sandbox, "team") as team:
            team.nodes.add("good", "bad")
            team.nodes.add("cpu", gpus=0)
            team.nodes.black_hole("bad")
            on_the_broken_node("before")
            assert phases(team.finished("before")) == ["Failed"]
            assert "bad" in run(*blocks("install.md", "sh", "1. Audit"))

            install, look = blocks("install.md", "sh", "2. Observe")
            install, _, _ = install.partition("regang doctor")
            run(install)
            sandbox.regang.installed = True
            sandbox.regang.start()
            pod = on_the_broken_node("my-workflow")
            assert recorded(team.api, pod)[1] == "WouldReportAsError"
            assert phases(team.finished("my-workflow")) == ["Failed"]
            assert "would have reported it to Argo as Error" in run(look)
            run("regang release bad")

            run(*blocks("install.md", "sh", "3. Enforce"))
            sandbox.regang.wait_armed()
            run("regang doctor")
            on_the_broken_node("enforced")
            assert phases(team.finished("enforced")) == ["Error", "Succeeded"]
            team.api.wait("Node", "bad", has_our_taint)

            for name in ("team-a", "team-b"):
                sandbox.control_plane.create_namespace(name)
            add_pull_secret(team.api.within("team-a"), "default")
            run("\n".join(blocks("install.md", "sh", "4. Gangs")))
            run("regang doctor -n team-a")

            sandbox.control_plane.create_namespace("2027").apply(ARGO_BY_HELM)
            report = json.loads(run("regang doctor -n team-a -o json || true"))
            mends = {each["check"]: each["mend"] for each in report if each["status"] == "fail"}
            assert list(mends) == ["argo-plugins", "argo-rbac"]
            assert "controller.extraEnv" in mends["argo-plugins"]
            assert mends["argo-rbac"].startswith("helm upgrade regang ")
            run("\n".join(mends.values()))
            run("regang doctor -n team-a")

            run("regang uninstall --yes")
            assert not has_our_taint(team.api.get("Node", "bad"))
