"""Node health against the real API server."""

import json

import pytest

from regang.api import names
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from tests.builders import REJECTED, raw_pod
from tests.cli.running import data
from tests.workflows import has_our_taint, record_of, recorded, set_policy

ECC = outcomes.Exit(1, log="RuntimeError: CUDA error: uncorrectable ECC error encountered\n")


def start(api, name, node=None, *, annotations=None, **spec):
    """A step's pod. With `node`, a scheduler's binding puts it there."""
    labels = {names.ARGO_WORKFLOW: name, names.ARGO_COMPLETED: "false"}
    annotations = {names.ARGO_NODE_NAME: name, **(annotations or {})}
    spec = {"schedulerName": "by-hand"} | spec
    api.create(
        raw_pod(name, namespace=api.namespace, labels=labels, annotations=annotations, **spec)
    )
    if node:
        api.bind(name, node)


def reject(api, name, node):
    start(api, name, node)
    api.as_node(node).patch("Pod", name, {"status": REJECTED}, sub="status")


def state_of(workspace, name, state):
    return workspace.api.wait("Node", name, lambda node: record_of(node).get("state") == state)


def tainted(workspace):
    return {node["metadata"]["name"] for node in workspace.api.list("Node") if has_our_taint(node)}


def raise_signal(api, node, kind, status="True"):
    patch = {"status": {"conditions": [{"type": kind, "status": status}]}}
    api.patch("Node", node, patch, sub="status", style="strategic")


def test_the_reboot(cluster):
    cluster.nodes.add("a", "b")
    cluster.nodes.unhealthy("a", lag=None)
    start(cluster.api, "early", "a")
    cluster.api.wait("Node", "a", has_our_taint)

    cluster.nodes.reboot("a", lag=0)
    empty = cluster.api.wait("Node", "a", lambda node: not has_our_taint(node))
    assert record_of(empty)["state"] == "Quarantined"
    on_a = {"kubernetes.io/hostname": "a"}
    cluster.api.create(raw_pod("plugin", namespace=cluster.namespace, gpus=0, nodeSelector=on_a))
    cluster.api.wait("Pod", "plugin", lambda pod: pod["spec"]["nodeName"])

    cluster.nodes.heal("a")
    assert not has_our_taint(state_of(cluster, "a", None))
    start(cluster.api, "late", schedulerName="regang", nodeSelector=on_a)
    cluster.api.wait("Pod", "late", lambda pod: pod["status"]["phase"] == "Succeeded")


def test_a_fault_on_every_node_taints_no_more_than_the_cap(cluster):
    nodes = cluster.nodes.add(*(f"n{index}" for index in range(10)), inert=True)
    for node in nodes:
        reject(cluster.api, f"on-{node}", node)
    for node in nodes:
        state_of(cluster, node, "Quarantined")
    assert len(tainted(cluster)) == 2
    until(lambda: cluster.regang.replicas[0].metric("regang_nodes_over_cap") == 8, "the gauge")
    until(lambda: cluster.api.list("Event", "default", fields="reason=QuarantineCapReached"))


def test_a_strike_takes_a_signals_taint_and_the_cap_holds_throughout(cluster):
    api = cluster.api
    *alarmed, first, second, third = cluster.nodes.add(*(f"n{i}" for i in range(10)), inert=True)
    for node in alarmed:
        raise_signal(api, node, "GpuNvlinkWatch")
        state_of(cluster, node, "Quarantined")
    holders = tainted(cluster)
    assert len(holders) == 2
    since = api.request("GET", api.path("Node")).json()["metadata"]["resourceVersion"]

    for node in (first, second, third):
        reject(api, f"on-{node}", node)
        state_of(cluster, node, "Quarantined")
    assert tainted(cluster) == {first, second}

    history = {"watch": "true", "timeoutSeconds": 1, "resourceVersion": since}
    for line in api.request("GET", api.path("Node"), **history).text.splitlines():
        node = json.loads(line)["object"]
        (holders.add if has_our_taint(node) else holders.discard)(node["metadata"]["name"])
        assert len(holders) <= 2
    assert holders == {first, second}


def test_ignoring_a_signal_puts_the_node_back_in_use(cluster):
    api = cluster.api
    cluster.nodes.add("a", "b", inert=True)
    raise_signal(api, "a", "GpuNvlinkWatch")
    api.wait("Node", "a", has_our_taint)
    start(api, "pod", schedulerName="regang", nodeSelector={"kubernetes.io/hostname": "a"})

    set_policy(cluster, quarantine={"ignoreSignals": ["GpuNvlinkWatch"]})
    api.wait("Pod", "pod", lambda pod: pod["spec"]["nodeName"])
    shown = data("nodes", "a", on=cluster)
    assert (shown["health"], shown["tainted"]) == ("Healthy", False)

    set_policy(cluster, quarantine={"ignoreSignals": []})
    api.wait("Node", "a", has_our_taint)


def test_a_taint_that_was_never_written_does_not_use_up_the_cap(cluster):
    api, replica = cluster.api, cluster.regang.replicas[0]
    cluster.nodes.add("a", "b", "spare", inert=True)

    def refusals():
        return replica.metric("regang_reconciles_total", loop="health", result="error")

    # No room for our record within the 256 KiB of annotations, so the API server refuses it.
    api.patch("Node", "a", {"metadata": {"annotations": {"full": "x" * (256 * 1024 - 60)}}})
    before = refusals()
    raise_signal(api, "a", "KernelDeadlock")
    until(lambda: refusals() > before, "the refusal")
    raise_signal(api, "a", "KernelDeadlock", "False")
    raise_signal(api, "b", "KernelDeadlock")

    assert has_our_taint(state_of(cluster, "b", "Quarantined"))


