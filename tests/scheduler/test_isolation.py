"""Whatever one gang or one namespace does, the others are scheduled and told as before."""

import os
import time

import pytest

from regang.api import names
from regang.groups import membership
from regang.groups.membership import GangKey, Source
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.queue.active import ActiveQueue
from regang_sandbox.waiting import until
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, foreign, gang, pod, waiting

BACKLOG = int(os.environ.get("REGANG_BACKLOG_GANGS", "600"))
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def sized(name, size):
    return [pod(name, labels={names.GANG: name, names.GANG_SIZE: size})]


def on_nodes(name, *terms):
    selector = {"nodeSelectorTerms": list(terms)}
    return [pod(name, affinity={"nodeAffinity": {REQUIRED: selector}})]


def test_each_malformed_pod_is_told_why_and_stops_nobody_else(cluster):
    api = cluster.api
    add_nodes(cluster, 2, 8, labels={"cores": "64"})
    not_a_number = {"key": "cores", "operator": "Gt", "values": ["many"]}
    disagreeing = [*sized("split", "2"), *gang("split", [1], size=3)]
    unsupported = {
        "must be a whole number above 0, not 'eight'": sized("word", "eight"),
        "must be a whole number above 0, not '0'": sized("zero", "0"),
        "must be a whole number above 0, not '1.5'": sized("fraction", "1.5"),
        "pods are more than the limit of 10000": sized("vast", "9" * 63),
        f"lack the label {names.GANG_SIZE}": [pod("sizeless", labels={names.GANG: "sizeless"})],
        f"lacks the label {names.GANG}": [pod("nameless", labels={names.GANG_SIZE: "2"})],
        f"disagree on {names.GANG_SIZE}: '2' and '3'": disagreeing,
        "must be seconds above 0, or a duration such as 10m, not 'soon'": gang(
            "hasty", [1], annotations={names.SCHEDULE_TIMEOUT: "soon"}
        ),
        "the key of a node label": gang(
            "odd-key", [1], annotations={names.TOPOLOGY_REQUIRED: "\u2603 {x}\n" * 500}
        ),
    }
    unschedulable = [
        ("too little free cpu", [pod("exa", requests={"cpu": "9E"})]),
        ("too little free cpu", [pod("exponent", requests={"cpu": "1e1000"})]),
        ("too little free memory", [pod("digits", requests={"memory": "9" * 70})]),
        ("do not match", on_nodes("empty-term", {})),
        ("do not match", on_nodes("not-a-number", {"matchExpressions": [not_a_number]})),
        (
            "lack the topology label",
            gang("no-rack", [1], annotations={names.TOPOLOGY_REQUIRED: "example.com/rack"}),
        ),
    ]
    for members in (*unsupported.values(), *(members for _, members in unschedulable)):
        create(api, members)
    create(api, [foreign("glutton", "n0", 0, requests={"cpu": "1e1000"})])
    tiny = pod("tiny", requests={"cpu": "1n", "memory": "100m", "ephemeral-storage": "0"})

    healthy = create(api, [tiny, *gang("train", [1, 1], requests={"cpu": "1"})])

    assert bound(api, healthy) == ["n1"] * 3
    for text, members in unsupported.items():
        waiting(api, members, text, "Unsupported")
    for text, members in unschedulable:
        waiting(api, members, text)
    api.patch("Pod", "word", {"metadata": {"labels": {names.GANG_SIZE: "1"}}})
    bound(api, sized("word", "1"))


def test_with_no_nodes_at_all_every_kind_of_gang_is_told_so(cluster):
    term = {"labelSelector": {}, "topologyKey": "rack"}
    spread = term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    cluster.regang.disable()
    cluster.regang.start()
    for members in (
        gang("mixed", [1, 2], annotations={names.TOPOLOGY_REQUIRED: "rack"}),
        gang("near", [1, 1], affinity={"podAffinity": {REQUIRED: [term]}}),
        gang("spread", [1, 1], topologySpreadConstraints=[spread]),
    ):
        waiting(cluster.api, create(cluster.api, members), "The cluster has no nodes")


@pytest.mark.parametrize(
    "labels", [{membership.COSCHEDULING_GROUP: "train"}, {names.GANG: "train"}], ids=str
)
def test_a_retry_that_we_would_take_for_a_member_stays_with_its_scheduler(cluster, labels):
    cluster.regang.wait_armed()
    add_nodes(cluster, 1)
    retry = pod(
        "retry",
        labels=labels | {names.ARGO_WORKFLOW: "wf", names.ARGO_COMPLETED: "false"},
        annotations={names.ARGO_NODE_NAME: "wf(1)"},
        schedulerName="default-scheduler",
    )

    assert cluster.api.create(retry)["spec"]["schedulerName"] == "default-scheduler"


