"""The simulated nodes publish their devices and guard them, as NVIDIA's DRA driver does."""

from regang_sandbox.nodes import slices
from regang_sandbox.waiting import until
from tests.dra.claiming import allocate, allocated, claiming_pod, in_phase, refusal


def offered(kube):
    return sum(len(each["spec"].get("devices", ())) for each in kube.api.list("ResourceSlice"))


def test_kube_scheduler_allocates_gpus_and_a_channel_which_come_free_again(kube):
    kube.nodes.add("a", gpus=4, dra=True, clique="rack.1")
    assert "nvidia.com/gpu" not in kube.api.get("Node", "a")["status"]["capacity"]
    kube.api.create(slices.claim_template("three", 3))
    kube.api.create(slices.claim_template("channel", of_class=slices.CHANNEL_CLASS))
    for name in ("three", "channel"):
        kube.api.create(claiming_pod(kube, name, name))
    kube.pods.running(2)
    assert [device for _, _, device in allocated(kube)] == ["channel-0", "gpu-0", "gpu-1", "gpu-2"]
    kube.pods.end("three")
    until(lambda: len(allocated(kube)) == 1, "the GPUs to come free")


def test_a_device_in_use_is_refused_until_its_pod_has_ended(kube):
    kube.sandbox.simulator.resend_seconds = 0.05
    kube.nodes.add("a", dra=True)
    kube.api.create(slices.claim_template("one"))
    for name in ("first", "second"):
        kube.api.create(claiming_pod(kube, name, "one", schedulerName="careless"))
    allocate(kube, "first", "a", "gpu-0")
    in_phase(kube, "first", "Running")
    allocate(kube, "second", "a", "gpu-0")
    assert "device gpu-0 is already allocated to different claim" in refusal(kube, "second")
    assert kube.api.get("Pod", "second")["status"]["phase"] == "Pending"
    assert kube.sandbox.simulator.double_allocations[-1][0]["metadata"]["name"] == "second"
    kube.pods.end("first")
    in_phase(kube, "second", "Running")


def test_lost_gpus_are_refused_at_once_and_leave_the_slice_later(kube):
    kube.nodes.add("a", dra=True)
    kube.api.create(slices.claim_template("one"))
    kube.nodes.unhealthy("a", lag=None)
    kube.api.create(claiming_pod(kube, "pod", "one"))
    assert "GPU is lost" in refusal(kube, "pod")
    assert offered(kube) == 8
    kube.nodes.unhealthy("a", lag=0, healthy=2)
    until(lambda: offered(kube) == 2, "the slice to shrink")
    kube.nodes.heal("a")
    assert offered(kube) == 8