def test_a_tenant_taints_nothing_but_two_namespaces_do(cluster):
    cluster.nodes.add("a", "b", "marker", *(f"spare{index}" for index in range(7)))
    cluster.pods.on_start(
        lambda pod: outcomes.no_healthy_devices() if "pinned" in str(pod) else ECC
    )
    forged = {"cause": "infrastructure", "rule": "forged", "nodeAtFault": True, "summary": ""}
    start(cluster.api, "pinned", nodeName="a")
    for index in range(3):
        start(cluster.api, f"ecc{index}", "a", annotations={names.VERDICT: json.dumps(forged)})
    for name in ("pinned", "ecc0", "ecc1", "ecc2"):
        until(lambda name=name: recorded(cluster.api, name)[0]["rule"] != "forged", "a verdict")
    # Strikes are handled in order, so the tenant's have been once this one has.
    other = cluster.add_namespace()
    cluster.nodes.black_hole("marker")
    start(other, "real", "marker")
    cluster.api.wait("Node", "marker", has_our_taint)
    assert tainted(cluster) == {"marker"}

    cluster.pods.within(other.namespace).on_start(lambda pod: ECC)
    start(other, "ecc", "a")
    cluster.api.wait("Node", "a", has_our_taint)


def test_a_lost_race_for_devices_is_no_evidence(cluster):
    cluster.nodes.add("a", "b", "marker", *(f"spare{index}" for index in range(7)), inert=True)
    sidecar = raw_pod(gpus=4)["spec"]["containers"][0] | {"name": "s", "restartPolicy": "Always"}
    start(cluster.api, "winner", "a", gpus=4, initContainers=[sidecar])
    cause = "requested number of devices unavailable for nvidia.com/gpu. Requested: 1, Available: 0"
    lost = REJECTED | {"message": outcomes.allocation_failed(cause).message}
    for api in (cluster.api, cluster.add_namespace()):
        for node in ("a", "marker"):
            start(api, node, node)
            api.as_node(node).patch("Pod", node, {"status": lost}, sub="status")
    cluster.api.wait("Node", "marker", has_our_taint)
    assert record_of(cluster.api.get("Node", "a")) == {}


@pytest.mark.parametrize(
    "signal",
    [
        {"status": {"conditions": [{"type": "AcceleratedHardwareReady", "status": "False"}]}},
        {"metadata": {"labels": {"autopilot.ibm.com/gpuhealth": "EVICT"}}},
    ],
)
def test_a_signal_keeps_our_scheduler_away_before_any_pod_fails(cluster, signal):
    cluster.nodes.add("sick", gpus=1, inert=True)
    cluster.nodes.add("well", gpus=8, inert=True)
    cluster.api.patch("Node", "sick", signal, sub="status", style="strategic")
    cluster.api.wait("Node", "sick", has_our_taint)
    start(cluster.api, "pod", schedulerName="regang", tolerations=[{"operator": "Exists"}])
    assert (
        cluster.api.wait("Pod", "pod", lambda p: p["spec"]["nodeName"])["spec"]["nodeName"]
        == "well"
    )


def test_quarantine_survives_a_restart_and_ends_with_only_our_taint_removed(cluster):
    theirs = {"key": "example.com/dedicated", "value": "ml", "effect": "NoSchedule"}
    cluster.nodes.add("a", taints=[theirs], inert=True)
    cluster.nodes.add("b", inert=True)
    set_policy(cluster, quarantine={"durations": ["1h"], "probe": {"enabled": False}})
    reject(cluster.api, "pod", "a")
    record = record_of(cluster.api.wait("Node", "a", has_our_taint))

    cluster.regang.stop()
    # An hour passes.
    expired = json.dumps(record | {"until": record["strikes"][0]["at"]})
    cluster.api.delete("Pod", "pod", grace=0)
    cluster.api.patch("Node", "a", {"metadata": {"annotations": {names.HEALTH: expired}}})
    cluster.regang.start()
    released = state_of(cluster, "a", "Suspect")
    assert released["spec"]["taints"] == [theirs]
    assert record_of(released)["strikes"] == record["strikes"]


def test_with_probes_off_a_quarantine_ends_by_itself(cluster):
    cluster.nodes.add("a", "b", inert=True)
    set_policy(cluster, quarantine={"durations": ["3s"], "probe": {"enabled": False}})
    reject(cluster.api, "pod", "a")
    released = state_of(cluster, "a", "Suspect")
    assert "taintedAt" in record_of(released)
    assert not has_our_taint(released)


def test_switching_to_observe_lifts_the_taint_and_keeps_the_record(cluster):
    cluster.nodes.add("a", "b", inert=True)
    reject(cluster.api, "pod", "a")
    cluster.api.wait("Node", "a", has_our_taint)
    set_policy(cluster, mode="Observe")
    lifted = cluster.api.wait("Node", "a", lambda node: not has_our_taint(node))
    assert record_of(lifted)["state"] == "Quarantined"
