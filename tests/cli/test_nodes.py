"""nodes, quarantine, release, gangs and uninstall, beside a running controller."""

import pytest
import yaml

from regang.api import names
from regang.cli.views import fleet, gangs
from regang_sandbox.waiting import until
from tests import builders
from tests.builders import raw_pod
from tests.cli.objects import container, gang_body, kubeconfig_with, member
from tests.cli.running import data, error, run

PIN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def taints(cluster, node):
    return [each["key"] for each in cluster.api.get("Node", node)["spec"].get("taints", [])]


def test_a_hold_from_quarantine_to_release(cluster):
    cluster.nodes.add("a", "b", taints=[{"key": "theirs", "effect": "PreferNoSchedule"}])
    assert "not found" in error("quarantine", "b", "typo", on=cluster)
    assert taints(cluster, "b") == ["theirs"]

    assert (
        run("quarantine", "node/b", "--reason", "case 7", on=cluster).stdout
        == "node/b quarantined\n"
    )
    run("quarantine", "b", on=cluster)
    assert taints(cluster, "b") == ["theirs", names.TAINT]
    assert cluster.api.get("Node", "b")["metadata"]["annotations"][PIN] == "true"
    _, first, second = (line.split() for line in run("nodes", on=cluster).stdout.splitlines())
    assert " ".join(first) == "b Quarantined 8/8 0 0 released held by an operator: case 7"
    assert second[:2] == ["a", "Healthy"]

    for gang in ("one", "two"):
        member(cluster.api, gang, 0, size=1)
    (running,) = cluster.pods.running()
    assert running["spec"]["nodeName"] == "a"
    assert [node["gpusInUse"] for node in data("nodes", on=cluster)] == [0, 8]

    assert (
        run("release", "b", "a", on=cluster).stdout
        == "node/b released\nnode/a was not quarantined\n"
    )
    assert taints(cluster, "b") == ["theirs"]
    assert PIN not in cluster.api.get("Node", "b")["metadata"]["annotations"]
    cluster.pods.running(2)


def test_a_node_for_a_vendors_ticket(cluster):
    labels = {f"nvidia.com/cuda.driver.{k}": v for k, v in {"major": "570", "minor": "86"}.items()}
    cluster.nodes.add("good")
    cluster.nodes.add("bad", labels=labels)
    cluster.api.patch("Node", "bad", {"spec": {"providerID": "aws:///eu-west-1a/i-0abc"}})
    cluster.nodes.black_hole("bad")
    labels = {names.GANG: "g", names.GANG_SIZE: "1"}
    pod = raw_pod("victim", namespace=cluster.namespace, labels=labels, schedulerName="regang")
    cluster.api.create(
        pod | {"spec": pod["spec"] | {"nodeSelector": {"kubernetes.io/hostname": "bad"}}}
    )
    cluster.api.wait("Node", "bad", lambda node: node["spec"]["taints"])

    node = yaml.safe_load(run("nodes", "bad", "-o", "yaml", on=cluster).stdout)
    (strike,) = node["strikes"]
    assert (node["health"], strike["rule"]) == ("Quarantined", "device-plugin-failed")
    assert node["reason"].startswith(strike["rule"])
    shown = run("nodes", "bad", on=cluster).stdout
    for fact in ("aws:///eu-west-1a/i-0abc", "570.86", strike["at"], "victim", node["until"]):
        assert fact in shown


def test_release_warns_of_a_signal_that_still_stands(cluster):
    cluster.nodes.add("a", "b", inert=True)
    sick = {"status": {"conditions": [{"type": "XIDErrors", "status": "True"}]}}
    cluster.api.patch("Node", "a", sick, sub="status", style="strategic")
    assert "XIDErrors=True" in data("nodes", "a", on=cluster)["reason"]
    assert "XIDErrors=True" in run("release", "a", on=cluster).stderr


@pytest.mark.parametrize(
    ("shape", "status", "usable"),
    [
        ({}, "Healthy", 8),
        ({"gpus": 0}, "Healthy", 0),
        ({"allocatable": 7}, "Degraded", 7),
        ({"allocatable": 0}, "Degraded", 0),
        ({"gpus": "0"}, "Degraded", 0),
        ({"taints": [{"key": names.TAINT}]}, "Quarantined", 0),
        ({"unschedulable": True}, "Cordoned", 0),
        ({"conditions": {"Ready": "Unknown"}}, "NotReady", 0),
    ],
)
def test_a_nodes_status_and_usable_gpus(shape, status, usable):
    view = fleet.view(builders.node(**shape), 0)
    assert (view.status, view.gpus_usable) == (status, usable)


def test_nodes_tells_of_lost_gpus_and_of_a_controller_that_is_down(kube):
    kube.nodes.add("good", "held", "lost", inert=True)
    kube.api.patch("Node", "lost", {"status": {"allocatable": {builders.GPU: "0"}}}, sub="status")
    run("quarantine", "held", on=kube)
    result = run("nodes", on=kube)
    assert [row.split()[:3] for row in result.stdout.splitlines()[1:]] == [
        ["held", "Quarantined", "8/8"],
        ["lost", "Degraded", "0/8"],
        ["good", "Healthy", "8/8"],
    ]
    assert "Usable GPUs: 8 of 24" in result.stderr
    assert "controller is down" in result.stderr


