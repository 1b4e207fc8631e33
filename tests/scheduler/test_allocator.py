"""The device filter's decisions, with no cluster."""

import itertools
import random
import subprocess
import sys
from unittest.mock import MagicMock

import msgspec
import pytest

from regang.api import names
from regang.kube.dra import Device
from regang_controller.scheduler.filters.devices import extended, selectors
from regang_controller.scheduler.filters.devices.allocator import (
    Option,
    Problem,
    Request,
    Rule,
    allocate,
)
from regang_controller.scheduler.filters.devices.filter import DeviceFilter
from regang_controller.scheduler.writers.evictor import PREEMPTED
from regang_controller.webhooks.retry_pod import steer
from tests.scheduler import device_kit as dk
from tests.scheduler.fake_cluster import FakeCluster
from tests.scheduler.kit import gang, pod
from tests.scheduler.planner import parsed
from tests.scheduler.random_devices import RESOURCE
from tests.scheduler.test_cycle import no_faults  # noqa: F401 - a fixture
from tests.scheduler.test_reserved_room import attempt, fail

KINDS = {resource.kind: into for resource, into in DeviceFilter.watches.items()}
GPU = 'device.attributes["d.io"]'


def is_valid(problem, free, picks):
    """Judges an option and its devices for each request, by the API's documentation."""
    devices = [device for _, chosen in picks for device in chosen]
    if len(set(devices)) < len(devices):
        return False
    for option, chosen in picks:
        usable = option.candidates & free
        if len(chosen) != option.wanted or not all(usable >> each & 1 for each in chosen):
            return False
    for index, rule in enumerate(problem.rules):
        values = [
            rule.values[d] for option, chosen in picks if index in option.rules for d in chosen
        ]
        if 0 in values or len(set(values)) != (len(values) if rule.distinct else bool(values)):
            return False
    return True


def test_the_search_finds_an_allocation_whenever_there_is_one():
    rng, found = random.Random(0), 0
    for _ in range(600):
        rules = tuple(
            Rule(rng.random() < 0.5, tuple(rng.choices([0, 1, 2, 4], [1, 5, 5, 5], k=6)))
            for _ in range(2)
        )

        def option():
            applying = tuple(rng.sample([0, 1], rng.randint(0, 2)))
            return Option(
                rng.getrandbits(6) | rng.getrandbits(6), rng.randint(1, 2), False, applying
            )

        requests = tuple(
            Request(0, tuple(option() for _ in range(rng.randint(1, 2))))
            for _ in range(rng.randint(1, 3))
        )
        problem, free = Problem(6, requests, rules), rng.getrandbits(6) | rng.getrandbits(6)
        ways = [
            [
                (each, chosen)
                for each in request.options
                for chosen in itertools.combinations(range(6), each.wanted)
                if all((each.candidates & free) >> device & 1 for device in chosen)
            ]
            for request in requests
        ]
        possible = any(is_valid(problem, free, picks) for picks in itertools.product(*ways))

        choices = allocate(problem, free)

        assert (choices is not None) == possible
        if choices:
            found += 1
            picks = [
                (r.options[c.option], c.devices) for r, c in zip(requests, choices, strict=True)
            ]
            assert is_valid(problem, free, picks)
    assert 150 < found < 450


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        (f'{GPU}.version.isLessThan(semver("1.0.0-beta.11"))', True),
        (f'{GPU}.version.isLessThan(semver("v1", true))', True),
        (f'{GPU}.version.isGreaterThan(semver("1.0.0-beta"))', True),
        ('isSemver("1.0") || isQuantity("1 GB")', False),
        ('device.capacity["d.io"].memory.add(1).asInteger() == 1610612737', True),
        ('quantity("1500m").isInteger()', False),
        ("has(device.attributes[device.driver].other)", False),
        (f"{GPU}.other == 1", 'Key not found in map : "other"'),
        (f'{GPU}.version.isLessThan(quantity("1"))', "no such overload"),
        (f"{GPU}.version", "the result is not a bool"),
        ('url("x") == url("y")', "undeclared reference to 'url'"),
    ],
)
def test_selectors(expression, result):
    raw = {"attributes": {"version": {"version": "1.0.0-beta.2"}}}
    device = msgspec.convert(raw | {"capacity": {"memory": {"value": "1.5Gi"}}}, Device)

    assert selectors.compiled(expression).evaluate(selectors.variable_of("d.io", device)) == result


