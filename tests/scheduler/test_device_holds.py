"""Reserved DRA devices, against the real kube-scheduler and kube-controller-manager."""

from regang.api import names
from regang_sandbox.waiting import until
from tests.scheduler import device_kit as dk
from tests.scheduler import kit
from tests.scheduler.test_devices import KUBE_SCHEDULER, claiming_gang

FLAGS = ["--reserve-after=0.5"]


def theirs(name, **parts):
    return kit.pod(name, 0, **dk.from_template("one"), **KUBE_SCHEDULER, **parts)


def half_free(w):
    """A gang waits for two nodes. One is free and held for it, and the other has a blocker."""
    dk.add_nodes(w, 2, 1)
    w.api.create(dk.template("one", dk.request(1)))
    blocker = [theirs("blocker", nodeSelector={"kubernetes.io/hostname": "n0"})]
    kit.bound(w.api, kit.create(w.api, blocker))
    train = kit.create(w.api, claiming_gang("train", 2, "one"))
    dk.until_allocated(w.api, ["n1/gpu-0"], names.NAMESPACE)
    return blocker, train


def refused(api, name):
    """A new pod that kube-scheduler has found no device for."""
    pods = kit.create(api, [theirs(name)])
    kit.waiting(api, pods, "cannot allocate all claims")
    return pods


def expire(api):
    [job] = api.list("Job", names.NAMESPACE)
    api.patch("Job", kit.name_of(job), {"spec": {"activeDeadlineSeconds": 1}}, names.NAMESPACE)
    until(lambda: not api.list("Job", names.NAMESPACE), "the Job to go")


def test_held_devices_pass_from_an_ended_pod_to_the_gang_and_stay_counted(tuned):
    api = tuned.api
    blocker, train = half_free(tuned)
    assert tuned.regang.replicas[0].metric("regang_reserved_devices", resource=dk.DRIVER) == 2
    queued = refused(api, "queued")

    kit.set_phase(api, blocker, "Succeeded")

    assert sorted(kit.bound(api, train)) == ["n0", "n1"]
    until(lambda: not api.list("ResourceClaim", names.NAMESPACE), "the holds to go")
    refused(api, "later")
    assert kit.nodes_of(api, queued) == [None]


def test_a_reserved_device_that_no_hold_has_yet_is_refused_to_other_schedulers(tuned):
    api = tuned.api
    blocker, _ = half_free(tuned)
    tuned.regang.disable()
    queued = refused(api, "queued")

    kit.set_phase(api, blocker, "Succeeded")

    kit.waiting(api, queued, "regang has reserved this device for a gang", "SchedulerError")
    expire(api)
    kit.bound(api, queued)


def test_kube_scheduler_is_reminded_of_a_device_that_was_given_out_twice(tuned):
    api = tuned.api
    dk.add_nodes(tuned, 1, 1)
    kit.create(api, [dk.template("one", dk.request(1)), dk.claim("foreign", dk.request(1))])
    ours = kit.create(api, [kit.pod("ours", 0, **dk.from_template("one"))])
    kit.bound(api, ours)

    dk.allocate(api, "foreign", "n0", ["gpu-0"])

    kit.gone(api, ours)
    dk.until_allocated(api, ["n0/gpu-0"], names.NAMESPACE)
    later = refused(api, "later")
    kit.delete(api, later)
    api.delete("ResourceClaim", "foreign")
    until(lambda: not api.list("ResourceClaim", names.NAMESPACE), "the reminder to go")
    until(lambda: not api.list("Job", names.NAMESPACE), "its Job to go")


def test_a_hold_ends_without_regang_when_its_job_does(tuned):
    api = tuned.api
    half_free(tuned)
    queued = refused(api, "queued")
    tuned.regang.disable()

    expire(api)

    assert kit.bound(api, queued) == ["n1"]
