"""Through real Argo, with kube-scheduler's pods queueing for every GPU: a gang keeps its nodes."""

import contextlib
import json

import pytest

from regang.api import names
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from tests.gangs import staging
from tests.gangs.scenes import ON_ERROR, PEER_LOST, STOP_SECONDS, container, is_live
from tests.gangs.two_forms import FORMS, RETRIED, node_of, wait_until_stopped

scene = staging.Scenes()
BACKOFF = ON_ERROR | {"backoff": {"duration": "8s"}}
LONG_BACKOFF = ON_ERROR | {"backoff": {"duration": "1h"}}


class FullCluster:
    """A gang of two runs on four nodes. Other pods have the rest, and three more are waiting."""

    def __init__(self, w, form, strategy):
        self.w, self.form = w, form(w, size=2)
        placement = w.own_nodes(4)
        workflow = self.form.workflow(placement, {STOP_SECONDS: "600"})
        workflow["spec"]["templates"][0]["retryStrategy"] = strategy
        w.enable_plugin()
        w.submit(workflow)
        self.first = self.form.running()
        spec = {"containers": [container()], "restartPolicy": "Never"} | placement
        for index in range(5):
            metadata = {"name": f"other-{index}", "labels": {"other": "true"}}
            w.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.others = w.pods.running(2, "other")

    def lose_a_node(self):
        """The survivor crashes on the loss before anything else shows it."""
        survivor, lost = self.first
        self.w.pods.end(survivor, PEER_LOST)
        wait_until_stopped(self.w, lost)
        self.w.nodes.shut_down(node_of(lost))
        return node_of(survivor)

    def kept(self):
        """The nodes that have a nominated placeholder of this gang's."""
        found = self.w.api.within(names.NAMESPACE).list("Pod", labels=names.RESERVATION)
        return {
            each["status"].get("nominatedNodeName")
            for each in found
            if json.loads(each["metadata"]["annotations"][names.RESERVED_FOR])["holder"][
                "namespace"
            ]
            == self.w.namespace
        }

    def wait_until_first_attempt_has_ended(self):
        uids = {pod["metadata"]["uid"] for pod in self.first}

        def ended():
            pods = self.w.api.list("Pod", labels=names.GANG)
            return not any(is_live(pod) for pod in pods if pod["metadata"]["uid"] in uids)

        until(ended, "the first attempt to end")

    def nodes_of_others(self):
        return {pod["spec"].get("nodeName") for pod in self.w.api.list("Pod", labels="other")} - {
            None
        }

    @contextlib.contextmanager
    def order_of_binds(self):
        """Yields a list that fills with "gang" or "other", and the node, for each pod bound."""
        known = {p["metadata"]["uid"] for p in (*self.first, *self.others)}
        binds = []

        def note(pod, _exists):
            meta, node = pod["metadata"], pod["spec"].get("nodeName", "")
            labels = meta.get("labels", {})
            if node and meta["uid"] not in known and labels.keys() & {names.GANG, "other"}:
                known.add(meta["uid"])
                binds.append(("gang" if names.GANG in labels else "other", node))

        with self.w.sandbox.watching("Pod", note, self.w.namespace):
            yield binds


def in_both_forms(play):
    for form in FORMS:

        def one(w, form=form):
            play(w, form)

        one.__name__ = f"{play.__name__}[{form.__name__}]"
        scene(one)


def recovers(cluster, meanwhile=lambda: None):
    w, busy = cluster.w, {node_of(pod) for pod in cluster.others}
    with cluster.order_of_binds() as binds:
        survivor = cluster.lose_a_node()
        until(lambda: cluster.kept() >= {survivor, *busy}, "a claim on every usable node")
        cluster.wait_until_first_attempt_has_ended()
        meanwhile()
        freed = max(cluster.others, key=node_of)
        w.pods.end(freed)

        assert cluster.form.outcome() == RETRIED

    assert sorted(binds[:2]) == sorted([("gang", survivor), ("gang", node_of(freed))])
    until(lambda: not cluster.kept(), "the placeholders to go")


@in_both_forms
def a_gang_keeps_its_survivor_through_the_backoff_and_gets_the_next_free_node(w, form):
    recovers(FullCluster(w, form, BACKOFF))


@in_both_forms
def a_gang_does_not_go_back_to_a_node_that_failed_it_and_looks_healthy(w, form):
    cluster = FullCluster(w, form, ON_ERROR)
    survivor, struck = cluster.first
    with cluster.order_of_binds() as binds:
        w.pods.end(struck, Exit(1, log="CUDA error: uncorrectable ECC error encountered\n"))
        wait_until_stopped(w, survivor)
        w.pods.end(survivor, PEER_LOST)
        why = f"a node other than {node_of(struck)}"
        until(lambda: why in str(w.api.list("Pod", labels=names.GANG)), "the retry to wait")
        w.pods.end(cluster.others[0])
        assert cluster.form.outcome() == RETRIED
    nodes = {node for kind, node in binds if kind == "gang"}
    assert nodes == {node_of(survivor), node_of(cluster.others[0])}


@scene
def survivors_stay_on_their_nodes_although_others_are_free(w):
    form = FORMS[0](w, size=2)
    w.submit(form.workflow(w.own_nodes(5), {}))
    survivor, lost = form.running()
    w.nodes.shut_down(node_of(lost))
    assert form.outcome() == RETRIED
    second = w.api.list("Pod", labels=names.GANG, fields="status.phase=Succeeded")
    assert node_of(survivor) in map(node_of, second)


@in_both_forms
def a_workflow_that_is_stopped_gives_the_room_back(w, form):
    cluster = FullCluster(w, form, LONG_BACKOFF)
    survivor = cluster.lose_a_node()
    cluster.wait_until_first_attempt_has_ended()
    assert survivor in cluster.kept()

    w.argo_cli("stop", "wf")

    until(lambda: survivor in cluster.nodes_of_others(), "another pod to get the node")
    until(lambda: not cluster.kept(), "the placeholders to go")


@in_both_forms
def a_bug_gives_the_room_back_and_after_argo_retry_the_gang_waits_its_turn(w, form):
    cluster = FullCluster(w, form, ON_ERROR)
    buggy, peer = cluster.first
    w.pods.end(buggy, Exit(1, log="ZeroDivisionError: division by zero\n"))
    wait_until_stopped(w, peer)
    w.pods.end(peer, PEER_LOST)
    assert w.finished("wf")["status"]["phase"] == "Failed"
    others = w.pods.running(4, "other")
    until(lambda: not cluster.kept(), "the placeholders to go")

    w.argo_cli("retry", "wf")

    until(lambda: len(cluster.kept() - {None}) == 4, "a claim on every node")
    for pod in others[:2]:
        w.pods.end(pod)
    assert {*map(node_of, cluster.form.running())} == {*map(node_of, others[:2])}


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request, at_once=6) as results:
        yield results


test_scene = scene.test()


def test_a_new_leader_hands_the_room_to_the_retry(argo):
    stage = staging.Stage(argo.sandbox, argo.namespace)

    def restart():
        argo.regang.stop()
        argo.regang.start()

    recovers(FullCluster(stage, FORMS[0], BACKOFF), restart)
