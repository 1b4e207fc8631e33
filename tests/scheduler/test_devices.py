"""Gangs whose devices come from ResourceClaims, against the real control plane."""

from collections import Counter

from regang_sandbox.waiting import until
from tests.admission.test_webhooks import step_pod
from tests.scheduler import device_kit as dk
from tests.scheduler import kit

KUBE_SCHEDULER = {"schedulerName": "default-scheduler"}
# It is stored with spaces and in this order, neither of which a patch would keep.
CONFIG = [{"opaque": {"driver": dk.DRIVER, "parameters": {"mode": "fast", "kind": "Config"}}}]


def claiming_gang(name, size, template, **parts):
    return kit.gang(name, [0] * size, **dk.from_template(template), **parts)


def test_a_gang_gets_all_of_its_devices_or_none(cluster):
    api = cluster.api
    dk.add_nodes(cluster, 2, 2)
    api.create(dk.template("two", dk.request(2, "device.driver != 'x'"), config=CONFIG))
    train = kit.create(api, claiming_gang("train", 3, "two"))

    message = kit.waiting(api, train, "2 of 3 pods fit")
    assert f"(2 of the class {dk.CLASS} with device.driver != 'x')" in message
    assert dk.allocated(api) == []

    kit.add_nodes(cluster, 1, gpus=0, prefix="late")
    api.create(dk.resource_slice("late0", 2))
    for pod, node in zip(train, kit.bound(api, train), strict=True):
        claim = api.get("ResourceClaim", dk.claim_of(api, pod))
        devices = claim["status"]["allocation"]["devices"]
        assert [each["pool"] for each in devices["results"]] == [node, node]
        assert devices["config"] == [CONFIG[0] | {"source": "FromClaim"}]
        assert [each["name"] for each in claim["status"]["reservedFor"]] == [kit.name_of(pod)]

    following = kit.create(api, claiming_gang("following", 3, "two"))
    kit.waiting(api, following, "0 of 3 pods fit")
    kit.set_phase(api, train, "Succeeded")
    kit.bound(api, following)
    assert set(Counter(dk.allocated(api)).values()) == {1}


def test_members_that_share_a_claim_go_where_it_is(cluster):
    api = cluster.api
    dk.add_nodes(cluster, 3, 2)
    train = kit.create(api, kit.gang("train", [0, 0, 0], **dk.named("shared")))
    kit.waiting(api, train, "the ResourceClaim shared does not exist", "WaitingForResourceClaim")

    api.create(dk.claim("shared", dk.request(2), config=CONFIG))
    [node] = set(kit.bound(api, train))
    later = kit.create(api, [kit.pod("later", 0, **dk.named("shared"))])

    assert kit.bound(api, later) == [node]
    assert dk.allocated(api) == [f"{node}/gpu-0", f"{node}/gpu-1"]
    assert len(api.get("ResourceClaim", "shared")["status"]["reservedFor"]) == 4


def test_a_gang_joins_a_claim_that_kube_scheduler_has_allocated(cluster):
    api = cluster.api
    dk.add_nodes(cluster, 2, 1)
    api.create(dk.claim("shared", dk.request(1), config=CONFIG))
    first = kit.create(api, [kit.pod("first", 0, **dk.named("shared"), **KUBE_SCHEDULER)])
    nodes = kit.bound(api, first)

    train = kit.create(api, kit.gang("train", [0, 0], **dk.named("shared")))

    assert kit.bound(api, train) == nodes * 2
    assert len(api.get("ResourceClaim", "shared")["status"]["reservedFor"]) == 3


def test_a_gang_preempts_only_the_pod_whose_devices_it_needs(cluster):
    api, urgent = cluster.api, kit.priority_class(cluster, 1000)
    dk.add_nodes(cluster, 1, 3)
    kit.create(api, [dk.template("one", dk.request(1)), dk.template("two", dk.request(2))])
    low = [kit.pod(n, 0, **dk.from_template(n), **KUBE_SCHEDULER) for n in ("one", "two")]
    kit.bound(api, kit.create(api, low))

    train = kit.create(api, claiming_gang("train", 2, "one", priorityClassName=urgent))

    kit.bound(api, train)
    assert kit.survivors(api, low) == ["one"]
    assert dk.allocated(api) == ["n0/gpu-0", "n0/gpu-1", "n0/gpu-2"]