@pytest.mark.parametrize(
    "expected",
    [
        {"wf(1)": "train"},
        {"wf[0].first(2)": "train"},
        {"wf[0].fit(0:lr:0.1)(2)": "train(0:lr:0.1)", "wf[0].fit(1:lr:0.2)(0)": "train(1:lr:0.2)"},
        {"wf.sweep(1:a.b)[0].fit(0:x)(0)": "train(1:a.b)(0:x)"},
        {"wf.small(0)": "small", "wf.large[0].fit(1)": "large.fit"},
    ],
)
def test_the_gangs_of_one_template_are_told_apart(expected):
    pods = [
        builders.step_pod(f"{each}[0].member(0:0)", schedulerName="regang") for each in expected
    ]
    for pod in pods:
        pod.metadata.labels[names.GANG] = "train"
    assert [gang.name for gang in gangs.views([], pods, [])] == sorted(expected.values())


def test_gangs_under_a_further_scheduler_name(cluster):
    cluster.regang.start(flags=["--scheduler-name=volcano"])
    for name, scheduler, labels in (
        ("ours", "volcano", {names.GANG: "ours", names.GANG_SIZE: "2"}),
        ("lone", "volcano", {}),
        ("theirs", "yunikorn", {names.GANG: "theirs", names.GANG_SIZE: "2"}),
    ):
        place = {"namespace": cluster.namespace, "schedulerName": scheduler}
        cluster.api.create(raw_pod(name, labels=labels, **place))
    cluster.api.wait("Pod", "lone", lambda pod: pod["status"]["conditions"])

    def listed(kubeconfig):
        return {gang["name"] for gang in data("gangs", "-n", cluster.namespace, on=kubeconfig)}

    assert listed(cluster) == {"ours", "lone"}
    rights = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    assert listed(kubeconfig_with(cluster, rights)) == {"ours", "theirs"}


def test_gangs_of_each_kind(cluster):
    cluster.nodes.add("a", "b")
    cluster.enable_plugin()
    assert "No gangs" in run("gangs", "-n", cluster.namespace, on=cluster).stderr
    member(cluster.api, "fits", 0, size=1, gpus=4)
    cluster.pods.running()
    head = {"apiVersion": names.API_VERSION, "kind": "Gang", "metadata": {"name": "large"}}
    cluster.api.create(head | {"spec": gang_body(3)})
    other = cluster.add_namespace()
    member(other, "short", 0, size=2)
    lone = raw_pod("lone", namespace=other.namespace, schedulerName=names.SCHEDULER)
    other.create(lone | {"spec": lone["spec"] | {"containers": [container("true", 9)]}})

    def answered():
        waiting = [p for p in cluster.api.list("Pod", "") if "nodeName" not in p["spec"]]
        return len(waiting) == 5 and all(p["status"].get("conditions") for p in waiting)

    until(answered, "the scheduler to answer")
    cluster.api.wait("Gang", "large", lambda gang: gang["status"]["phase"] == "Scheduling")
    found = {gang["name"]: gang for gang in data("gangs", "-A", on=cluster)}
    assert {name: (g["phase"], g["placed"], g["size"], g["gpus"]) for name, g in found.items()} == {
        "fits": ("Running", 1, 1, 4),
        "large": ("Scheduling", 0, 3, 24),
        "short": ("Scheduling", 0, 2, 8),
        "lone": ("Scheduling", 0, 1, 9),
    }
    assert "nvidia.com/gpu" in found["large"]["reason"]
    header, *rows = run("-n", cluster.namespace, "gangs", on=cluster).stdout.splitlines()
    assert [row.split()[0] for row in (header, *rows)] == ["NAME", "large", "fits"]


def test_the_context_chooses_the_cluster_and_the_namespace(cluster, tmp_path):
    member(cluster.api, "here", 0, size=2)
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    context = config["contexts"][0]["context"] | {"namespace": cluster.namespace}
    config["contexts"].append({"name": "team", "context": context})
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    assert data("gangs", on=tmp_path / "config") == []
    assert len(data("gangs", "--context", "team", on=tmp_path / "config")) == 1
    assert "nope" in error("gangs", "--context", "nope", on=tmp_path / "config")
    config["users"][0]["user"]["token"] = "expired"
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    assert "log in" in error("gangs", on=tmp_path / "config")


@pytest.fixture
def reinstalled_afterwards(cluster):
    yield cluster
    cluster.regang.disable()
    cluster.regang.installed = False
    cluster.regang.install()


def test_uninstall(reinstalled_afterwards):
    cluster = reinstalled_afterwards
    cluster.nodes.add("a", "b", inert=True)
    run("quarantine", "a", on=cluster)
    assert "whole cluster" in error("uninstall", "--yes", "-n", cluster.namespace, on=cluster)
    assert taints(cluster, "a")
    assert "cleared node a" in run("uninstall", "--yes", "-n", "regang", on=cluster).stdout
    assert taints(cluster, "a") == []
    assert cluster.api.find("MutatingWebhookConfiguration", names.WEBHOOKS) is None
    assert "cleared" not in run("uninstall", on=cluster).stdout
