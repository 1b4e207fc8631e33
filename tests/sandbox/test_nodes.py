"""The simulated nodes write what a real kubelet writes."""

import time

import pytest

from regang_sandbox.api import ApiError
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.outcomes import Exit, Wedged
from regang_sandbox.waiting import until

GPU = "nvidia.com/gpu"


def start(kube, name, script="sleep infinity", node="a", limits=None, init=False, **spec):
    main = {"name": "main", "image": "busybox", "command": ["sh", "-c", script]}
    main["resources"] = {"limits": {GPU: 1} if limits is None else limits}
    spec |= {"nodeName": node, "restartPolicy": "Never", "containers": [main]}
    if init:
        spec["initContainers"] = [{"name": "init", "image": "busybox"}]
    kube.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def status(kube, name, phase):
    return kube.api.wait("Pod", name, lambda pod: pod["status"]["phase"] == phase)["status"]


def ending(status):
    return status["containerStatuses"][0]["state"]["terminated"]


def test_a_script_is_interpreted_and_its_log_is_served(kube):
    kube.nodes.add("a")
    start(kube, "p", "echo one; echo two && echo why > /dev/termination-log; exit 3")
    ended = ending(status(kube, "p", "Failed"))
    assert (ended["exitCode"], ended["message"]) == (3, "why")
    assert kube.api.logs("p") == "one\ntwo\n"
    assert kube.kubectl("logs", "p", "--tail=1") == "two\n"


def test_other_commands_succeed_unless_held(kube):
    kube.nodes.add("a")
    kube.pods.hold()
    start(kube, "held", "python train.py")
    start(kube, "clock", "sleep 1")
    status(kube, "clock", "Succeeded")
    assert kube.api.get("Pod", "held")["status"]["phase"] == "Running"
    kube.pods.release()
    assert ending(status(kube, "held", "Succeeded"))["exitCode"] == 0


def test_unhealthy_devices_are_refused_before_allocatable_shows_it(kube):
    kube.nodes.add("a")
    kube.nodes.unhealthy("a", lag=None)
    start(kube, "gpu")
    start(kube, "cpu", "true", limits={})
    rejected = status(kube, "gpu", "Failed")
    assert rejected["reason"] == "UnexpectedAdmissionError"
    assert "no healthy devices present" in rejected["message"]
    assert not {"conditions", "containerStatuses"} & rejected.keys()
    status(kube, "cpu", "Succeeded")
    assert kube.api.get("Node", "a")["status"]["allocatable"][GPU] == "8"

    kube.nodes.unhealthy("a", lag=0.1)
    node = kube.api.wait("Node", "a", lambda node: node["status"]["allocatable"][GPU] == "0")
    assert node["status"]["capacity"][GPU] == "8"
    kube.nodes.heal("a")
    assert kube.api.get("Node", "a")["status"]["allocatable"][GPU] == "8"


def test_a_status_that_someone_changed_is_sent_again_and_fuller(kube):
    kube.sandbox.simulator.resend_seconds = 0.3
    kube.nodes.add("a")
    kube.nodes.black_hole("a")
    assert kube.api.get("Node", "a")["status"]["allocatable"][GPU] == "7"
    start(kube, "p", init=True)
    status(kube, "p", "Failed")
    for _ in range(2):
        kube.api.patch("Pod", "p", {"status": {"message": None}}, sub="status")
        kube.api.wait("Pod", "p", lambda pod: "GPU is lost" in pod["status"]["message"])
    kube.api.patch("Pod", "p", {"metadata": {"labels": {"seen": "true"}}})
    again = kube.api.wait("Pod", "p", lambda pod: pod["status"]["containerStatuses"])
    init, main = again["status"]["initContainerStatuses"] + again["status"]["containerStatuses"]
    assert init["state"]["terminated"]["reason"] == "ContainerStatusUnknown"
    assert main["state"]["waiting"]["reason"] == "PodInitializing"


def test_a_node_refuses_to_be_overcommitted(kube):
    kube.nodes.add("a", gpus=2, cpu=2)
    start(kube, "first", limits={GPU: 1, "cpu": 1})
    start(kube, "gpus", limits={GPU: 2})
    start(kube, "cpus", limits={"cpu": "1500m"})
    assert "Requested: 2, Available: 1" in status(kube, "gpus", "Failed")["message"]
    assert status(kube, "cpus", "Failed")["reason"] == "OutOfcpu"
    kube.pods.end("first")
    status(kube, "first", "Succeeded")
    start(kube, "later", limits={GPU: 2})
    status(kube, "later", "Running")


