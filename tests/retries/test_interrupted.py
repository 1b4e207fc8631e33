"""Through real Argo: programs that save their state on SIGTERM and exit 0 halfway through."""

import time

import pytest
from hera.workflows import Resources, RetryPolicy, RetryStrategy, Workflow

from regang.hera import Gang, gang
from regang.kube.meta import timestamp
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.worker import STOP_SECONDS
from regang_sandbox.workspace import steps
from tests.scheduler.kit import priority_class
from tests.workflows import (
    ON_ERROR,
    container,
    dag,
    phases,
    step,
    task,
    workflow,
    workflow_of,
)

SAVES = "trap 'exit 0' TERM; sleep infinity"
CAPTURING = {"ARGO_POD_STATUS_CAPTURE_FINALIZER": "true"}
SIDECAR = {"name": "proxy", "image": "proxy", "command": ["proxy"]}


def pipeline(name, train=None, **graph):
    """`evaluate` must not run until `train` has done all of its work."""
    tasks = task("train"), task("evaluate", depends="train")
    train = train or step(name="train", retryStrategy=ON_ERROR)
    return workflow(name, dag(*tasks, **graph), train, step(name="evaluate", gpus=0))


def start(argo, definitions, members=1):
    """Gives each workflow a node, and returns its first pods there. Later pods finish at once."""
    started = {}

    def script(pod):
        if "agent" in pod["metadata"]["name"]:
            return None
        count = started[workflow_of(pod)] = started.get(workflow_of(pod), 0) + 1
        return SAVES if count <= members else "true"

    argo.pods.on_start(script)
    for definition in definitions:
        name = definition["metadata"]["name"]
        argo.nodes.add(name, labels={"pool": name})
        definition["spec"]["nodeSelector"] = {"pool": name}
        argo.submit(definition)
    pods = argo.pods.running(members * len(definitions))
    for name in started:
        argo.api.wait("Workflow", name, lambda stored: set(phases(stored)) == {"Running"})
        argo.nodes.add(f"{name}-spare", labels={"pool": name})
    return {workflow_of(pod): pod for pod in pods}


def mark(argo, pod, kind, reason, status="True"):
    stamp = timestamp(time.time())
    condition = {"type": kind, "status": status, "reason": reason, "lastTransitionTime": stamp}
    patch = {"status": {"conditions": [condition]}}
    argo.api.patch("Pod", pod["metadata"]["name"], patch, sub="status", style="strategic")


def drain(argo, pod):
    argo.nodes.drain(pod["spec"]["nodeName"])


def preempt(argo, pod):
    everything = {"limits": {"nvidia.com/gpu": 8}}
    spec = {
        "priorityClassName": priority_class(argo, 1000),
        "nodeSelector": {"kubernetes.io/hostname": pod["spec"]["nodeName"]},
        "containers": [{"name": "main", "image": "x", "resources": everything}],
    }
    metadata = {"name": "urgent", "labels": {"workflows.argoproj.io/workflow": "urgent"}}
    argo.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def kueue(argo, pod):
    mark(argo, pod, "TerminationTarget", "WorkloadEvictedDueToPreempted")
    argo.api.delete("Pod", pod["metadata"]["name"])


def volcano(argo, pod):
    """The kubelet overwrites Volcano's condition before the pod has ended."""
    mark(argo, pod, "Ready", "Evict", status="False")
    mark(argo, pod, "Ready", "PodCompleted", status="False")
    argo.api.delete("Pod", pod["metadata"]["name"])


def shut_down(argo, pod):
    argo.nodes.shut_down(pod["spec"]["nodeName"])


def report(argo, pod, *, finished_at, **more):
    """Has the kubelet report that every container exited 0."""
    status = argo.api.get("Pod", pod["metadata"]["name"])["status"]
    end = {"exitCode": 0, "reason": "Completed", "finishedAt": timestamp(finished_at)}
    for entry in status["containerStatuses"]:
        entry["state"] = {"terminated": end | {"startedAt": status["startTime"]}}
    closed = {"metadata": {"labels": {"workflows.argoproj.io/report-outputs-completed": "true"}}}
    node_id = pod["metadata"]["annotations"]["workflows.argoproj.io/node-id"]
    argo.api.patch("WorkflowTaskResult", node_id, closed)
    argo.pods.set_status(pod, status | {"phase": "Succeeded", **more})


def shut_down_as_succeeded(argo, pod):
    now, said = time.time(), outcomes.NODE_SHUTDOWN
    target = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    conditions = [target | {"message": said.pod_message, "lastTransitionTime": timestamp(now)}]
    words = {"reason": said.pod_reason, "message": said.pod_message}
    report(argo, pod, finished_at=now, conditions=conditions, **words)


def under(policy):
    return step(name="train", retryStrategy={"retryPolicy": policy, "limit": "3"})


