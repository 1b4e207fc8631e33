"""Probes against the real API server, kube-scheduler and Job controller."""

import json
import time
from pathlib import Path

import pytest
import yaml

from regang.api import names
from regang.kube.meta import timestamp
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from tests.builders import raw_pod
from tests.cli.running import run
from tests.health.test_quarantine import ECC, reject, start, state_of, tainted
from tests.workflows import has_our_taint, record_of, recorded, set_policy

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "probes").glob("*.yaml"))
PROBES = "app.kubernetes.io/component=probe"
TIMED_OUT = outcomes.Exit(
    1, log="[rank0]: Watchdog caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE)\n"
)


@pytest.fixture
def ours(cluster):
    """The pods of regang's own namespace, which runs Pod Security's level "restricted"."""
    pods = cluster.pods.within(names.NAMESPACE)
    yield pods
    pods.reset()


def set_quarantine(workspace, **quarantine):
    set_policy(workspace, quarantine={"maxPercent": 100} | quarantine)


def running(script):
    container = {"name": "test", "image": "diagnostic", "command": ["sh", "-c", script]}
    return {"template": {"spec": {"containers": [container]}}}


def results(node):
    return [probe["result"] for probe in record_of(node).get("probes", ())]


def probed(workspace, name, outcome):
    return workspace.api.wait("Node", name, lambda node: outcome in results(node))


def probe_objects(workspace):
    return [
        each
        for kind in ("Pod", "Job")
        for each in workspace.api.list(kind, names.NAMESPACE, labels=PROBES)
    ]


def event_reasons(workspace, node):
    about = f"involvedObject.uid={node['metadata']['uid']}"
    return {event["reason"] for event in workspace.api.list("Event", "default", fields=about)}


def test_a_quarantine_ends_only_when_a_probe_passes(cluster, ours):
    api, seen = cluster.api, []
    cluster.nodes.add("a", "b")
    ours.on_start(seen.append)
    set_quarantine(cluster, durations=["2s", "3s"])
    cluster.pods.hold()
    start(api, "bystander", "a", gpus=3)
    cluster.pods.running()
    cluster.nodes.black_hole("a")
    start(api, "victim", "a")

    refused = probed(cluster, "a", "Failed")
    assert has_our_taint(refused)
    assert record_of(refused)["repeats"] >= 2
    cluster.nodes.heal("a")
    passed = probed(cluster, "a", "Passed")
    assert (record_of(passed)["state"], has_our_taint(passed)) == ("Suspect", False)

    (deployment,) = api.list("Deployment", names.NAMESPACE)
    (container,) = seen[-1]["spec"]["containers"]
    assert container["image"] == deployment["spec"]["template"]["spec"]["containers"][0]["image"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "5"}
    assert api.get("Pod", "bystander")["status"]["phase"] == "Running"
    shown = run("nodes", "a", on=cluster).stdout
    for fact in ("GPU is lost", "Passed", record_of(passed)["probes"][-1]["endedAt"]):
        assert fact in shown
    until(lambda: {"ProbeFailed", "ProbePassed", "Released"} <= event_reasons(cluster, passed))
    assert cluster.regang.replicas[0].metric("regang_probes_total", result="Passed") >= 1
    until(lambda: not probe_objects(cluster), "the probes to be deleted")


def test_a_probe_settles_one_teams_reports_within_the_cap(cluster, ours):
    nodes = cluster.nodes.add(*(f"n{index}" for index in range(5)))
    set_quarantine(cluster, maxPercent=40, probe=running("echo 'GPU 3: Fail'; exit 1"))
    cluster.pods.on_start(lambda pod: ECC)
    for node in nodes:
        start(cluster.api, f"on-{node}", node)
    for node in nodes:
        cluster.api.wait("Node", node, record_of)
    until(lambda: len(tainted(cluster)) == 2, "two quarantines")

    # A strike is handled after the nodes that were waiting for their turn.
    cluster.nodes.add("marker", inert=True)
    reject(cluster.api, "marker", "marker")
    state_of(cluster, "marker", "Quarantined")
    records = [record_of(cluster.api.get("Node", node)) for node in nodes]
    out = [record for record in records if record.keys() & {"state", "probing", "probes"}]
    assert len(out) == 2
    for record in out:
        (probe,) = record["probes"]
        assert (probe["trigger"], record["strikes"][0]["rule"]) == ("Report", "probe-failed")
        assert "GPU 3: Fail" in probe["message"]


