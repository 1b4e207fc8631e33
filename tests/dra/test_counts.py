"""A pod's and a node's GPUs, however they are handed out."""

import msgspec
import pytest

from regang.kube import gpus
from regang.kube.dra import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from regang.kube.inventory import Inventory
from regang.kube.podspec import ContainerClaim
from regang_sandbox.nodes import slices
from tests import builders

NODE = {"metadata": {"name": "a", "uid": "1"}}
USES = ContainerClaim(name="gpus")


def exactly(count=1, of=slices.GPU_CLASS, **more):
    return {"deviceClassName": of, "count": count, **more}


def inventory(*requests, published=(), claim=None):
    named = [{"name": f"r{index}", **request} for index, request in enumerate(requests)]
    template = {"spec": {"spec": {"devices": {"requests": named}}}}
    ours = slices.device_class("big", slices.GPU_DRIVER, "gpu")
    return Inventory(
        {("", "big"): msgspec.convert(ours, DeviceClass)},
        {("team", "template"): msgspec.convert(template, ResourceClaimTemplate)},
        {("team", "made"): msgspec.convert(claim, ResourceClaim)} if claim else {},
        msgspec.convert(list(published) or [slices.gpu_slice(NODE, 4)], list[ResourceSlice]),
    )


def claiming(template="template", limit=0):
    pod = builders.pod(
        gpus=limit,
        nodeName="a",
        resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": template}],
        status={"resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": "made"}]},
    )
    pod.spec.containers[0].resources.claims = (USES,)
    return pod


def counts(pod, dra):
    return gpus.of_pod(pod, dra), gpus.of_container(pod, pod.spec.containers[0], dra)


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([{"exactly": exactly(2)}, {"exactly": exactly(1, "mig.nvidia.com")}], (3, 3)),
        ([{"exactly": exactly(2, "big")}], (2, 2)),
        ([{"exactly": exactly(1, slices.CHANNEL_CLASS)}], (0, 0)),
        ([{"exactly": exactly(2, "dra.net")}], (0, 0)),
        ([{"exactly": exactly(2, adminAccess=True)}], (0, 0)),
        ([{"exactly": exactly(allocationMode="All")}], (4, None)),
        ([{"firstAvailable": [exactly(1, "big"), exactly(2)]}], (1, None)),
        ([{"firstAvailable": [exactly(2, "big"), exactly(2)]}], (2, 2)),
    ],
)
def test_a_template_tells_before_its_claim_is_made_and_after_it_is_gone(requests, expected):
    assert counts(claiming(), inventory(*requests)) == expected


def test_a_container_sees_only_the_request_that_it_names():
    pod = claiming()
    pod.spec.containers[0].resources.claims = (ContainerClaim(name="gpus", request="r1"),)
    assert counts(pod, inventory({"exactly": exactly(2)}, {"exactly": exactly(1)})) == (3, 1)


def test_a_missing_template_leaves_the_count_open():
    assert counts(claiming("absent", limit=2), inventory()) == (2, None)


def test_an_allocation_decides_and_a_shared_one_is_counted_once():
    first, second = claiming(), claiming()
    drivers = (slices.GPU_DRIVER, slices.GPU_DRIVER, slices.CHANNEL_DRIVER)
    status = {
        "allocation": {"devices": {"results": [{"driver": driver} for driver in drivers]}},
        "reservedFor": [{"uid": pod.metadata.uid} for pod in (first, second)],
    }
    dra = inventory({"exactly": exactly(allocationMode="All")}, claim={"status": status})
    assert (counts(first, dra), counts(second, dra)) == ((2, 2), (0, 2))


def test_a_classes_own_extended_resource_counts():
    pod = builders.pod(gpus=0)
    pod.spec.containers[0].resources.limits = {
        "deviceclass.resource.kubernetes.io/gpu.nvidia.com": "3",
        "deviceclass.resource.kubernetes.io/dra.net": "1",
    }
    assert gpus.of_pod(pod) == 3


def test_a_node_has_the_gpus_of_its_newest_slices():
    stale, newest = slices.gpu_slice(NODE, 8), slices.gpu_slice(NODE, 5, generation=2)
    stale["metadata"]["name"] = "stale"
    lost, noted, partition, *_ = newest["spec"]["devices"]
    lost["taints"], noted["taints"] = [{"effect": "NoSchedule"}], [{"effect": "None"}]
    partition |= {"attributes": {"type": {"string": "mig"}}, "consumesCounters": [{}]}
    dra = inventory(published=[newest, stale, slices.channel_slice(NODE)])
    assert gpus.of_node(builders.node("a", gpus=0), dra) == (4, 3)
    assert gpus.of_node(builders.node("b", gpus=0), dra) == (0, 0)
    # A device plugin beside the driver lists the same GPUs.
    assert gpus.of_node(builders.node("a", gpus=4, allocatable=2), dra) == (4, 2)
    dra.on_slice(msgspec.convert(newest, ResourceSlice), None)
    assert gpus.of_node(builders.node("a", gpus=0), dra) == (8, 8)


def test_a_slice_that_has_lost_all_its_devices_still_names_its_driver():
    empty = slices.gpu_slice(NODE, 0)
    empty["spec"]["devices"] = None
    node = gpus.with_dra(builders.node("a", gpus=0), inventory(published=[empty]))
    assert node.status.allocatable[slices.GPU_DRIVER] == 0
