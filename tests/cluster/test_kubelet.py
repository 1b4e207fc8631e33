"""A real kubelet runs Argo's real pods beside a simulated node, and regang handles both alike."""

import json
from collections import defaultdict
from itertools import groupby

import pytest

from regang.api import names
from regang.kube.meta import epoch, timestamp
from regang_sandbox.nodes.faults import Fault
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.nodes.server import select
from regang_sandbox.nodes.statuses import is_terminal, outline_of
from regang_sandbox.real import images
from regang_sandbox.real.cluster import Cluster
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace, steps
from tests.builders import REJECTION
from tests.workflows import recorded

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]

DEVICES = 2
REAL = "gpu-0"
SIMULATED = "simulated"
BOTH = (REAL, SIMULATED)
ON_ERROR = {"retryPolicy": "OnError", "limit": "3"}


class Bench:
    """Both nodes, and every status that each pod has had. kube-scheduler does not run."""

    def __init__(self, workspace, real):
        self.workspace, self.api, self.real = workspace, workspace.api, real
        self.history = defaultdict(list)

    def record(self, pod, exists):
        """Argo may make a deleted pod again under the same name: only the first one counts."""
        history = self.history[pod["metadata"]["name"]]
        if not history or history[-1]:
            history.append(pod if exists else None)

    def leave_healthy(self, gpus):
        self.real.suffer(Fault("unhealthy", healthy=gpus))
        if gpus == DEVICES:
            self.workspace.nodes.heal(SIMULATED)
        else:
            self.workspace.nodes.unhealthy(SIMULATED, lag=0, healthy=gpus)
        for node in BOTH:
            self.api.wait("Node", node, lambda n: n["status"]["allocatable"][GPU] == str(gpus))
            assert self.api.get("Node", node)["status"]["capacity"][GPU] == str(DEVICES)

    def run(self, name, node, script, gpus=0, **template):
        """Submits a workflow, binds its first pod to `node` and returns that pod's name."""
        container = {"image": images.BUSYBOX, "command": ["sh", "-c", script]}
        container["resources"] = {"limits": {GPU: gpus} if gpus else {}}
        spec = {"entrypoint": "main"}
        spec["templates"] = [{"name": "main", "container": container, **template}]
        header = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
        self.workspace.submit(header | {"metadata": {"name": name}, "spec": spec})
        (pod,) = until(lambda: self.api.list("Pod", labels=f"{names.ARGO_WORKFLOW}={name}"))
        self.api.bind(pod["metadata"]["name"], node)
        return pod["metadata"]["name"]

    def milestones(self, name):
        """The pod's statuses from its start or refusal on, less a container's passing states."""

        def milestone(pod):
            if pod is None:
                return "gone"
            status = pod["status"]
            disruptions = [
                c["reason"] for c in status.get("conditions", ()) if c["type"] == "DisruptionTarget"
            ]
            shown = outline_of(status) if is_terminal(status) else [status["phase"]]
            return sorted(map(str, shown)), disruptions, "deletionTimestamp" in pod["metadata"]

        pods = [p for p in self.history[name] if not p or not is_passing(p["status"])]
        return [step for step, _ in groupby(map(milestone, pods))]

    def assert_alike(self, pods):
        """`pods` holds the same pod for each node."""
        for pod in pods.values():
            until(lambda n=pod: not (p := self.history[n][-1]) or is_terminal(p["status"]), pod)
        assert self.milestones(pods[SIMULATED]) == self.milestones(pods[REAL])


def init_state(status):
    return next((entry["state"] for entry in status.get("initContainerStatuses", ())), {})


def is_passing(status):
    """A busy kubelet may report a rejected pod's `init` as waiting before it gives it up."""
    return status["phase"] == "Pending" or "waiting" in init_state(status)


@pytest.fixture(scope="module")
def machine(stand_ins):
    """Argo and regang are local processes here, so that a test can stop them."""
    with Cluster(nodes=1, gpus=DEVICES, offered={}) as cluster:
        cluster.sandbox.control_plane.scheduler.kill()
        cluster.sandbox.regang.install()
        cluster.sandbox.argo.start({"executor": {"image": images.EXECUTOR}})
        yield cluster


@pytest.fixture
def bench(machine):
    sandbox = machine.sandbox
    sandbox.regang.disable()
    with Workspace(sandbox) as workspace:
        machine.admit(workspace.api)
        workspace.nodes.add(SIMULATED, gpus=DEVICES)
        bench = Bench(workspace, machine.nodes[REAL])
        bench.leave_healthy(DEVICES)
        with sandbox.watching("Pod", bench.record, workspace.namespace):
            yield bench


def start_regang(bench):
    bench.workspace.regang.start()
    bench.workspace.regang.wait_armed()


