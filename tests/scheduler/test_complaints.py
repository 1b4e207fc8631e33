"""The four things that users of other gang schedulers complain of."""

from regang.api import names
from regang_sandbox.waiting import until
from tests.builders import GPU
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, gang, pod, waiting

CONTROL_PLANE = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}


def quarantine(w, node):
    held = '{"version": 1, "state": "Quarantined", "hold": {"at": "2026-01-01T00:00:00Z"}}'
    taint = {"key": names.TAINT, "effect": "NoSchedule"}
    patch = {"metadata": {"annotations": {names.HEALTH: held}}, "spec": {"taints": [taint]}}
    w.api.patch("Node", node, patch)


def autoscale(w):
    """Adds the one-GPU nodes that Cluster Autoscaler would, and returns how many."""
    pods = [each for each in w.api.list("Pod") if each["status"]["phase"] == "Pending"]
    taken = {p["spec"].get("nodeName") or p["status"].get("nominatedNodeName") for p in pods}
    marked = [
        each
        for each in pods
        if not each["spec"].get("nodeName")
        and not each["status"].get("nominatedNodeName")
        and (kit.condition(each).get("status"), kit.condition(each).get("reason"))
        == ("False", "Unschedulable")
    ]
    usable = {kit.name_of(node) for node in w.api.list("Node") if not node["spec"].get("taints")}
    return len(add_nodes(w, max(len(marked) - len(usable - taken), 0), prefix="new"))


def test_opaque_messages(cluster):
    api = cluster.api
    add_nodes(cluster, 1, 8, "control", taints=[CONTROL_PLANE])
    quarantine(cluster, *add_nodes(cluster, 1, 8, "sick"))
    add_nodes(cluster, 6, 8)
    add_nodes(cluster, 2, 4, "small")
    train = gang("train", [8] * 8)

    waiting(api, create(api, train[:3]), "gang train: 3 of 8 pods exist", "WaitingForGang")
    create(api, train[3:])

    expected = (
        "gang train: 6 of 8 pods fit. The gang needs 8 nodes, and 6 are usable. Of 10 nodes, "
        "6 would be filled by this gang, 1 is quarantined, 1 has a taint that the pods "
        "do not tolerate (node-role.kubernetes.io/control-plane), "
        f"2 have too few free {GPU} (8 needed, at most 4 free)"
    )
    assert waiting(api, train, expected) == expected

    def told():
        said = [e for e in kit.events(api, "FailedScheduling") if e["message"] == expected]
        return sorted(event["involvedObject"]["name"] for event in said)

    until(lambda: len(told()) >= 8, "an Event on each member")
    assert told() == [kit.name_of(each) for each in train]


def test_opaque_messages_keep_a_private_taints_key_secret(cluster):
    secret = {"key": "example.com/project-falcon", "value": "acme", "effect": "NoSchedule"}
    add_nodes(cluster, 1, 8, taints=[secret])

    message = waiting(cluster.api, create(cluster.api, gang("train", [1] * 3)))

    assert message == (
        "gang train: 0 of 3 pods fit. Of 1 node, 1 has a taint that the pods do not tolerate"
    )


def test_new_figures_update_the_message_and_only_a_new_blocker_gets_an_event(cluster):
    api = cluster.api
    add_nodes(cluster, 1)
    train = create(api, gang("train", [1] * 4))
    waiting(api, train, "1 of 4 pods fit")
    add_nodes(cluster, 1, prefix="more")
    waiting(api, train, "2 of 4 pods fit")
    api.patch("Node", "n0", {"spec": {"unschedulable": True}})
    waiting(api, train, "1 is cordoned")

    def told():
        found = kit.events(api, "FailedScheduling")
        about_one = [e["message"] for e in found if e["involvedObject"]["name"] == "train-0"]
        return [message for message in about_one if "pods fit" in message]

    until(lambda: any("cordoned" in message for message in told()), "the Event")
    assert len(told()) == 2


def test_no_scale_up(cluster):
    add_nodes(cluster, 3)
    train = create(cluster.api, gang("train", [1] * 5))
    waiting(cluster.api, train, "3 of 5 pods fit")

    assert autoscale(cluster) == 2
    assert len(set(bound(cluster.api, train))) == 5


def test_no_scale_up_with_a_quarantined_node(cluster):
    quarantine(cluster, add_nodes(cluster, 3)[0])
    tolerant = gang("train", [1] * 5, tolerations=[{"operator": "Exists"}])
    waiting(cluster.api, create(cluster.api, tolerant), "2 of 5 pods fit")

    assert autoscale(cluster) == 3
    assert "n0" not in bound(cluster.api, tolerant)


def test_no_scale_up_for_a_gang_that_nodes_would_not_help(cluster):
    some = create(cluster.api, gang("train", [1] * 2, size=5))
    waiting(cluster.api, some, "2 of 5 pods exist", "WaitingForGang")

    assert autoscale(cluster) == 0


def test_no_scale_up_once_a_gang_that_has_been_told_much_loses_a_member(cluster):
    api, members = cluster.api, gang("train", [1] * 8, size=2)
    create(api, members[:1])
    for count in range(2, 9):
        api.create(members[count - 1])
        waiting(api, members[:count])
    kit.delete(api, members[1:])

    api.wait("Pod", "train-0", lambda p: kit.condition(p)["reason"] == "WaitingForGang", timeout=20)


def test_held_capacity(cluster):
    api = cluster.api
    add_nodes(cluster, 9)
    train = create(api, gang("train", [1] * 10))
    waiting(api, train, "9 of 10 pods fit")

    bound(api, create(api, [pod("lone")]))

    waiting(api, train, "8 of 10 pods fit")


def test_held_capacity_ends_at_the_schedule_timeout(cluster):
    api = cluster.api
    add_nodes(cluster, 1)
    train = create(api, gang("train", [1, 1], annotations={"regang.io/schedule-timeout": "3"}))

    for member in train:
        ended = api.wait("Pod", kit.name_of(member), lambda p: p["status"]["phase"] == "Failed")
        target = kit.condition(ended, "DisruptionTarget")
        assert target["reason"] == "RegangScheduleTimeout"
        assert "not scheduled within 3 s: 1 of 2 pods fit" in target["message"]
        assert "nodeName" not in ended["spec"]
        # Karpenter goes by this reason whatever the phase, and would keep a node for the pod.
        assert kit.condition(ended)["reason"] == "RegangScheduleTimeout"
