"""audit, on a cluster where regang does not run."""

from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from tests.builders import raw_pod
from tests.cli.objects import kubeconfig_with
from tests.cli.running import data, error, run

ENDINGS = {
    "rejected": outcomes.no_healthy_devices(),
    "ecc": outcomes.Exit(1, log="CUDA error: uncorrectable ECC error encountered, hunter2\n"),
    "bug": outcomes.Exit(1, log="KeyError: 'labels'\n"),
    "fine": outcomes.Exit(0),
}


def test_audit_reads_pods_and_logs_and_writes_nothing(kube):
    assert "No failed pods" in run("audit", on=kube).stdout
    kube.nodes.add("a")
    kube.pods.on_start(lambda pod: ENDINGS[pod["metadata"]["name"]])
    for name in ENDINGS:
        kube.api.create(raw_pod(name, namespace=kube.namespace))
    phases = ["Failed", "Failed", "Succeeded", "Failed"]
    until(lambda: [p["status"]["phase"] for p in kube.api.list("Pod")] == phases, "the pods to end")

    report = data("audit", on=kube)
    assert [report[key] for key in ("infrastructure", "user", "logsNotRead")] == [2, 1, 0]
    (node,) = report["nodes"]
    assert (node["node"], node["rules"]) == ("a", {"gpu-ecc-error": 1, "no-healthy-devices": 1})
    assert "hunter2" not in run("audit", on=kube).stdout

    without_logs = data("audit", "--logs", "0", on=kube)
    assert [without_logs[key] for key in ("infrastructure", "user", "logsNotRead")] == [1, 2, 2]
    assert data("audit", "-f", "-", stdin=kube.kubectl("get", "pods", "-o", "json")) == without_logs
    assert data("audit", "-f", "-", stdin=kube.kubectl("get", "pods", "-o", "yaml")) == without_logs

    reader = kubeconfig_with(kube, [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}])
    assert data("audit", "-n", kube.namespace, on=reader) == without_logs
    assert "forbidden" in error("audit", on=reader)
    assert "forbidden" in error("dashboard", on=reader)


def test_a_mistyped_namespace_is_not_taken_for_a_quiet_one(kube):
    for verb in (["audit"], ["gangs"], ["doctor"], ["explain", "train"]):
        assert 'namespaces "taem" not found' in error(*verb, "-n", "taem", on=kube)
    run("nodes", "-n", "taem", on=kube)
