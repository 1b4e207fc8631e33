"""Through real Argo: pods with no kubelet lose our synthetic entries and keep their verdict."""

import subprocess
import sys
from pathlib import Path

from regang.api import names
from regang.api.names import SYNTHETIC_IMAGE
from regang_sandbox.waiting import until
from tests.workflows import ON_ERROR, dag, is_first_try, phases, recorded, step, task, workflow

OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}


def is_reshaped(pod):
    status = pod["status"]
    entries = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return any(entry["image"] == SYNTHETIC_IMAGE for entry in entries)


def start_step(argo):
    argo.nodes.add("a", "b")
    argo.pods.on_start(lambda pod: "sleep infinity" if is_first_try(pod) else "true")
    argo.submit(workflow("w", step(retryStrategy=ON_ERROR)))
    argo.api.wait("Workflow", "w", lambda stored: phases(stored) == ["Running"])
    return argo.pods.running()[0]


def fence(argo, pod):
    argo.nodes.kill(pod["spec"]["nodeName"], lag=0)
    argo.api.patch("Node", pod["spec"]["nodeName"], {"spec": {"taints": [OUT_OF_SERVICE]}})


def assert_restored(argo, name):
    restored = argo.api.wait("Pod", name, lambda pod: not is_reshaped(pod), timeout=20)
    assert restored["status"]["phase"] == "Failed"
    verdict, outcome = recorded(argo.api, name)
    assert (verdict["cause"], outcome) == ("infrastructure", "ReportedAsError")


def test_a_pod_on_a_fenced_node_is_restored(argo):
    pod = start_step(argo)
    fence(argo, pod)
    assert phases(argo.finished("w")) == ["Error", "Succeeded"]
    assert_restored(argo, pod["metadata"]["name"])


def test_a_member_that_was_ended_unbound_is_restored(argo):
    argo.nodes.add("a")
    argo.pods.on_start(lambda pod: "sleep infinity" if is_first_try(pod) else "true")
    member = step(
        gpus=8,
        metadata={"labels": {names.GANG: "train", names.GANG_SIZE: "2"}},
        schedulerName=names.SCHEDULER,
        retryStrategy={"limit": "0"},
    )
    members = task("member", "main", withSequence={"count": "3"})
    argo.nodes.add("b")
    argo.submit(workflow("w", dag(members, retryStrategy=ON_ERROR), member))
    bound = argo.pods.running(2)
    (unbound,) = until(lambda: argo.api.list("Pod", fields="spec.nodeName="))
    for pod in bound:
        argo.nodes.shut_down(pod["spec"]["nodeName"])
        argo.api.patch("Node", pod["spec"]["nodeName"], {"spec": {"unschedulable": True}})
    name = unbound["metadata"]["name"]
    argo.api.wait("Pod", name, lambda pod: pod["status"]["phase"] == "Failed", timeout=30)
    assert_restored(argo, name)


def test_uninstalling_restores_a_pod_once_argo_has_read_it(argo):
    pod = start_step(argo)
    name = pod["metadata"]["name"]
    argo.argo.stop()
    fence(argo, pod)
    recorded(argo.api, name)
    argo.regang.stop()
    command = [Path(sys.executable).with_name("regang"), "uninstall", "--yes"]
    with subprocess.Popen(command, env={"KUBECONFIG": str(argo.kubeconfig)}) as uninstalling:
        until(lambda: not argo.api.find("MutatingWebhookConfiguration", names.WEBHOOKS))
        assert is_reshaped(argo.api.get("Pod", name))
        argo.argo.start()
    assert uninstalling.returncode == 0
    assert not is_reshaped(argo.api.get("Pod", name))
    assert_restored(argo, name)
    assert phases(argo.api.get("Workflow", "w"))[0] == "Error"
    argo.regang.installed = False
    argo.regang.install()