def test_node_faults_end_the_pods_on_them(kube):
    for name in kube.nodes.add("spot", "rebooted", "drained", "dead"):
        start(kube, name, node=name)
    kube.pods.running(4)
    boot = kube.api.get("Node", "rebooted")["status"]["nodeInfo"]["bootID"]
    kube.nodes.kill("dead", lag=0)
    kube.api.delete("Pod", "dead")
    kube.nodes.shut_down("spot")
    kube.nodes.reboot("rebooted", lag=0)
    assert kube.nodes.drain("drained") == ["drained"]

    spot = status(kube, "spot", "Failed")
    assert spot["reason"] == "Terminated"
    assert "TerminationByKubelet" in [condition.get("reason") for condition in spot["conditions"]]
    assert ending(status(kube, "rebooted", "Failed"))["exitCode"] == 255
    node = kube.api.wait("Node", "rebooted", lambda node: node["status"]["capacity"][GPU] == "0")
    assert node["status"]["nodeInfo"]["bootID"] != boot
    until(lambda: not kube.api.find("Pod", "drained"))
    assert kube.api.get("Pod", "dead")["status"]["phase"] == "Running"
    kube.nodes.heal("dead")
    until(lambda: not kube.api.find("Pod", "dead"))


def test_a_dead_node_reads_ready_until_its_lag_has_passed(kube):
    def ready(node):
        return node["status"]["conditions"][0]["status"]

    kube.nodes.add("late", "unnoticed")
    start(kube, "p", node="late")
    kube.pods.running()
    kube.nodes.kill("unnoticed")
    began = time.monotonic()
    kube.nodes.kill("late", lag=2)
    kube.api.wait("Node", "late", lambda node: ready(node) == "Unknown")
    assert time.monotonic() - began >= 2
    assert ready(kube.api.get("Node", "unnoticed")) == "True"
    assert kube.api.get("Pod", "p")["status"]["phase"] == "Running"


def test_a_trap_answers_sigterm_but_not_a_power_loss(kube):
    scripts = {"saves": "trap 'exit 0' TERM; sleep infinity", "plain": "sleep infinity"}
    kube.nodes.add("spot", "rebooted")
    for name, script in scripts.items():
        start(kube, name, script, node="spot")
    start(kube, "lost", scripts["saves"], node="rebooted")
    kube.pods.running(3)
    kube.nodes.shut_down("spot")
    kube.nodes.reboot("rebooted")
    codes = {name: ending(status(kube, name, "Failed"))["exitCode"] for name in (*scripts, "lost")}
    assert codes == {"saves": 0, "plain": 143, "lost": 255}


def test_a_lowered_deadline_ends_the_pod(kube):
    kube.nodes.add("a")
    start(kube, "p", activeDeadlineSeconds=1000)
    status(kube, "p", "Running")
    kube.api.patch("Pod", "p", {"spec": {"activeDeadlineSeconds": 1}})
    assert status(kube, "p", "Failed")["reason"] == "DeadlineExceeded"


def test_a_test_can_decide_how_each_pod_ends(kube):
    kube.nodes.add("a")
    fates = {"wedged": Wedged(), "unstartable": outcomes.start_error()}
    kube.pods.on_start(lambda pod: fates.get(pod["metadata"]["name"]))
    for name in (*fates, "oom", "evicted", "ecc", "raw"):
        start(kube, name)
    kube.pods.end("oom", outcomes.OOM_KILLED)
    kube.pods.end("evicted", outcomes.evicted())
    kube.pods.end("ecc", Exit(1, log="uncorrectable ECC error"))
    kube.pods.set_status("raw", {"phase": "Failed", "reason": "Odd"})

    assert ending(status(kube, "oom", "Failed"))["reason"] == "OOMKilled"
    assert ending(status(kube, "unstartable", "Failed"))["reason"] == "StartError"
    assert status(kube, "evicted", "Failed")["reason"] == "Evicted"
    assert status(kube, "raw", "Failed")["reason"] == "Odd"
    assert kube.api.logs("ecc") == "uncorrectable ECC error"
    waiting = kube.api.wait("Pod", "wedged", lambda pod: pod["status"]["containerStatuses"])
    assert waiting["status"]["phase"] == "Pending"
    kube.api.delete("Pod", "wedged")
    until(lambda: not kube.api.find("Pod", "wedged"))


def test_a_node_cannot_write_the_status_of_another_nodes_pod(kube):
    kube.nodes.add("a", "b", inert=True)
    start(kube, "p")
    failed = {"status": {"phase": "Failed"}}
    with pytest.raises(ApiError, match="403"):
        kube.api.as_node("b").patch("Pod", "p", failed, sub="status")
    assert kube.api.get("Pod", "p")["status"]["phase"] == "Pending"
    kube.api.as_node("a").patch("Pod", "p", failed, sub="status")


def test_a_pod_that_ended_before_it_was_bound_is_not_started(kube):
    kube.nodes.add("a")
    started = []
    kube.pods.on_start(lambda pod: started.append(pod["metadata"]["name"]))
    start(kube, "ended", node="", schedulerName="by-hand")
    kube.api.patch("Pod", "ended", {"status": {"phase": "Failed"}}, sub="status")
    kube.api.bind("ended", "a")
    start(kube, "next")
    status(kube, "next", "Running")
    assert started == ["next"]