def test_a_pod_that_others_are_writing_to_is_still_told_why_it_waits(cluster):
    api = cluster.api
    add_nodes(cluster, 1)
    members = gang("train", [1] * 40)
    kit.create_many(api, members)
    for index, each in enumerate(reversed(members)):
        api.patch("Pod", kit.name_of(each), {"metadata": {"annotations": {"n": str(index)}}})
    waiting(api, members, "1 of 40 pods fit")

    erased = {"metadata": {"annotations": {"n": "last"}}, "status": {"conditions": None}}
    api.patch("Pod", "train-0", erased, sub="status")

    waiting(api, members, "1 of 40 pods fit")


def writes(api):
    """How many requests to change a pod or to add an Event the API server has had."""
    lines = api.request("GET", "/metrics").text.splitlines()
    return sum(
        float(line.rpartition(" ")[2])
        for line in lines
        if line.startswith("apiserver_request_total{")
        and any(f'resource="{kind}"' in line for kind in ("pods", "events"))
        and any(f'verb="{verb}"' in line for verb in ("POST", "PUT", "PATCH"))
    )


def test_a_gang_that_cannot_fit_blocks_no_lone_pod_and_costs_nothing_while_nothing_changes(cluster):
    api, [controller] = cluster.api, cluster.regang.replicas
    add_nodes(cluster, 1)
    train = kit.create_many(api, gang("train", [1] * 100))
    waiting(api, train, "1 of 100 pods fit")
    bound(api, lone := create(api, [pod("lone")]))
    waiting(api, train, "0 of 100 pods fit")
    kit.event(api, "Scheduled", *lone)

    def told():
        return [e for e in kit.events(api, "FailedScheduling") if "pods fit" in e["message"]]

    until(lambda: len(told()) == 100, "an Event on each member")
    before = writes(api), controller.metric("regang_scheduling_seconds_count")
    heartbeat = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}
    api.patch("Node", "n0", {"status": {"conditions": [heartbeat]}}, sub="status")
    # Only time can show that nothing happens. This outlasts the timers of a gang this size.
    time.sleep(4)

    assert (writes(api), controller.metric("regang_scheduling_seconds_count")) == before


def version(each):
    """With etcd behind the API server, this counts all writes in order."""
    return int(each["metadata"]["resourceVersion"])


@pytest.mark.timeout(180 + BACKLOG // 20)
def test_one_namespaces_impossible_gangs_do_not_delay_anothers(cluster):
    """They are older and of higher priority, and only a search shows that they cannot fit."""
    api, hog = cluster.api, cluster.add_namespace()
    cluster.regang.disable()
    add_nodes(cluster, 2, 2)
    rules = {
        "priorityClassName": kit.priority_class(cluster, 100),
        "annotations": {names.TOPOLOGY_REQUIRED: "no-such-label"},
    }
    kit.create_many(hog, [gang(f"g{index}", [1], **rules)[0] for index in range(BACKLOG)])
    cluster.regang.start()
    hog.wait("Pod", f"g{BACKLOG // 2}-0", kit.condition)

    began = version(api.create(late := pod("too-large", 3)))
    bound(api, fits := create(api, gang("fits", [1, 1])))
    kit.event(api, "FailedScheduling", late)

    theirs = [each for each in hog.list("Pod") if kit.condition(each)]
    their_events = kit.events(hog, "FailedScheduling")
    marked = kit.current(api, [late])
    for since, ours, others in (
        (began, marked, theirs),
        (began, kit.current(api, fits), theirs),
        # An Event falls due with its condition, which gives way to binds while Events go on.
        (version(marked[0]), kit.events(api, "FailedScheduling")[-1:], their_events),
    ):
        ahead = sum(since < version(each) < max(map(version, ours)) for each in others)
        print(f"{ahead} writes for the backlog of {BACKLOG} came before {kit.name_of(ours[0])}")
        assert ahead < 150


def test_a_namespace_whose_turns_keep_proving_futile_goes_last_whatever_its_priority():
    def waiter(namespace, name, priority):
        return PodGroupInfo(GangKey(namespace, Source.LABELS, name), seen_at=0, priority=priority)

    queue, modest = ActiveQueue(), waiter("team", "modest", 0)
    for each in (modest, *(waiter("hog", str(index), 100) for index in range(10_000))):
        queue.add(each)

    turns = 0
    while (each := queue.pop()) is not modest and turns < 20_000:
        queue.note_futile("hog")
        queue.add(each)
        turns += 1

    assert turns == 256
