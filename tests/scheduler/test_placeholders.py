"""Reservations against the real kube-scheduler, which has a queue of its own."""

import itertools
import subprocess
import sys

import pytest

from regang.api import names
from regang_controller.scheduler.reservation.rooms import KARPENTER_NODE
from regang_sandbox.waiting import until
from tests.builders import GPU
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, foreign, gang, pod, waiting
from tests.scheduler.test_head_start import kube_scheduled

FLAGS = ["--reserve-after=0.5"]
RESERVED = "is reserved for it until"
PATIENCE = 60


def placeholders(w):
    return w.api.within(names.NAMESPACE).list("Pod", labels=names.RESERVATION)


def kept_on(w, nodes):
    """Waits until there are nominated placeholders on just these nodes, and returns them."""

    def nominated():
        found = placeholders(w)
        on = sorted(each["status"].get("nominatedNodeName", "") for each in found)
        return on == sorted(nodes) and found

    return until(nominated, f"placeholders on {nodes}", PATIENCE)


def nothing_kept(w):
    own = w.api.within(names.NAMESPACE)
    until(lambda: not own.list("Pod") and not own.list("Job"), "the placeholders to go", PATIENCE)


def set_policy(w, **spec):
    kind = {"apiVersion": names.API_VERSION, "kind": "ClusterRetryPolicy"}
    w.api.apply(kind | {"metadata": {"name": names.POLICY}, "spec": spec})


@pytest.fixture
def short(tuned):
    """A gang of two has n1, which is free, and waits for n0. Our namespace is restricted."""
    level = "pod-security.kubernetes.io/enforce"
    tuned.api.patch("Namespace", names.NAMESPACE, {"metadata": {"labels": {level: "restricted"}}})
    add_nodes(tuned, 2)
    tuned.blocker = create(tuned.api, [foreign("blocker", "n0")])
    tuned.train = create(tuned.api, gang("train", [1, 1], requests={"cpu": "1500m"}))
    kept_on(tuned, ["n0", "n1"])
    yield tuned
    tuned.api.patch("Namespace", names.NAMESPACE, {"metadata": {"labels": {level: None}}})


@pytest.fixture
def reinstalled(sandbox):
    yield
    sandbox.regang.installed = False
    sandbox.regang.install()


def test_a_new_gang_starts_although_kube_scheduler_has_a_queue(tuned):
    api = tuned.api
    nodes = add_nodes(tuned, 3, gpus=2)
    stream = (kube_scheduled(f"small-{index}") for index in itertools.count())
    running = create(api, list(itertools.islice(stream, 6)))
    bound(api, running)
    queue = create(api, list(itertools.islice(stream, 6)))
    waiting(api, queue)
    train = create(api, gang("train", [2] * 3))
    waiting(api, train, f"Room on 3 nodes {RESERVED}")
    kept_on(tuned, nodes)
    (replica,) = tuned.regang.replicas
    assert replica.metric("regang_reserved_devices", resource=GPU) == 6

    for index, each in enumerate(running):
        kit.set_phase(api, [each], "Succeeded")
        bound(api, create(api, [kube_scheduled(f"needs-no-gpu-{index}", 0)]))

    assert sorted(bound(api, train)) == nodes
    assert not any(kit.nodes_of(api, queue))
    nothing_kept(tuned)
    assert replica.metric("regang_reserved_devices", resource=GPU) == 0


def test_a_higher_priority_takes_reserved_room_and_an_equal_one_gets_it_only_afterwards(short):
    api = short.api
    equal = create(api, [kube_scheduled("equal")])
    waiting(api, equal)
    rank = kit.priority_class(short, 10, preemptionPolicy="Never")
    urgent = create(api, [kube_scheduled("urgent", priorityClassName=rank)])

    assert bound(api, urgent) == ["n1"]

    kit.delete(api, urgent)
    assert kit.untouched(api, equal)
    assert kit.nodes_of(api, equal) == [None]
    kit.delete(api, short.train)
    assert bound(api, equal) == ["n1"]


def test_a_reservation_outlasts_a_restart_of_ours_and_of_kube_scheduler(short):
    api, uids = short.api, {each["metadata"]["uid"] for each in placeholders(short)}

    def touches():
        return {each["metadata"]["annotations"][names.RENEWED_AT] for each in placeholders(short)}

    short.regang.stop()
    short.sandbox.control_plane.scheduler.stop()
    short.sandbox.control_plane.scheduler.start()
    bound(api, create(api, [kube_scheduled("proves-it-is-up", 0)]))
    before = touches()
    short.regang.start(flags=FLAGS)
    until(lambda: touches().isdisjoint(before), "the placeholders to be updated", PATIENCE)

    waiting(api, create(api, [kube_scheduled("equal")]))
    assert {each["metadata"]["uid"] for each in placeholders(short)} == uids
    kit.delete(api, short.blocker)
    bound(api, short.train)


def test_placeholders_expire_when_we_are_dead(tuned):
    set_policy(tuned, reservations={"duration": "8s"})
    tuned.api.wait("ClusterRetryPolicy", names.POLICY, lambda found: found.get("status"))
    add_nodes(tuned, 1, labels={KARPENTER_NODE: "gpu"})
    create(tuned.api, [foreign("blocker", "n0"), pod("big")])
    (placeholder,) = kept_on(tuned, ["n0"])
    anchor = tuned.api.get("Pod", f"{kit.name_of(placeholder)}-anchor", names.NAMESPACE)
    assert anchor["spec"]["nodeName"] == "n0"
    assert anchor["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"

    tuned.regang.kill()

    assert placeholders(tuned)
    nothing_kept(tuned)
    # Spares the next test the wait for the Lease.
    tuned.regang.disable()


def test_observe_mode_and_an_uninstall_leave_no_placeholder(short, reinstalled):
    set_policy(short, mode="Observe")
    nothing_kept(short)
    set_policy(short, mode="Enforce")
    kept_on(short, ["n0", "n1"])
    short.regang.stop()

    command = [sys.executable, "-m", "regang.cli", "uninstall", f"--kubeconfig={short.kubeconfig}"]
    said = subprocess.run([*command, "--yes"], capture_output=True, text=True, check=True).stdout

    assert f"ended the reservation for {short.namespace}/train" in said
    assert not placeholders(short)
    nothing_kept(short)
