"""Failures, probes, stalls and quotas of pods whose GPUs come from claims, through real Argo."""

import pytest
import yaml
from hera.workflows import Workflow, models

from regang.api import names
from regang.hera import Gang, gang, retry_on_infrastructure
from regang_sandbox.nodes import slices
from regang_sandbox.waiting import until
from tests.dra.claiming import allocate, claiming_pod, claiming_step, in_phase, refusal
from tests.examples.test_examples import FOLDER
from tests.gangs import staging
from tests.gangs.scenes import FIRST_TRY_HANGS, members, of_workflow, rank, running, variables
from tests.gangs.two_forms import node_of
from tests.health.test_probes import probed
from tests.health.test_quarantine import ECC
from tests.quota.test_quotas import says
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


def train():
    print("training")


def of_steps(**arguments):
    gang(**arguments)(train)()


def plugin(**arguments):
    Gang(name="train", command=["train"], **arguments)


def in_both_forms(play):
    for form in (of_steps, plugin):

        def one(w, form=form):
            w.enable_plugin()
            w.api.create(slices.claim_template("two", 2))
            play(w, form)

        one.__name__ = f"{play.__name__}-{form.__name__}"
        scene(one)


def submit(w, form, placement, name="wf"):
    """Submits a gang of two with two GPUs each. Its first attempt runs until it is ended."""
    w.pods.on_start(lambda pod: f"echo step; {FIRST_TRY_HANGS}" if rank(pod) >= 0 else None)
    with Workflow(name=name, entrypoint="train") as built:
        form(
            replicas=2,
            image="trainer",
            claims="two",
            node_selector=placement["nodeSelector"],
            tolerations=[models.Toleration(**each) for each in placement["tolerations"]],
            retry_strategy=retry_on_infrastructure(),
            unclear_retries=0,
        )
    w.submit(built.to_dict())


def was_retried(w, first):
    """Waits for the workflow to succeed in its second attempt, and returns that attempt's nodes."""
    phase, phases = w.phases("wf")
    assert (phase, set(phases)) == ("Succeeded", {"Error", "Succeeded"})
    again = [pod for pod in members(w) if variables(pod)["REGANG_ATTEMPT"] == "1"]
    assert [variables(pod)["PET_NPROC_PER_NODE"] for pod in (*first, *again)] == ["2"] * 4
    return set(map(node_of, again))


@in_both_forms
def a_gang_loses_a_node_on_a_full_cluster_and_is_retried(w, form):
    placement = w.own_nodes(3, gpus=2, dra=True)
    submit(w, form, placement)
    survivor, lost = first = running(w, 2)
    for index in range(3):
        other = claiming_pod(w, f"other-{index}", "two", labels={"other": "true"}, **placement)
        w.api.create(other)
    (other,) = w.pods.running(1, "other")
    w.nodes.shut_down(node_of(lost))

    def retry_waits():
        pods = [pod for pod in members(w) if variables(pod)["REGANG_ATTEMPT"] == "1"]
        return len(pods) == 2 and all(pod["status"].get("conditions") for pod in pods)

    until(retry_waits, "the retry to wait for devices", timeout=90)
    # The pods that kube-scheduler has in its queue get neither the survivor's GPUs nor these.
    w.pods.end(other)
    assert was_retried(w, first) == {node_of(survivor), node_of(other)}
    (incident,) = until(lambda: w.api.list("Incident"), "an Incident")
    assert [each["gpus"] for each in incident["spec"]["failures"]] == [4]
    w.api.delete("Pod", grace=0)
    until(lambda: not w.api.list("ResourceClaim"), "the claims to go")


@in_both_forms
def a_silent_gang_leaves_a_node_that_lost_one_of_its_gpus(w, form):
    submit(w, form, w.own_nodes(3, gpus=2, dra=True))
    _, unlucky = first = running(w, 2)
    w.nodes.unhealthy(node_of(unlucky), lag=0, healthy=1)
    assert node_of(unlucky) not in was_retried(w, first)
    assert "has lost the pod's device gpu-1" in str(w.finished("wf")["status"])


@in_both_forms
def two_gangs_do_not_split_a_quota_on_devices(w, form):
    placement = w.own_nodes(4, gpus=2, dra=True)
    hard = {f"{slices.GPU_CLASS}.deviceclass.resource.k8s.io/devices": "6"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    w.api.create(quota | {"spec": {"hard": hard}})
    w.api.wait("ResourceQuota", "team", lambda found: found["status"].get("used"))
    submit(w, form, placement, "first")
    first = running(w, 2)
    submit(w, form, placement, "second")
    says(w, "second", "deviceclass.resource.k8s.io/devices=4 for 2 pods")
    assert not members(w, of_workflow("second"))
    for pod in first:
        w.pods.end(pod)
    running(w, 2, of_workflow("second"))


@scene
def the_example_stays_within_one_nvlink_rack(w):
    racks = {
        clique: w.nodes.add(*(f"{clique}-{n}" for n in range(size)), gpus=4, clique=clique)
        for clique, size in (("small", 3), ("large", 5))
    }
    domain = yaml.safe_load((FOLDER / "dra" / "compute-domain.yaml").read_text())
    channel = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    w.api.create(slices.claim_template(channel, of_class=slices.CHANNEL_CLASS))
    w.pods.on_start(lambda pod: FIRST_TRY_HANGS)
    w.enable_plugin()
    name = w.submit(yaml.safe_load((FOLDER / "05_nvlink_rack.yaml").read_text()))
    w.nodes.shut_down(node_of(running(w, 4)[2]))
    phase, phases = w.phases(name)
    assert (phase, sorted(phases)) == ("Succeeded", ["Error"] * 4 + ["Succeeded"] * 4)
    assert set(map(node_of, members(w))) == set(racks["large"])
    assert {variables(pod)["PET_NPROC_PER_NODE"] for pod in members(w)} == {"4"}


test = scene.test()