def test_a_probe_of_a_full_node_evicts_nobody_and_races_no_scheduler(cluster):
    api = cluster.api
    cluster.nodes.add("a")
    cluster.nodes.add("b", gpus=0)
    overcommits = len(cluster.sandbox.simulator.overcommits)
    lowly = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": -10}
    api.create(lowly | {"metadata": {"name": "lowly"}})
    cluster.pods.hold()
    start(api, "accuser", "a")
    start(api, "lowly", "a", gpus=7, priorityClassName="lowly")
    cluster.pods.running(2)
    cluster.pods.end("accuser", ECC)
    api.wait("Node", "a", lambda node: record_of(node)["accused"])
    start(api, "theirs", schedulerName="default-scheduler")
    cluster.pods.running(2)
    start(api, "waiting", schedulerName=names.SCHEDULER, priorityClassName="lowly")

    api.wait("Node", "a", lambda n: results(n) or record_of(n)["probing"]["uid"])
    cluster.pods.end("theirs")
    assert not has_our_taint(probed(cluster, "a", "Passed"))
    api.wait("Pod", "waiting", lambda pod: pod["status"]["phase"] == "Running")
    assert "deletionTimestamp" not in api.get("Pod", "lowly")["metadata"]
    assert len(cluster.sandbox.simulator.overcommits) == overcommits


def test_a_probe_that_pod_security_refuses_is_no_result_and_the_timer_decides(cluster):
    cluster.nodes.add("a", "b", inert=True)
    probe = running("true")
    probe["template"]["spec"]["hostPID"] = True
    set_quarantine(cluster, durations=["2s"], probe=probe)
    reject(cluster.api, "pod", "a")
    released = probed(cluster, "a", "Inconclusive")
    assert (record_of(released)["state"], has_our_taint(released)) == ("Suspect", False)
    assert "PodSecurity" in record_of(released)["probes"][0]["message"]
    until(lambda: not probe_objects(cluster), "the Job to be deleted")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_are_accepted_and_run(cluster, ours, example):
    spec, seen = yaml.safe_load(example.read_text())["spec"], []
    cluster.nodes.add("a", "b", labels={"nvidia.com/gpu.present": "true"})
    set_policy(cluster, **spec)
    ours.on_start(seen.append)
    cluster.pods.on_start(lambda pod: ECC)
    start(cluster.api, "pod", "a")
    assert results(cluster.api.wait("Node", "a", results)) == ["Passed"]
    assert seen[0]["spec"]["containers"][0]["name"] == example.stem