def interruptions():
    """Returns each case's workflow, its fault, and the phase that its first attempt must have."""
    faults = drain, preempt, kueue, volcano, shut_down, shut_down_as_succeeded
    pair = [container() | {"name": "main"}, container(gpus=0) | {"name": "second"}]
    as_set = {"name": "train", "containerSet": {"containers": pair}, "retryStrategy": ON_ERROR}
    with_sidecar = step(name="train", sidecars=[SIDECAR], retryStrategy=ON_ERROR)
    return [
        *((pipeline(fault.__name__.replace("_", "-")), fault, "Error") for fault in faults),
        (pipeline("sidecar", with_sidecar), drain, "Error"),
        (pipeline("sidecar-kueue", with_sidecar), kueue, "Error"),
        (pipeline("container-set", as_set), drain, "Error"),
        (pipeline("on-failure", under("OnFailure")), drain, "Failed"),
        (pipeline("on-failure-sidecar", with_sidecar | under("OnFailure")), drain, "Failed"),
        (pipeline("on-failure-spot", under("OnFailure")), shut_down_as_succeeded, "Failed"),
        (pipeline("always", under("Always")), drain, None),
        (pipeline("enclosing", step(name="train"), retryStrategy=ON_ERROR), drain, "Error"),
    ]


@pytest.mark.parametrize("captures", [True, False], ids=["finalizer", "no-finalizer"])
def test_a_step_that_was_cut_short_runs_again_before_the_next_step(argo, captures):
    # Argo quietly recreates a pod that goes within its first 10 s.
    argo.argo.start(env=CAPTURING if captures else {"RECENTLY_STARTED_POD_DURATION": "0s"})
    cases = interruptions()
    pods = start(argo, [definition for definition, _, _ in cases])
    for definition, fault, _ in cases:
        # Without the finalizer Argo may see only that the pod is gone, which OnFailure ignores.
        name = definition["metadata"]["name"]
        if name.startswith("on-failure") and not captures:
            lingering = {"metadata": {"finalizers": ["example.com/slow-kubelet"]}}
            argo.api.patch("Pod", pods[name]["metadata"]["name"], lingering)
        fault(argo, pods[name])
    seen, expected = {}, {}
    for definition, _, phase in cases:
        name = definition["metadata"]["name"]
        finished = argo.finished(name, timeout=60)
        trained = steps(finished, "train")
        ran = [each for each in steps(finished, "evaluate") if each["phase"] == "Succeeded"]
        in_order = [each["startedAt"] >= trained[-1]["finishedAt"] for each in ran]
        seen[name] = finished["status"]["phase"], phases(finished, "train"), in_order
        expected[name] = "Succeeded", [phase or trained[0]["phase"], "Succeeded"], [True]
    assert seen == expected


def test_a_step_that_had_finished_or_would_gain_no_retry_is_left_as_it_is(argo):
    argo.argo.start(env=CAPTURING)
    slow = {"annotations": {STOP_SECONDS: "25"}}
    no_retry = ON_ERROR | {"limit": "0"}
    pods = start(
        argo,
        [
            pipeline("finished", step(name="train", retryStrategy=ON_ERROR, metadata=slow)),
            pipeline("no-retry-left", step(name="train", retryStrategy=no_retry)),
            pipeline("no-strategy", step(name="train")),
            pipeline("stale-mark"),
            pipeline("deleted-by-hand"),
        ],
    )
    for name in ("finished", "no-retry-left", "no-strategy"):
        drain(argo, pods[name])
    report(argo, pods["finished"], finished_at=time.time() - 20)
    mark(argo, pods["stale-mark"], "DisruptionTarget", "EvictionByEvictionAPI")
    argo.pods.end(pods["stale-mark"])
    argo.api.delete("Pod", pods["deleted-by-hand"]["metadata"]["name"])
    seen = {name: phases(argo.finished(name, timeout=60)) for name in pods}
    assert seen == {name: ["Succeeded", "Succeeded"] for name in pods}


def train() -> None:
    print("training")


def gang_workflow(form):
    shared = {
        "replicas": 2,
        "image": "trainer",
        "resources": Resources(gpus=4),
        "node_selector": {"pool": form},
        "retry_strategy": RetryStrategy(retry_policy=RetryPolicy.on_error, limit=3),
    }
    with Workflow(name=form, entrypoint="train") as definition:
        if form == "plugin":
            Gang(name="train", command=["train"], **shared)
        else:
            gang(**shared)(train)()
    return definition.to_dict()


def test_a_gang_whose_members_all_exit_0_in_a_drain_is_retried(argo):
    argo.argo.start(env=CAPTURING)
    argo.enable_plugin()
    start(argo, [gang_workflow("steps"), gang_workflow("plugin")], members=2)
    for member in argo.pods.running(4):
        argo.api.evict(member["metadata"]["name"], argo.namespace)
    assert phases(argo.finished("plugin", timeout=60)) == ["Error", "Succeeded"]
    assert sorted(phases(argo.finished("steps", timeout=60))) == ["Error"] * 2 + ["Succeeded"] * 2