def test_an_init_container_uses_the_devices_of_a_later_one():
    two = {"resources": {"requests": {"cpu": "1", "a.io/gpu": "2"}}}
    sidecar = {"name": "sidecar", "restartPolicy": "Always"} | two
    raw = pod("p", 0, initContainers=[sidecar, {"name": "init"} | two])
    raw["spec"]["containers"] = [{"name": "main"} | two]

    made = extended.claim_for(parsed(raw), ["a.io/gpu"], {"a.io/gpu": "gpus"})

    assert {each.container_name: each.request_name for each in made.mappings} == {
        "sidecar": "container-0-request-0",
        "init": "container-2-request-0",
        "main": "container-2-request-0",
    }
    assert [each.exactly.count for each in made.claim.requests] == [2, 2]


def put(cluster, *objects):
    handlers = cluster.scheduler.handlers
    for raw in objects:
        each = msgspec.convert(raw, KINDS[raw["kind"]])
        each.metadata.resource_version = "1"
        if raw["kind"].startswith("ResourceClaim"):
            each.metadata.namespace = "team"
        cluster.call(handlers.on_filter_object, cluster.cache.filters[1], None, each)


def with_devices(devices, nodes=1):
    cluster = FakeCluster(nodes, gpus=0)
    put(cluster, dk.device_class(), *(dk.resource_slice(f"n{n}", devices) for n in range(nodes)))
    return cluster


def written(cluster):
    """The devices of each claim that the scheduler is about to write."""
    nominees = cluster.cache.usage.nominees
    return {each.pod.metadata.name: [device[2] for device in each.devices] for each in nominees}


COUNTED = dk.gpus(1, consumesCounters=[{"counterSet": "gpu"}])
TAINTED = dk.gpus(1, taints=[{"key": "xid", "effect": "NoSchedule"}])
SHARE = {"capacity": {"requests": {"memory": "1Gi"}}}


@pytest.mark.parametrize(
    ("devices", "asked", "reason", "text"),
    [
        (1, dk.request(2), "Unschedulable", f"too few free devices (2 of the class {dk.CLASS})"),
        (TAINTED, dk.request(), "Unschedulable", "has devices with a taint"),
        (1, dk.request(1, f"{GPU}.x"), "Unschedulable", f"with {GPU}.x: Key not found"),
        (1, dk.request(of="x"), "WaitingForResourceClaim", "the DeviceClass x does not exist"),
        (40, dk.request(33), "WaitingForResourceClaim", "more than 32 devices"),
        (COUNTED, dk.request(), "Unsupported", "does not model (consumesCounters"),
        (dk.gpus(1, bindingConditions=["x"]), dk.request(), "Unsupported", "bindingConditions"),
        (1, dk.request(**SHARE), "Unsupported", "a share of a device's capacity"),
        (1, dk.request(allocationMode="Some"), "Unsupported", "the allocationMode Some"),
        (1, dk.request(1, "sets.contains([], [])"), "Unsupported", "the selector sets.contains"),
    ],
)
def test_a_pod_is_told_why_its_claim_gets_nothing(devices, asked, reason, text):
    cluster = with_devices(devices)
    put(cluster, dk.claim("c", asked))

    cluster.create([pod("p", 0, **dk.named("c"))])

    assert cluster.reports["p"].reason == reason
    assert text in cluster.reports["p"].message
    assert not written(cluster)