def test_a_new_leader_believes_only_the_pod_that_was_created(cluster, ours):
    api = cluster.api.within(names.NAMESPACE)
    cluster.nodes.add("a", "b", "c")
    set_quarantine(cluster, durations=["2s"], probe=running("sleep 999"))
    for node in "ab":
        cluster.nodes.black_hole(node)
        start(cluster.api, node, node)
        api.wait("Node", node, has_our_taint)
        cluster.nodes.heal(node)
    a, b = (
        record_of(api.wait("Node", node, lambda n: record_of(n)["probing"]["scheduled"]))["probing"]
        for node in "ab"
    )
    cluster.regang.stop()
    kept, replaced = (probing["pod"].partition("/")[2] for probing in (a, b))
    ours.end(kept)
    copy = api.get("Pod", replaced)
    api.delete("Pod", replaced, grace=0)
    copy["spec"]["containers"][0]["command"] = ["true"]
    metadata = {key: copy["metadata"][key] for key in ("name", "labels", "ownerReferences")}
    api.create(copy | {"metadata": metadata})
    api.wait("Pod", replaced, lambda pod: pod["status"]["phase"] == "Succeeded")

    # The last leader had begun this one an hour ago, and had not created its pod.
    begun = {"version": 1, "probing": {"at": timestamp(time.time() - 3600), "trigger": "Report"}}
    api.patch("Node", "c", {"metadata": {"annotations": {names.HEALTH: json.dumps(begun)}}})
    cluster.regang.start()
    resumed = record_of(api.wait("Node", "c", lambda n: record_of(n)["probing"]["scheduled"]))
    assert resumed["probing"]["at"] >= a["at"]
    ours.end(resumed["probing"]["pod"].partition("/")[2])
    assert record_of(probed(cluster, "a", "Passed"))["probes"][-1]["at"] == a["at"]
    assert "Passed" not in results(probed(cluster, "b", "Inconclusive"))
    until(lambda: not probe_objects(cluster), "the probes to be deleted")


def test_probes_end_in_observe_mode_on_uninstall_and_without_regang(cluster):
    api = cluster.api.within(names.NAMESPACE)
    cluster.nodes.add("a", "b", "c", "spare", inert=True)

    def under_way(node):
        reject(cluster.api, node, node)
        probing = record_of(api.wait("Node", node, lambda n: record_of(n)["probing"]["scheduled"]))
        return probing["probing"]["pod"].partition("/")[2]

    def is_deleted(name):
        pod = api.find("Pod", name)
        return not api.find("Job", name) and (not pod or "deletionTimestamp" in pod["metadata"])

    set_quarantine(cluster, durations=["2s"])
    under_way("a")
    set_policy(cluster, mode="Observe")
    assert record_of(state_of(cluster, "a", "Suspect")).keys().isdisjoint({"probing", "probes"})
    until(lambda: not probe_objects(cluster), "the probe to be deleted")

    set_quarantine(cluster, durations=["2s"])
    expiring, removed = under_way("b"), under_way("c")
    cluster.regang.stop()
    try:
        # The deadline passes.
        api.patch("Job", expiring, {"spec": {"activeDeadlineSeconds": 1}})
        until(lambda: is_deleted(expiring), "Kubernetes to delete the probe")
        assert not is_deleted(removed)
        run("uninstall", on=cluster)
        assert is_deleted(removed)
    finally:
        cluster.regang.installed = False
        cluster.regang.install()


def test_a_node_that_unrelated_gangs_fail_on_is_suspect_and_probed(cluster):
    api = cluster.api
    cluster.nodes.add("common", "innocent", "b", "c", "d")
    cluster.pods.hold()

    def gang_fails(name, *endings):
        labels = {names.GANG: name, names.GANG_SIZE: str(len(endings))}
        for node, _ in endings:
            pod = raw_pod(f"{name}-{node}", namespace=api.namespace, labels=labels)
            on_node = {"kubernetes.io/hostname": node}
            pod["spec"] |= {"schedulerName": names.SCHEDULER, "nodeSelector": on_node}
            api.create(pod)
        cluster.pods.running(len(endings), f"{names.GANG}={name}")
        for node, how in endings:
            cluster.pods.end(f"{name}-{node}", how)
            recorded(api, f"{name}-{node}")

    for name in ("bug", "typo"):
        gang_fails(name, ("d", outcomes.Exit(1)), ("innocent", TIMED_OUT))
    gang_fails("first", ("b", TIMED_OUT), ("common", TIMED_OUT))
    gang_fails("second", ("c", TIMED_OUT), ("common", TIMED_OUT))

    record = record_of(probed(cluster, "common", "Passed"))
    assert (record["state"], record["probes"][0]["trigger"]) == ("Suspect", "UnclearFailures")
    assert "strikes" not in record
    assert "state" not in record_of(api.get("Node", "b"))
    assert record_of(api.get("Node", "innocent")) == {}
