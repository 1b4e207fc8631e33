"""Each check fails when its part is broken, and passes once its printed mend has been run."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from regang.api import names
from regang_sandbox.waiting import until
from tests.cli.objects import add_pull_secret, gang_body, kubeconfig_with, workflow
from tests.cli.running import run

ROOT = Path(__file__).parents[2]
PLUGIN = "regang-executor-plugin"


def checks(workspace, *arguments, on=None):
    # The namespaces of earlier tests may still be half deleted.
    arguments = ("-n", workspace.namespace, *arguments)
    result = run("doctor", "-o", "json", *arguments, on=on or workspace, code=None)
    found = {each["check"].partition("/")[0]: each for each in json.loads(result.stdout)}
    assert result.exit_code == any(each["status"] == "fail" for each in found.values())
    return found


def failing(workspace, *arguments):
    return {
        name for name, each in checks(workspace, *arguments).items() if each["status"] == "fail"
    }


def deploy_argo(workspace, tag="v4.0.5", account="argo", **container):
    """The sandbox runs Argo as a process, so this Deployment only describes it."""
    container |= {"name": "controller", "image": f"quay.io/argoproj/workflow-controller:{tag}"}
    labels = {"app": "workflow-controller"}
    pod = {"serviceAccountName": account, "containers": [container]}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    head = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "workflow-controller"},
    }
    workspace.api.within("argo").apply(head | {"spec": spec})


@pytest.fixture
def installed(argo):
    argo.enable_plugin()
    deploy_argo(argo, args=["--executor-plugins"])
    yield argo
    argo.api.delete("Deployment", namespace="argo")
    for kind in ("ClusterRole", "ClusterRoleBinding"):
        argo.api.delete(kind, "argo-tasksets")


def test_a_sound_installation(installed):
    everywhere = run("doctor", on=installed, code=None).stdout
    assert f"plugin/{installed.namespace} " in everywhere
    found = checks(installed)
    assert {each["status"] for each in found.values()} == {"ok"}
    assert " ".join(found) == (
        "crds leader webhook policy argo-version argo-plugins argo-rbac plugin agent"
    )
    assert checks(installed, "-n", "default")["plugin"]["status"] == "warn"
    limited = checks(installed, on=kubeconfig_with(installed, []))
    assert {each["status"] for name, each in limited.items() if name != "crds"} == {"warn"}


def test_the_plugins_token_is_mounted_on_openshift_too(installed):
    add_pull_secret(installed.api, PLUGIN)
    installed.nodes.add("a")
    gang = gang_body(1, "true") | {"id": "{{node.name}}/{{retries}}"}
    name = installed.submit(workflow("w", {"name": "g", "plugin": {"gang": gang}}))
    status = installed.finished(name, timeout=60)["status"]
    assert status["phase"] == "Succeeded", status.get("message")
    assert not failing(installed)


def test_each_mend_mends(installed, tools):
    api, here = installed.api, ("-n", installed.namespace)
    path = f"{tools.kubectl.parent}:{os.environ['PATH']}"
    env = {
        "PATH": path,
        "KUBECONFIG": str(installed.kubeconfig),
        "HOME": str(installed.sandbox.folder),
    }
    on = ["--executor-plugins"]
    unused = {"metadata": {"labels": {"kubernetes.io/legacy-token-invalid-since": "2027-01-01"}}}
    for check, damage in [
        ("plugin", lambda: api.delete("Secret", f"{PLUGIN}.service-account-token")),
        ("plugin", lambda: api.delete("RoleBinding", "regang-gangs")),
        ("plugin", lambda: api.delete("RoleBinding", PLUGIN)),
        ("agent", lambda: api.delete("Secret", "default.service-account-token")),
        ("agent", lambda: api.delete("RoleBinding", "agent-default")),
        ("plugin", lambda: api.patch("Secret", f"{PLUGIN}.service-account-token", unused)),
        ("plugin", lambda: add_pull_secret(api, PLUGIN, keep=False)),
        ("agent", lambda: add_pull_secret(api, "default")),
        ("argo-rbac", lambda: deploy_argo(installed, account="stock", args=on)),
        ("argo-plugins", lambda: deploy_argo(installed)),
    ]:
        damage()
        until(lambda check=check: failing(installed) == {check}, f"{check} to fail")
        mend = checks(installed)[check]["mend"]
        assert f"    mend: {mend}\n" in run("doctor", *here, on=installed, code=1).stdout
        subprocess.run(mend, shell=True, cwd=ROOT, env=env, check=True, capture_output=True)
        until(lambda: not failing(installed), f"{check} to pass")

    api.delete("ServiceAccount", PLUGIN)
    assert failing(installed, "--service-account", "absent") == {"plugin", "agent"}


def test_the_mends_suit_a_helm_release_in_another_namespace(kube):
    """install.yaml would bring a second controller, with an image that does not exist."""
    kube.sandbox.regang.install()
    release = {"meta.helm.sh/release-name": "retries", "meta.helm.sh/release-namespace": "ops"}
    subject = {"kind": "ServiceAccount", "name": names.CONTROLLER, "namespace": "ops"}
    binding, webhooks = ("ClusterRoleBinding", names.CONTROLLER), "MutatingWebhookConfiguration"
    before = kube.api.get(*binding)["subjects"]
    kube.api.patch(*binding, {"metadata": {"annotations": release}, "subjects": [subject]})
    kube.api.delete(webhooks, names.WEBHOOKS)
    try:
        mends = {name: each["mend"] for name, each in checks(kube).items()}
    finally:
        kube.api.patch(*binding, {"metadata": {"annotations": None}, "subjects": before})
        kube.sandbox.regang.installed = False
        kube.sandbox.regang.install()
    assert "kubectl -n ops describe pods" in mends["leader"]
    assert mends["webhook"] == "helm upgrade retries manifests/chart -n ops --reuse-values"
    assert f"add {kube.namespace} to plugin.namespaces" in mends["plugin"]


def test_argos_version(installed):
    for tag, status in {
        "v3.4.17": "fail",
        "v3.5.0": "ok",
        "v4.2.0": "warn",
        "latest": "warn",
    }.items():
        deploy_argo(installed, tag)
        assert checks(installed)["argo-version"]["status"] == status


def test_a_policy_that_is_not_in_force(cluster):
    rule = {"name": "r", "cause": "user", "match": {"log": "("}}
    head = {"apiVersion": names.API_VERSION, "kind": "ClusterRetryPolicy"}
    cluster.api.create(head | {"metadata": {"name": "default"}, "spec": {"rules": [rule]}})
    cluster.api.wait("ClusterRetryPolicy", "default", lambda policy: policy["status"])
    found = checks(cluster)["policy"]
    assert (found["status"], "RE2" in found["detail"]) == ("fail", True)


def test_a_controller_that_has_died_and_one_that_never_ran(cluster):
    until(lambda: not failing(cluster), "the controller to be reachable")
    cluster.regang.kill()
    assert "cannot reach" in checks(cluster)["webhook"]["detail"]
    until(lambda: "has not renewed" in checks(cluster)["leader"]["detail"], "a stale Lease")
    cluster.regang.disable()
    assert failing(cluster) == {"leader", "webhook"}