def test_a_retry_with_a_claim_is_steered_and_gets_its_device(cluster):
    api = cluster.api
    cluster.regang.wait_armed()
    dk.add_nodes(cluster, 1, 1)
    api.create(dk.template("one", dk.request(1)))
    retry = step_pod(api, "retry", 1, gpus=0, **dk.from_template("one"))

    def steered():
        return api.create(retry, dryRun="All")["spec"]["schedulerName"] == "regang"

    until(steered, "the webhook to see the class")
    assert kit.bound(api, kit.create(api, [retry])) == ["n0"]


def test_a_new_leader_finishes_or_undoes_what_the_last_one_wrote(kube):
    api = kube.api
    dk.add_nodes(kube, 3, 1)
    kit.create(api, [dk.template("one", dk.request(1)), dk.claim("foreign", dk.request(1))])
    whole, too_large = claiming_gang("whole", 1, "one"), claiming_gang("large", 4, "one")
    overlapped = claiming_gang(
        "overlapped", 1, "one", nodeSelector={"kubernetes.io/hostname": "n2"}
    )
    kit.create(api, whole + too_large + overlapped)
    for node, (pod, *_) in (("n0", whole), ("n1", too_large), ("n2", overlapped)):
        dk.allocate(api, dk.claim_of(api, pod), node, ["gpu-0"], pod)
    dk.allocate(api, "foreign", "n2", ["gpu-0"])

    kube.regang.start()

    assert kit.bound(api, whole) == ["n0"]
    kit.waiting(api, too_large, "1 of 4 pods fit")
    kit.waiting(api, overlapped, "too few free devices")
    dk.until_allocated(api, ["n0/gpu-0", "n2/gpu-0"])


def test_a_pod_that_has_not_started_gives_way_to_another_schedulers_late_claim(cluster):
    api = cluster.api
    dk.add_nodes(cluster, 2, 1)
    api.create(dk.template("one", dk.request(1)))
    pods = kit.create(api, [kit.pod(n, 0, **dk.from_template("one")) for n in ("run", "wait")])
    nodes = kit.bound(api, pods)
    kit.set_phase(api, pods[:1], "Running")
    kit.catch_up(api)

    for node in nodes:
        api.create(dk.claim(f"foreign-{node}", dk.request(1)))
        dk.allocate(api, f"foreign-{node}", node, ["gpu-0"])

    assert "another scheduler gave out a device" in kit.event(api, "Preempted", pods[1])
    assert kit.untouched(api, pods[:1])


def test_none_of_our_devices_is_shared_after_a_race_with_kube_scheduler(cluster):
    api = cluster.api
    dk.add_nodes(cluster, 12, 4)
    api.create(dk.template("two", dk.request(2)))
    pods = []
    for index in range(12):
        theirs = (f"theirs-{index}-{n}" for n in range(2))
        pods += [kit.pod(name, 0, **dk.from_template("two"), **KUBE_SCHEDULER) for name in theirs]
        pods += claiming_gang(f"ours-{index}", 2, "two")
    kit.create_many(api, pods)

    def settled():
        """Every pod has had its turn, and each claim that is allocated has a bound pod."""
        listed = api.list("Pod")
        bound = {kit.name_of(each) for each in listed if each["spec"].get("nodeName")}
        waiting = [each for each in listed if kit.condition(each).get("reason") == "Unschedulable"]
        claims = [each for each in api.list("ResourceClaim") if dk.devices_in(each)]
        owners = {each["metadata"]["ownerReferences"][0]["name"]: each for each in claims}
        return len(bound) + len(waiting) == len(listed) and owners.keys() == bound and owners

    def shared():
        if not (owners := settled()):
            return ["not settled"]
        uses = Counter(device for claim in owners.values() for device in dk.devices_in(claim))
        ours = (claim for name, claim in owners.items() if name.startswith("ours"))
        return [device for claim in ours for device in dk.devices_in(claim) if uses[device] > 1]

    def is_full():
        """A waiting gang may have two devices reserved."""
        return len(dk.allocated(api)) >= 46

    until(lambda: is_full() and not shared(), "a full cluster in which none of ours is shared", 90)