def test_pods_that_run_end_alike_on_both_nodes(bench):
    scripts = {
        "ok": "sleep 10",
        "bug": "sleep 10; exit 1",
        "drained": "sleep 999",
        "late": "sleep 999",
    }
    pods = {
        case: {node: bench.run(f"{case}-{node}", node, script) for node in BOTH}
        for case, script in scripts.items()
    }
    for node in BOTH:
        for case in ("drained", "late"):
            bench.api.wait(
                "Workflow", f"{case}-{node}", lambda w: steps(w)[0]["phase"] == "Running"
            )
        bench.api.evict(pods["drained"][node])
        bench.api.patch("Pod", pods["late"][node], {"spec": {"activeDeadlineSeconds": 1}})
    for pod in pods["drained"].values():
        until(lambda pod=pod: bench.history[pod][-1] is None, "the drained pod to go")
    for pair in pods.values():
        bench.assert_alike(pair)


@pytest.mark.parametrize(("healthy", "asked"), [(0, 1), (1, 2)])
def test_rejections_are_alike_on_both_nodes(bench, healthy, asked):
    bench.leave_healthy(healthy)
    pods = {node: bench.run(f"refused-{node}", node, "true", gpus=asked) for node in BOTH}
    for node in BOTH:
        assert bench.workspace.finished(f"refused-{node}")["status"]["phase"] == "Failed"
        until(
            lambda n=node: "terminated" in init_state(bench.history[pods[n]][-1]["status"]),
            "a fuller status",
        )
    bench.assert_alike(pods)
    assert "Pod was rejected" in bench.history[pods[REAL]][-1]["status"]["message"]


def test_a_real_rejection_is_reshaped_and_later_restored(bench):
    start_regang(bench)
    bench.workspace.nodes.add("spare")
    bench.leave_healthy(0)
    pods = {n: bench.run(f"retried-{n}", n, "true", 1, retryStrategy=ON_ERROR) for n in BOTH}
    for node in BOTH:
        first, second = steps(bench.workspace.finished(f"retried-{node}"))
        assert (first["phase"], second["phase"]) == ("Error", "Succeeded")
        assert "no healthy devices present" in first["message"]
        assert second["hostNodeName"] == "spare"
        until(lambda n=node: bench.history[pods[n]][-1]["status"].get("message") == REJECTION)
        failed = [p["status"] for p in bench.history[pods[node]] if is_terminal(p["status"])]
        assert "message" not in failed[0]
        health = bench.api.wait("Node", node, lambda n: n["metadata"]["annotations"][names.HEALTH])
        assert json.loads(health["metadata"]["annotations"][names.HEALTH])["state"] == "Quarantined"
    real, simulated = (bench.milestones(pods[node]) for node in BOTH)
    assert (simulated[0], simulated[-1]) == (real[0], real[-1])


def test_a_gpu_fault_is_found_in_a_real_containers_log(bench):
    start_regang(bench)
    fault = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    script = f'[ "{{{{retries}}}}" = 0 ] && echo "{fault}" && exit 1; exit 0'
    pod = bench.run("ecc", REAL, script, 1, retryStrategy=ON_ERROR)
    first, second = steps(bench.workspace.finished("ecc"))
    assert (first["phase"], first["outputs"]["exitCode"]) == ("Error", "1")
    assert (second["phase"], second["hostNodeName"]) == ("Succeeded", SIMULATED)
    assert fault in bench.api.logs(pod, "main")
    judged = bench.api.wait("Pod", pod, lambda p: p["metadata"]["annotations"][names.VERDICT])
    assert json.loads(judged["metadata"]["annotations"][names.VERDICT])["cause"] == "infrastructure"
    assert "RuntimeError" not in json.dumps([judged["status"], first["message"]])


def test_a_stall_is_found_in_a_real_containers_log(bench):
    start_regang(bench)
    plain = {names.STALL_TIMEOUT: "10"}
    picky = plain | {names.PROGRESS_PATTERN: r"^step \d+$"}
    works = "for n in $(seq 15); do echo step $n; sleep 1; done; "
    cases = {
        "silent": (plain, f"trap 'exit 0' TERM; {works} sleep 999 & wait"),
        "chatty": (picky, f"{works} while true; do echo idle; sleep 1; done"),
    }
    pods = {
        name: bench.run(name, REAL, script, metadata={"annotations": annotations})
        for name, (annotations, script) in cases.items()
    }
    for name, pod in pods.items():
        (node,) = steps(bench.workspace.finished(name))
        assert node["phase"] == "Failed"
        assert f"the step on node {REAL} stalled" in node["message"]
        assert "step 15" in bench.api.logs(pod, "main")
        verdict, _ = recorded(bench.api, pod)
        assert (verdict["rule"], verdict["unclear"]) == ("stalled", True)

    path = bench.api.path("Pod", pods["silent"], None, "log")
    stamped = bench.api.request("GET", path, container="main", timestamps="true").text
    parts = (line.split(" ", 1) for line in stamped.splitlines(keepends=True))
    lines = [(epoch(stamp), text) for stamp, text in parts]
    for query in (
        {"sinceTime": timestamp(lines[5][0])},
        {"sinceTime": timestamp(lines[5][0]), "tailLines": "2", "limitBytes": "20"},
        {"sinceSeconds": "3600", "tailLines": "3"},
    ):
        real = bench.api.request("GET", path, container="main", **query).content
        assert real == select(lines, query, lines[-1][0])
