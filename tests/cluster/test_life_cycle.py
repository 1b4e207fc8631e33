"""regang as it ships: its image and chart, installed as the manual says, with real gangs.

Every namespace enforces Pod Security "restricted", and Argo has the names of its own Helm chart.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from regang.api import names
from regang_sandbox.nodes.faults import Fault
from regang_sandbox.real import images
from regang_sandbox.real.cluster import ARGO_CONTROLLER, ARGO_NAMESPACE, RESTRICTED, Cluster
from regang_sandbox.real.session import REPOSITORY, build_regang
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace
from tests.builders import raw_pod
from tests.cluster import training
from tests.install.test_manual import ROOT, blocks
from tests.workflows import has_our_taint, record_of, set_policy

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

RELEASED = "81c779d"
FORMS = ("steps", "plugin")


@pytest.fixture(scope="module")
def released(stand_ins, tmp_path_factory):
    """A checkout of the last release, and its image."""
    folder = tmp_path_factory.mktemp("released")
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "archive", f"--output={archive}", RELEASED], cwd=ROOT, check=True)
    with tarfile.open(archive) as files:
        files.extractall(folder)
    # It began from Python 3.13. The same stand-in serves, since that release runs on 3.14 too.
    base = f"--build-context=python:3.13-slim=container-image://{images.PYTHON}"
    return folder, images.store().build(folder, base)


@pytest.fixture(scope="module")
def cluster(released):
    _, old = released
    offered = {f"{REPOSITORY}:released": old, manuals_image(): build_regang()}
    with Cluster(nodes=3, gpus=8, offered=offered) as running:
        running.start_argo(with_plugins=False)
        for name in (names.NAMESPACE, "team-a", "team-b"):
            running.sandbox.control_plane.create_namespace(name, RESTRICTED)
        yield running


def manuals_image():
    return re.search(r"docker push (\S+)", blocks("install.md", "sh", "2. Observe")[0])[1]


class Operator:
    """Someone with a terminal, who runs gangs in the namespace team-a."""

    def __init__(self, cluster, tools):
        self.cluster, self.team = cluster, Workspace(cluster.sandbox, "team-a")
        self.api = self.team.api
        path = f"{Path(sys.executable).parent}:{tools.helm.parent}:{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path, "KUBECONFIG": str(self.team.kubeconfig)}
        self.environment["KUBECACHEDIR"] = str(cluster.sandbox.folder / "kubectl-cache")

    def run(self, script, folder=ROOT):
        # The image is in the registry already, and `doctor` has the command for this Argo.
        elsewhere = ("docker ", "kubectl -n argo set env deployment/workflow-controller")
        lines = [line for line in script.splitlines() if not line.startswith(elsewhere)]
        done = subprocess.run(
            ["bash", "-euc", "\n".join(lines)],
            cwd=folder,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def follow(self, heading):
        return self.run("\n".join(blocks("install.md", "sh", heading)))

    def mend_what_doctor_finds(self):
        """Returns the checks that had failed."""
        report = json.loads(self.run("regang doctor -n team-a -o json || true"))
        mends = {each["check"]: each["mend"] for each in report if each["status"] == "fail"}
        self.run("\n".join(mends.values()))
        self.run(f"kubectl -n {ARGO_NAMESPACE} rollout status deployment/{ARGO_CONTROLLER}")
        return list(mends)

    def checkpoints(self):
        claim = self.api.wait("PersistentVolumeClaim", "work", lambda c: c["spec"]["volumeName"])
        volume = self.api.get("PersistentVolume", claim["spec"]["volumeName"])
        return Path(volume["spec"]["hostPath"]["path"])

    def start_gangs(self, workflows):
        """Returns once each gang has done half of its work."""
        (self.checkpoints() / "go").unlink(missing_ok=True)
        for workflow in workflows:
            self.team.submit(workflow)
        for workflow in workflows:
            file = self.checkpoints() / workflow["metadata"]["name"]
            until(lambda f=file: f.exists() and f.read_bytes()[0] == training.HALFWAY, file, 300)

    def logs(self, workflow, nodes):
        pods = self.api.list("Pod", labels=f"run={workflow}")
        there = [pod["metadata"]["name"] for pod in pods if pod["spec"]["nodeName"] in nodes]
        return "".join(self.api.logs(name, "main") for name in there)

    def finishes_well(self, workflow):
        finished = self.team.finished(workflow, timeout=400)
        assert finished["status"]["phase"] == "Succeeded", finished["status"]
        assert training.answer_of(finished) == training.answer()
        return finished


@pytest.fixture(scope="module")
def operator(cluster, tools):
    operator = Operator(cluster, tools)
    cluster.admit(operator.api)
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "work"}}
    operator.api.create(claim | {"spec": spec})
    return operator


@pytest.fixture(autouse=True)
def show_the_cluster(operator):
    """pytest shows this output if the test fails."""
    yield
    print(operator.run("kubectl get nodes,workflows,pods -A -o wide"))
    print(operator.run("kubectl get events -A --field-selector type=Warning"))
    print(operator.run("kubectl -n regang logs --tail=40 -l app.kubernetes.io/name=regang || true"))


# The tests are the chapters of one story, in order.


def test_the_manual_installs_it_and_doctor_supplies_argos_names(operator):
    install, _ = blocks("install.md", "sh", "2. Observe")
    operator.run(install)
    operator.follow("3. Enforce")
    operator.follow("4. Gangs")
    assert operator.mend_what_doctor_finds() == ["argo-plugins", "argo-rbac"]
    until(operator.team.regang.armed, "regang to arm its webhooks")
    report = json.loads(operator.run("regang doctor -n team-a -o json"))
    assert [each for each in report if each["status"] != "ok"] == []


def test_gangs_resume_from_their_checkpoints_after_a_power_cut(operator, cluster):
    runs = {
        f"{form}-{'crash' if notices else 'hang'}": (form, notices)
        for form in FORMS
        for notices in (False, True)
    }
    # So every gang has a member on gpu-0.
    operator.run("kubectl cordon gpu-2")
    operator.start_gangs([training.workflow(name, *how) for name, how in runs.items()])
    operator.run("kubectl uncordon gpu-2")

    cluster.nodes["gpu-0"].suffer(Fault("dead"))
    for name in runs:
        nodes = operator.finishes_well(name)["status"]["nodes"].values()
        (retry,) = (n for n in nodes if n["type"] == "Retry" and len(n["children"]) > 1)
        first, second = (next(n for n in nodes if n["id"] == id) for id in retry["children"])
        assert (first["phase"], second["phase"]) == ("Error", "Succeeded")
        assert any("gpu-0" in node.get("message", "") for node in nodes)
        logs = operator.logs(name, ("gpu-1", "gpu-2"))
        assert logs.count(f"attempt 1 starts at step {training.HALFWAY}") == training.MEMBERS
        phases = [pod["status"]["phase"] for pod in operator.api.list("Pod", labels=f"run={name}")]
        assert phases.count("Succeeded") == training.MEMBERS

    cluster.nodes["gpu-0"].suffer(Fault())
    cluster.nodes["gpu-0"].wait_ready(cluster.api)


def test_a_probe_is_refused_then_fails_and_then_passes(operator, cluster):
    node, api = cluster.nodes["gpu-1"], operator.api

    def probed(words):
        def shows(stored):
            return any(words in str(probe) for probe in record_of(stored)["probes"])

        return api.wait("Node", node.name, shows)

    # The probe that fails is the user's, and the one that passes is the default, in regang's image.
    script = "echo GPU 1: Fail; exit 3"
    container = {"name": "test", "image": images.BUSYBOX, "command": ["sh", "-c", script]}
    spec = {"containers": [container], "securityContext": {"runAsUser": 65534}}
    set_policy(
        operator.team, quarantine={"durations": ["2s"], "probe": {"template": {"spec": spec}}}
    )
    node.suffer(Fault("black-hole"))
    there = {"kubernetes.io/hostname": node.name}
    api.create(raw_pod(namespace="default", nodeSelector=there))
    assert has_our_taint(probed("GPU is lost"))

    node.suffer(Fault())
    assert has_our_taint(probed("exited with code 3: GPU 1: Fail"))

    set_policy(operator.team, quarantine={"durations": ["2s"]})
    released = probed("Passed")
    assert (record_of(released)["state"], has_our_taint(released)) == ("Suspect", False)
    *failed, _ = record_of(released)["probes"]
    assert {probe["result"] for probe in failed} == {"Failed"}


def test_helm_uninstall_leaves_nothing_on_the_nodes(operator, cluster):
    operator.run("regang quarantine gpu-2")
    assert has_our_taint(cluster.api.get("Node", "gpu-2"))
    operator.follow("5. Remove")
    assert [n for n in cluster.api.list("Node") if has_our_taint(n) or record_of(n)] == []
    assert cluster.api.find("MutatingWebhookConfiguration", names.WEBHOOKS) is None
    until(lambda: not cluster.api.list("Pod", names.NAMESPACE), "regang's pods to go")
    operator.run("kubectl delete -n team-a workflows --all")
    operator.run("kubectl delete -f manifests/chart/crds/")


def test_gangs_run_on_through_an_upgrade_from_the_last_release(operator, released):
    checkout, _ = released
    values = f"image.repository={REPOSITORY},image.tag=released,plugin.namespaces={{team-a}}"
    values += f",argo.serviceAccount={ARGO_CONTROLLER},argo.configMap={ARGO_CONTROLLER}-configmap"
    operator.run(f"helm install regang manifests/chart -n regang --wait --set '{values}'", checkout)
    operator.start_gangs([training.workflow(f"across-{form}", form) for form in FORMS])

    tag = manuals_image().rpartition(":")[2]
    operator.run(f"""
        kubectl apply --server-side --force-conflicts -f manifests/chart/crds/
        helm upgrade regang manifests/chart -n regang --reuse-values --set image.tag={tag} --wait
    """)

    def only_new_replicas():
        pods = operator.api.list("Pod", names.NAMESPACE, labels="app.kubernetes.io/name=regang")
        return {pod["spec"]["containers"][0]["image"] for pod in pods} == {manuals_image()}

    until(only_new_replicas, "the old replicas to go")
    (operator.checkpoints() / "go").touch()
    for form in FORMS:
        operator.team.submit(training.workflow(f"after-{form}", form))
    for name in (f"{when}-{form}" for when in ("across", "after") for form in FORMS):
        operator.finishes_well(name)
        logs = operator.logs(name, operator.cluster.nodes)
        assert re.findall("attempt .*", logs) == ["attempt 0 starts at step 0"] * training.MEMBERS
    operator.run("regang doctor -n team-a")