def test_no_device_of_an_incomplete_pool_is_given_out():
    cluster, half = with_devices(0), dk.resource_slice("n0", 2)
    half["spec"]["pool"]["resourceSliceCount"] = 2
    put(cluster, half, dk.claim("c", dk.request()))

    cluster.create([pod("p", 0, **dk.named("c"))])

    assert "has an incomplete device pool" in cluster.reports["p"].message


def test_a_member_leaves_another_the_one_device_that_it_can_use():
    devices = [{"name": n, "attributes": {"d.io/name": {"string": n}}} for n in ("any", "rare")]
    cluster, train = with_devices(devices), gang("train", [0, 0])
    put(cluster, dk.claim("a", dk.request()), dk.claim("b", dk.request(1, f'{GPU}.name == "rare"')))
    for member, claim in zip(train, "ab", strict=True):
        member["spec"] |= dk.named(claim)

    cluster.create(train)

    assert written(cluster) == {"train-0": ["any"], "train-1": ["rare"]}
    assert not cluster.bound


def running_with_claim(member, node, device):
    """Binds the pod, and returns the claim that was made for it from the template "one"."""
    name = member["metadata"]["name"]
    member["spec"] |= dk.from_template("one") | {"nodeName": node}
    member["status"] = {"resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": name}]}
    claim = dk.claim(name, dk.request())
    claim["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": name, "uid": name}]
    results = [{"driver": dk.DRIVER, "pool": node, "device": device}]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": name}]}
    return claim | {"status": status}


def test_a_victims_claim_that_outlasts_it_costs_no_second_victim():
    cluster, low = with_devices(2), [pod("a", 0), pod("b", 0)]
    put(cluster, *(running_with_claim(each, "n0", f"gpu-{n}") for n, each in enumerate(low)))
    put(cluster, dk.claim("c", dk.request()))
    cluster.create([*low, pod("urgent", 0, priority=9, **dk.named("c"))])
    [(victim, reason)] = cluster.ended.items()

    cluster.delete([each for each in low if each["metadata"]["name"] == victim])

    assert reason == PREEMPTED and not cluster.ended
    assert "devices to be released" in cluster.reports["urgent"].message


def test_a_retry_keeps_its_devices_from_other_gangs():
    cluster, first = with_devices(1, nodes=3), attempt("train", 0, [0, 0])
    claims = [running_with_claim(each, f"n{n}", "gpu-0") for n, each in enumerate(first)]
    put(cluster, dk.template("one", dk.request()), dk.claim("c", dk.request()), *claims)
    cluster.create(first)
    cluster.put_node("n1", gpus=0, unschedulable=True)

    fail(cluster, first)
    cluster.create([pod("other", 0, **dk.named("c"))])

    [wanted] = cluster.placeholders.wanted.values()
    kept = {node: room.devices for node, room in wanted.rooms.items()}
    assert kept == {node: ((dk.DRIVER, node, "gpu-0"),) for node in ("n0", "n2")}
    assert cluster.reports["other"].reason == "Unschedulable"


def retry_on_a_full_cluster():
    """A gang of two has lost n1. Pods of another scheduler fill n2 and n3, and one waits."""
    cluster, first = with_devices(1, nodes=4), attempt("train", 0, [0, 0])
    others = [pod(f"other-{n}", 0, schedulerName="other") for n in range(2)]
    claims = [running_with_claim(each, f"n{n}", "gpu-0") for n, each in enumerate(first + others)]
    put(cluster, dk.template("one", dk.request()), *claims)
    cluster.create([*first, *others, queued("queued")])
    cluster.put_node("n1", gpus=0, unschedulable=True)
    fail(cluster, first)
    return cluster


def queued(name, **parts):
    waits = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    made = pod(name, 0, schedulerName="other", **dk.from_template("one"), **parts)
    return made | {"status": {"conditions": [waits]}}


def kept_devices(cluster):
    [wanted] = cluster.placeholders.wanted.values()
    return sorted((pool, r.standby) for r in wanted.rooms.values() for _, pool, _ in r.devices)


def test_a_retry_has_first_claim_on_whichever_device_comes_free():
    cluster = retry_on_a_full_cluster()

    assert kept_devices(cluster) == [("n0", False), ("n2", False), ("n3", True)]


