"""Failures, probes, stalls and quotas of pods whose GPUs come from claims, through real Argo."""

import pytest

from regang.api import names
from regang_sandbox.nodes import slices
from regang_sandbox.waiting import until
from tests.dra.claiming import allocate, claiming_pod, claiming_step, in_phase, refusal
from tests.gangs import staging
from tests.health.test_probes import probed
from tests.health.test_quarantine import ECC
from tests.workflows import ON_ERROR, has_our_taint, is_first_try, record_of, set_policy, workflow

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    module_argo.regang.start(flags=["--wedged-after=3"])
    module_argo.regang.wait_armed()
    quarantine = {"maxPercent": 100, "durations": ["2s"]}
    set_policy(module_argo, quarantine=quarantine, faultyNodeStallTimeout="3s")
    with staging.play(module_argo, request, at_once=10) as results:
        yield results


def node_of(pod):
    return pod["spec"]["nodeName"]


@scene
def a_gpu_fault_in_the_log_is_retried_elsewhere_and_a_probe_with_a_claim_confirms_it(w):
    placement, probes = w.own_nodes(2, gpus=8, dra=True), {}
    w.api.create(slices.claim_template("one"))
    w.pods.on_start(lambda pod: "sleep infinity" if is_first_try(pod) else None)
    w.submit(workflow("wf", claiming_step("one", retryStrategy=ON_ERROR, **placement)))
    (first,) = w.pods.running()
    bad = node_of(first)
    w.pods.reset()
    on_bad = placement | {"nodeSelector": {"kubernetes.io/hostname": bad}}
    w.api.create(claiming_pod(w, "bystander", "one", **on_bad))
    in_phase(w, "bystander", "Running")

    def note(claim, exists):
        results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results")
        if results and results[0]["pool"] == bad and "regang-probe" in claim["metadata"]["name"]:
            probes[claim["metadata"]["name"]] = len(results)

    with w.sandbox.watching("ResourceClaim", note, names.NAMESPACE):
        w.nodes.unhealthy(bad, lag=None)
        w.pods.end(first, ECC)
        assert w.phases("wf") == ("Succeeded", ["Error", "Succeeded"])
        assert len({node_of(pod) for pod in w.api.list("Pod", labels=names.ARGO_WORKFLOW)}) == 2
        failed = probed(w, bad, "Failed")
        assert (has_our_taint(failed), record_of(failed)["resource"]) == (True, slices.GPU_DRIVER)
        w.nodes.heal(bad)
        assert not has_our_taint(probed(w, bad, "Passed"))
    assert list(probes.values())[-1] == 7

    def left():
        return probes.keys() & {
            claim["metadata"]["name"] for claim in w.api.list("ResourceClaim", names.NAMESPACE)
        }

    until(lambda: not left(), "the probes' claims to go")


@scene
def a_node_whose_slice_is_empty_loses_its_taint_so_that_its_driver_can_return(w):
    w.own_nodes(2, dra=True)
    node = f"{w.namespace}-0"
    signal = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "True"}]}}
    w.api.patch("Node", node, signal, sub="status", style="strategic")
    w.api.wait("Node", node, has_our_taint)
    w.nodes.reboot(node, lag=0)
    empty = w.api.wait("Node", node, lambda found: not has_our_taint(found))
    assert "advertises no gpu.nvidia.com" in record_of(empty)["untainted"]
    w.nodes.heal(node)
    w.api.wait("Node", node, has_our_taint)


@scene
def a_lost_race_for_a_device_costs_no_retry_and_is_no_strike(w):
    w.own_nodes(1, gpus=2, dra=True)
    node = f"{w.namespace}-0"
    w.api.create(slices.claim_template("one"))
    w.api.create(claiming_pod(w, "winner", "one", schedulerName="careless"))
    allocate(w, "winner", node, "gpu-0")
    in_phase(w, "winner", "Running")
    w.submit(workflow("wf", claiming_step("one", schedulerName="careless")))
    loser = w.api.wait("Pod", "wf")["metadata"]["uid"]
    allocate(w, "wf", node, "gpu-0")
    assert "already allocated" in refusal(w, "wf")
    w.api.wait("Pod", "wf", lambda pod: pod["metadata"]["uid"] != loser)
    allocate(w, "wf", node, "gpu-1")
    assert w.phases("wf") == ("Succeeded", ["Succeeded"])
    record = record_of(w.api.get("Node", node))
    assert record["recreated"][0]["rule"] == "device-in-use"
    assert not record.keys() & {"accused", "strikes"}


test = scene.test()
