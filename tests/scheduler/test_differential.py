"""regang's filters against the real kube-scheduler's, on random clusters."""

import os
from collections import Counter

import msgspec
import pytest

from regang.kube.meta import Object
from regang.kube.nodes import Node
from regang_controller.scheduler.filters.reasons import Kind
from regang_controller.scheduler.filters.volumes import types
from regang_controller.scheduler.filters.volumes.constraint import VolumeReason
from regang_controller.scheduler.filters.volumes.precheck import claim_problem
from regang_sandbox.api import ApiError
from regang_sandbox.sandbox import Sandbox
from tests.scheduler import kit
from tests.scheduler.oracle import oracle_in
from tests.scheduler.planner import cache_of, parsed, simulation_of
from tests.scheduler.random_cluster import NAMESPACES, RandomCluster, thing

SEEDS = range(*map(int, os.environ.get("REGANG_DIFFERENTIAL_SEEDS", "0:5").split(":")))
PODS_PER_CLUSTER = 80
PODS = len(SEEDS) * PODS_PER_CLUSTER
STORAGE_KINDS = {resource.kind: into for resource, into in types.KINDS.items()}
# Those that only a gang or a quarantine can meet.
BEYOND_KUBE_SCHEDULER = {
    Kind.QUARANTINED,
    Kind.NO_TOPOLOGY,
    Kind.OTHER_DOMAIN,
    VolumeReason.VOLUME_SHARED,
}


@pytest.fixture
def oracle(tools):
    unprotected = ["--disable-admission-plugins=StorageObjectInUseProtection"]
    with Sandbox(unprotected) as sandbox, oracle_in(sandbox, tools) as verdicts:
        for name, labels in NAMESPACES.items():
            sandbox.control_plane.create_namespace(name, labels)
        overhead = {"podFixed": {"cpu": "1500m", "memory": "2Gi"}}
        sandbox.api.create(
            thing("RuntimeClass", "heavy", "node.k8s.io/v1", handler="x", overhead=overhead)
        )
        yield sandbox.api, verdicts


def populate(api, objects):
    """Returns those that were valid, as the API server stored them."""
    stored = []
    for each in objects:
        try:
            stored.append(api.create(each))
        except ApiError as error:
            assert error.status == 422 and each["kind"] == "Pod", error
            continue
        if "status" in each and each["kind"] != "Node":
            where = each["metadata"].get("namespace")
            api.patch(
                each["kind"], kit.name_of(each), {"status": each["status"]}, where, sub="status"
            )
    return stored


def our_cache(api):
    nodes = [msgspec.convert(each, Node) for each in api.list("Node")]
    cache = cache_of(nodes, api.list("Pod", ""))
    for namespace in api.list("Namespace"):
        cache.on_namespace(None, msgspec.convert(namespace, Object))
    for kind, into in STORAGE_KINDS.items():
        for each in api.list(kind, ""):
            cache.on_filter_object(cache.filters[0], None, msgspec.convert(each, into))
    return cache


def our_verdicts(cache, pod):
    """The kinds of blocker on each node."""
    rows = cache.table.rows
    if claim_problem(cache.filters[0].storage, parsed(pod)):
        return {node: {"claim"} for node in rows}
    [fit] = simulation_of(cache, [pod]).fits
    checks, feasible = list(fit.checks()), fit.feasible()
    verdicts = {n: {b.kind for b, passes in checks if not passes[row]} for n, row in rows.items()}
    assert all(feasible[row] == (not verdicts[node]) for node, row in rows.items())
    return verdicts


def judge_cluster(oracle, seed):
    """Yields each pod with the nodes that kube-scheduler passed, and with our verdicts."""
    api, verdicts = oracle
    cluster = RandomCluster(seed)
    for pod in populate(api, cluster.objects()):
        if pod["kind"] == "Pod" and cluster.chance(0.15):
            api.delete("Pod", kit.name_of(pod), pod["metadata"]["namespace"], grace=3600)
    cache, probes = our_cache(api), []
    while len(probes) < PODS_PER_CLUSTER:
        probes += populate(api, [cluster.pod(f"probe-{len(probes)}")])

    for pod, passed in verdicts():
        yield pod, passed, our_verdicts(cache, pod)
    for kind in ("Pod", "Node", *STORAGE_KINDS):
        for namespace in NAMESPACES if "/namespaces/" in api.path(kind) else [""]:
            api.delete(kind, namespace=namespace, grace=0)


@pytest.mark.timeout(180 + PODS // 4)
def test_we_agree_with_kube_scheduler_on_whether_each_pod_fits_each_node(oracle):
    seen, disagreements = Counter(), []
    for seed in SEEDS:
        for pod, theirs, ours in judge_cluster(oracle, seed):
            for node, blockers in ours.items():
                seen.update(["pairs", *(blockers if len(blockers) == 1 else ())])
                seen["fit"] += not blockers
                if (node in theirs) == bool(blockers):
                    disagreements.append((seed, kit.name_of(pod), node, blockers))
                    print(disagreements[-1], kit.condition(pod)["message"], pod["spec"])
    print(f"{PODS} pods; the sole blocker of each pair:")
    print({getattr(what, "name", what): count for what, count in seen.most_common()})

    assert not disagreements
    assert seen["fit"] > seen["pairs"] / 10
    assert set(seen) >= {*Kind, *VolumeReason} - BEYOND_KUBE_SCHEDULER