def test_no_device_is_kept_from_another_schedulers_pod_of_higher_priority():
    cluster = retry_on_a_full_cluster()
    urgent = queued("urgent", priority=9, nodeSelector={"kubernetes.io/hostname": "n0"})

    cluster.create([urgent])
    cluster.advance_to(1)
    assert kept_devices(cluster) == [("n2", False), ("n3", True)]

    cluster.delete([urgent])
    cluster.advance_to(2)
    assert kept_devices(cluster) == [("n0", False), ("n2", False), ("n3", True)]


def test_a_steered_retry_goes_back_to_kube_scheduler_for_what_is_not_modelled():
    cluster = with_devices(COUNTED)
    put(cluster, dk.claim("c", dk.request()))
    retry = pod("retry", 0, labels={names.STEERED: "true"}, **dk.named("c"))
    retry["metadata"]["ownerReferences"] = [{"kind": "Workflow", "name": "wf", "uid": "uid"}]

    cluster.create([retry])

    cluster.fallback.hand_back.assert_called_once()


@pytest.fixture
def without_cel(monkeypatch):
    monkeypatch.setattr(selectors, "available", lambda: False)
    selectors.compiled.cache_clear()
    yield
    selectors.compiled.cache_clear()


def test_without_the_cel_library_a_selector_is_refused(without_cel):
    cluster = with_devices(1)
    put(cluster, dk.claim("c", dk.request()))

    cluster.create([pod("p", 0, **dk.named("c"))])

    assert cluster.reports["p"].reason == "Unsupported"
    assert "cel-expr-python is not installed for Python" in cluster.reports["p"].message


def asking_for_a_resource():
    asking = pod("p", 0)
    asking["spec"]["containers"][0]["resources"] = {"requests": {RESOURCE: "1"}}
    return asking


def test_without_the_cel_library_an_extended_resource_is_refused_too(without_cel):
    cluster = with_devices(1)
    put(cluster, dk.device_class(extendedResourceName=RESOURCE))

    cluster.create([asking_for_a_resource()])

    assert cluster.reports["p"].reason == "Unsupported"
    assert "cel-expr-python is not installed for Python" in cluster.reports["p"].message


@pytest.mark.parametrize(
    ("installed", "scheduler"), [(True, "regang"), (False, "default-scheduler")]
)
@pytest.mark.parametrize("retry", [pod("p", 0, **dk.named("c")), asking_for_a_resource()])
def test_only_with_the_cel_library_is_a_retry_steered(monkeypatch, retry, installed, scheduler):
    monkeypatch.setattr(selectors, "available", lambda: installed)
    kind = msgspec.convert(dk.device_class(extendedResourceName=RESOURCE), KINDS["DeviceClass"])
    context = MagicMock()
    context.dra.class_cache.items = {kind.key: kind}
    context.failed_nodes.nodes_for.return_value = []
    step = {"labels": {names.ARGO_WORKFLOW: "wf"}, "annotations": {names.ARGO_NODE_NAME: "wf(1)"}}
    raw = {"metadata": step, "spec": retry["spec"] | {"schedulerName": "default-scheduler"}}

    steer(context, raw, MagicMock(), leader_alive=True)

    assert raw["spec"]["schedulerName"] == scheduler


def test_a_cluster_without_claims_loads_no_cel_and_stores_nothing():
    program = """
import sys
import regang_controller.manager
from tests.scheduler.fake_cluster import FakeCluster
from tests.scheduler.kit import gang
cluster = FakeCluster(2)
cluster.create(gang("train", [1, 1]) + gang("waits", [1, 1]))
assert len(cluster.bound) == 2
assert not any(name.startswith("cel_expr") for name in sys.modules)
devices = cluster.cache.filters[1]
parts = devices, devices.claims, devices.inventory, devices._others
assert not any(len(v) for p in parts for v in vars(p).values() if hasattr(v, "__len__"))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
