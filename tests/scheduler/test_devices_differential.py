"""The device filter against the real kube-scheduler's, on random devices and claims."""

import os
from collections import Counter

import msgspec
import pytest

from regang.kube.nodes import Node
from regang_controller.scheduler.filters.devices.filter import DeviceFilter
from regang_controller.scheduler.filters.devices.problems import DeviceReason
from regang_sandbox.sandbox import Sandbox
from tests.scheduler import device_kit as dk
from tests.scheduler import kit
from tests.scheduler.oracle import oracle_in
from tests.scheduler.planner import cache_of, parsed, simulation_of
from tests.scheduler.random_devices import RESOURCE, RandomDevices

SEEDS = range(*map(int, os.environ.get("REGANG_DIFFERENTIAL_SEEDS", "0:2").split(":")))
PODS_PER_CLUSTER = 200
PODS = len(SEEDS) * PODS_PER_CLUSTER
GATES = "--feature-gates=DRADeviceTaints=true,DRAExtendedResource=true"
KINDS = {resource.kind: into for resource, into in DeviceFilter.watches.items()}
ADMIN = {"resource.kubernetes.io/admin-access": "true"}


@pytest.fixture(scope="module")
def gated(tools):
    """A control plane with the features that are alpha in 1.34, and beta or GA later."""
    with Sandbox([GATES, "--runtime-config=resource.k8s.io/v1alpha3=true"]) as sandbox:
        yield sandbox


def our_blockers(api, pods):
    """Yields, for each pod, the kinds of blocker on each node."""
    cache = cache_of([msgspec.convert(each, Node) for each in api.list("Node")])
    devices = cache.filters[1]
    for kind, into in KINDS.items():
        for each in api.list(kind):
            cache.on_filter_object(devices, None, msgspec.convert(each, into))
    for pod in pods:
        assert devices.precheck(parsed(pod)) is None
        [fit] = simulation_of(cache, [pod]).fits
        checks, rows = list(fit.checks()), cache.table.rows
        yield {n: {b.kind for b, passes in checks if not passes[row]} for n, row in rows.items()}


def judge_cluster(sandbox, verdicts, seed):
    api, random = sandbox.control_plane.create_namespace("team", ADMIN), RandomDevices(seed)
    kit.create(api, random.cluster())
    for name, (node, devices) in random.allocated.items():
        dk.allocate(api, name, node, devices)
    kit.create_many(api, [each for n in range(PODS_PER_CLUSTER) for each in random.pod(f"p{n}")])
    pods, passed = zip(*verdicts(), strict=True)
    yield from zip(pods, passed, our_blockers(api, pods), strict=True)
    for name in random.allocated:
        api.patch("ResourceClaim", name, {"metadata": {"finalizers": None}})
    for kind in ("Pod", "Node", *KINDS):
        api.delete(kind, grace=0)


def asked_by(api, pod):
    named = (each["resourceClaimName"] for each in pod["spec"].get("resourceClaims", ()))
    claims = [api.get("ResourceClaim", name)["spec"]["devices"] for name in named]
    return claims, pod["spec"]["containers"][0]["resources"]


@pytest.mark.timeout(180 + PODS // 4)
def test_we_agree_with_kube_scheduler_on_whether_each_pod_fits_each_node(gated, tools):
    seen, disagreements = Counter(), []
    with oracle_in(gated, tools, GATES) as verdicts:
        for seed in SEEDS:
            for pod, theirs, ours in judge_cluster(gated, verdicts, seed):
                assert kit.condition(pod)["reason"] == "Unschedulable", kit.condition(pod)
                for node, blockers in ours.items():
                    seen.update(["pairs", *(blockers or ["fit"])])
                    if (node in theirs) == bool(blockers):
                        disagreements.append((seed, kit.name_of(pod), node, blockers))
                        print(*disagreements[-1], asked_by(gated.api.within("team"), pod))
            print(seed, len(disagreements), dict(seen), flush=True)

    assert not disagreements
    assert seen["pairs"] / 10 < seen["fit"] < seen["pairs"] * 0.9
    reasons = "TOO_FEW", "TAINTED", "CONSTRAINED", "ELSEWHERE"
    assert set(seen) >= {DeviceReason[each] for each in reasons}


def test_an_extended_resource_comes_from_a_claim_where_a_node_has_no_plugin(gated):
    """It is here because it needs the same feature gates."""
    api = gated.control_plane.create_namespace("extended")
    gated.regang.install()
    gated.regang.start()
    gated.nodes.add("by-dra", gpus=0, inert=True)
    plugged = dk.node_with(RESOURCE, "by-plugin", 2)
    pair = [dk.device_class(extendedResourceName=RESOURCE), dk.resource_slice("by-dra", 2), plugged]
    kit.create(api, pair)
    train, one_more = kit.gang("train", [0, 0]), [kit.pod("one-more", 0)]
    for pod in train + one_more:
        pod["spec"]["containers"][0]["resources"] = {"limits": {RESOURCE: "2"}}

    nodes = kit.bound(api, kit.create(api, train))

    assert sorted(nodes) == ["by-dra", "by-plugin"]
    [claim] = api.list("ResourceClaim")
    assert dk.allocated(api) == ["by-dra/gpu-0", "by-dra/gpu-1"]
    named = {
        pod["spec"]["nodeName"]: pod["status"].get("extendedResourceClaimStatus")
        for pod in kit.current(api, train)
    }
    request = claim["spec"]["devices"]["requests"][0]["name"]
    mapping = {"containerName": "main", "resourceName": RESOURCE, "requestName": request}
    status = {"resourceClaimName": kit.name_of(claim), "requestMappings": [mapping]}
    assert named == {"by-dra": status, "by-plugin": None}
    kit.waiting(api, kit.create(api, one_more), f"(2 of the class {dk.CLASS})")
