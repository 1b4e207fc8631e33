"""Through real Argo: the policy's defaultRetry. The tests share a cluster, and go in order."""

import subprocess
from collections import Counter, defaultdict
from types import SimpleNamespace

import msgspec
import pytest

from regang.api import names
from regang.api.names import RANK
from regang.api.outcome import Outcome
from regang.argo import held
from regang.kube.pods import Pod
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.services.failed_nodes import FailedNodeCache
from regang_sandbox.nodes import outcomes, statuses
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.gangs.scenes import STOP_SECONDS, plugin_step, step_gang
from tests.workflows import (
    cover_by_default,
    dag,
    fence,
    phases,
    recorded,
    step,
    task,
    workflow,
    workflow_of,
)

LIMIT = 2
# In a step's first seconds, Argo would replace a missing pod by itself.
ARGO_ENV = {"RECENTLY_STARTED_POD_DURATION": "0s"}
REJECTED, FOREVER = outcomes.no_healthy_devices(), "sleep infinity"
OPT_OUT = {names.DEFAULT_RETRY: "false"}
TEMPLATES = [
    workflow("plain", step(), kind="WorkflowTemplate"),
    workflow("opted-out", step(), kind="WorkflowTemplate", labels=OPT_OUT),
    workflow("opted-out", step(), kind="ClusterWorkflowTemplate", labels=OPT_OUT),
]
CLUSTER_REF = {"name": "opted-out", "clusterScope": True}
# A workflow, the fates of its pods in turn, how many pods run, and the phases of Argo's nodes.
CASES = [
    (workflow("once", step()), [REJECTED], 2, ["Succeeded"]),
    (workflow("no-gpu", step(gpus=0)), [REJECTED] * LIMIT, 3, ["Succeeded"]),
    (workflow("spent", step()), [REJECTED] * 9, LIMIT + 1, ["Failed"]),
    (workflow("started", step()), [outcomes.evicted()], 1, ["Failed"]),
    (workflow("bug", step()), ["exit 1"], 1, ["Failed"]),
    (workflow("own", step(retryStrategy={"limit": 1})), [REJECTED] * 9, 2, ["Failed"] * 2),
    (workflow("own-zero", step(retryStrategy={"limit": 0})), [REJECTED], 1, ["Failed"]),
    (
        workflow("own-dag", dag(task("main"), retryStrategy={"limit": 1}), step()),
        [REJECTED],
        2,
        ["Failed", "Succeeded"],
    ),
    (workflow("out", step(), labels=OPT_OUT), [REJECTED], 1, ["Failed"]),
    (workflow("out-ref", workflowTemplateRef={"name": "opted-out"}), [REJECTED], 1, ["Failed"]),
    (workflow("out-cluster", workflowTemplateRef=CLUSTER_REF), [REJECTED], 1, ["Failed"]),
]


class Scene:
    """Gives each workflow's pods their fates in turn. In a gang, those are rank 0's."""

    def __init__(self, workspace):
        self.w, self.api = workspace, workspace.api
        self.fates = defaultdict(list)
        self.peers = defaultdict(list)
        self.pods = defaultdict(list)
        workspace.pods.on_start(self._fate)

    def submit(self, definition, *fates, peers=()):
        name = definition["metadata"]["name"]
        self.fates[name], self.peers[name] = list(fates), list(peers)
        return self.w.submit(definition)

    def running(self, name, nth=1):
        """Returns the workflow's nth pod, once it runs and Argo has seen that."""
        until(lambda: len(self.pods[name]) >= nth, f"pod {nth} of {name}")
        pod = self.pods[name][nth - 1]
        self.api.wait("Pod", pod["metadata"]["name"], lambda p: p["status"]["phase"] == "Running")
        self.api.wait("Workflow", name, lambda stored: set(phases(stored)) == {"Running"})
        return pod

    def ended(self, name):
        """Returns how many pods ran, and the phases of Argo's nodes."""
        finished = self.w.finished(name, timeout=60)
        return len(self.pods[name]), phases(finished)

    def runs_by_rank(self, name):
        return Counter(pod["metadata"]["annotations"][RANK] for pod in self.pods[name])

    def _fate(self, pod):
        name = workflow_of(pod)
        self.pods[name].append(pod)
        is_peer = pod["metadata"]["annotations"].get(RANK, "0") != "0"
        fates = (self.peers if is_peer else self.fates)[name]
        return fates.pop(0) if fates else "true"


def cover(workspace, **settings):
    cover_by_default(workspace, {"limit": LIMIT, **settings}, quarantine={"enabled": False})


@pytest.fixture(scope="module")
def scene(module_argo):
    module_argo.argo.start(env=ARGO_ENV)
    module_argo.enable_plugin()
    for template in TEMPLATES:
        module_argo.api.create(template)
    module_argo.nodes.add("a", "b", "c", gpus=64)
    cover(module_argo)
    scene = Scene(module_argo)
    for definition, fates, _, _ in CASES:
        scene.submit(definition, *fates)
    return scene


@pytest.fixture
def started_too(scene):
    cover(scene.w, includeStarted=True)
    return scene


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0]["metadata"]["name"])
def test_a_step_that_no_strategy_governs_and_that_never_started_runs_again(scene, case):
    definition, _, pods, nodes = case
    assert scene.ended(definition["metadata"]["name"]) == (pods, nodes)


@pytest.mark.parametrize("name", ["once", "no-gpu", "spent"])
def test_a_rerun_avoids_the_nodes_that_failed_it(scene, name):
    count, _ = scene.ended(name)
    assert len({pod["spec"]["nodeName"] for pod in scene.pods[name]}) == count


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("spent", Outcome.SPENT), ("started", Outcome.STARTED), ("out", Outcome.NO_STRATEGY)],
)
def test_the_last_pod_says_why_it_was_not_run_again(scene, name, outcome):
    scene.ended(name)
    verdict, stored = recorded(scene.api, scene.pods[name][-1]["metadata"]["name"])
    assert (verdict["cause"], stored) == ("infrastructure", outcome)


def test_a_rerun_leaves_an_event_on_the_workflow(scene):
    about = "reason=InfrastructureFailure,involvedObject.kind=Workflow,involvedObject.name=once"
    (event,) = until(lambda: scene.api.list("Event", fields=about), "the Event")
    assert event["message"].endswith(Outcome.RERUN.explanation)


def test_argo_retry_starts_a_fresh_count(scene, tools):
    scene.ended("spent")
    scene.fates["spent"] = [REJECTED] * LIMIT
    command = [tools.argo, f"--kubeconfig={scene.w.kubeconfig}", "-n", scene.w.namespace]
    subprocess.run([*command, "retry", "spent"], check=True, capture_output=True, timeout=60)
    assert scene.ended("spent") == (2 * (LIMIT + 1), ["Succeeded"])


def test_a_cron_workflows_runs_are_covered(scene):
    scene.fates.default_factory = lambda: [REJECTED]
    spec = {"schedules": ["@every 2s"], "concurrencyPolicy": "Forbid"}
    spec["workflowSpec"] = workflow("", step())["spec"]
    scene.api.create(workflow("cron", kind="CronWorkflow", **spec))
    label = "workflows.argoproj.io/cron-workflow"
    first, *_ = until(lambda: scene.api.list("Workflow", labels=label))
    scene.api.patch("CronWorkflow", "cron", {"spec": {"suspend": True}})
    assert scene.ended(first["metadata"]["name"]) == (2, ["Succeeded"])


def test_a_running_pod_that_a_restarted_kubelet_rejects_counts_as_started(scene):
    pod = scene.running(scene.submit(workflow("readmitted", step()), FOREVER))
    status = statuses.rejected(REJECTED, statuses.now())
    scene.w.pods.set_status(pod, status | {"containerStatuses": [], "initContainerStatuses": []})
    assert scene.ended("readmitted") == (1, ["Failed"])


def test_a_rejected_member_runs_again_alone_and_a_rejected_plugin_gang_whole(scene):
    scene.submit(workflow("member", *step_gang(2)), REJECTED)
    scene.submit(workflow("plugin", plugin_step()), REJECTED, peers=[REJECTED])
    scene.submit(workflow("plugin-spent", plugin_step()), *[REJECTED] * 9, peers=[REJECTED] * 9)
    scene.submit(workflow("plugin-out", plugin_step(), labels=OPT_OUT), REJECTED, peers=[REJECTED])
    assert scene.ended("member") == (3, ["Succeeded"] * 2)
    assert scene.runs_by_rank("member") == {"0": 2, "1": 1}
    for name, gangs, phase in [
        ("plugin", 2, "Succeeded"),
        ("plugin-spent", LIMIT + 1, "Error"),
        ("plugin-out", 1, "Error"),
    ]:
        assert scene.ended(name)[1] == [phase], name
        assert len(scene.api.list("Gang", labels=f"{names.ARGO_WORKFLOW}={name}")) == gangs


def test_include_started_runs_a_broken_gang_again_whole(started_too):
    scene = started_too
    forms = {"broken-steps": step_gang(2), "broken-plugin": [plugin_step()]}
    for name, templates in forms.items():
        scene.submit(workflow(name, *templates), FOREVER, peers=[FOREVER])
    for name in forms:
        scene.running(name, 1)
        scene.w.pods.end(scene.running(name, 2), outcomes.evicted())
    for name in forms:
        assert set(scene.ended(name)[1]) == {"Succeeded"}, name
        assert scene.runs_by_rank(name) == {"0": 2, "1": 2}, name


def test_argos_sigkill_for_a_held_pod_spares_the_rerun_of_that_name(started_too):
    scene, name = started_too, "same-name"
    whole, member = step_gang(2)
    member["metadata"]["annotations"] = {STOP_SECONDS: "600"}
    scene.submit(workflow(name, whole, member), *[FOREVER] * 2, peers=[FOREVER] * 2)
    lost, peer = scene.running(name, 1), scene.running(name, 2)
    scene.w.pods.end(lost, outcomes.evicted())
    # The lost member is held until its peer has ended, and meanwhile Argo starts its timer.
    scene.api.wait("Workflow", name, lambda w: any("outputs" in node for node in steps(w)))
    scene.w.pods.end(peer, 143)
    reruns = scene.running(name, 3), scene.running(name, 4)
    (replica,) = scene.w.regang.replicas
    calls = "regang_admission_seconds_count"
    until(lambda: replica.metric(calls, webhook="stale-kill", result="refused"), "Argo's SIGKILL")
    for pod in reruns:
        scene.w.pods.end(pod, 0)
    assert scene.ended(name) == (4, ["Succeeded"] * 2)


def test_a_gang_ends_once_it_has_spent_its_limit_or_opted_out(started_too):
    scene = started_too
    scene.submit(workflow("gang-out", *step_gang(2), labels=OPT_OUT), REJECTED, peers=[FOREVER])
    scene.submit(workflow("member-spent", *step_gang(2)), *[REJECTED] * 9, peers=[FOREVER] * 9)
    lost = [outcomes.evicted()] * 9
    scene.submit(workflow("gang-spent", *step_gang(2)), *lost, peers=[FOREVER] * 9)
    for name, runs in [("gang-out", 1), ("member-spent", LIMIT + 1), ("gang-spent", LIMIT + 1)]:
        assert set(scene.ended(name)[1]) <= {"Failed", "Error"}, name
        assert scene.runs_by_rank(name)["0"] == runs, name
    assert scene.runs_by_rank("member-spent")["1"] == 1


def test_a_step_whose_sibling_has_failed_runs_again_unless_its_template_fails_fast(started_too):
    scene = started_too
    tasks = [task("main"), task("bug", depends="pause"), task("pause")]
    others = step(), step(name="bug"), {"name": "pause", "suspend": {"duration": "2"}}
    forms = {"sibling": {}, "fail-fast": {"failFast": True, "parallelism": 3}}
    for name, fields in forms.items():
        scene.submit(workflow(name, dag(*tasks, **fields), *others), FOREVER, "exit 1")
    for name in forms:
        scene.api.wait("Workflow", name, lambda stored: phases(stored, "bug") == ["Failed"])
        scene.w.pods.end(scene.pods[name][0], outcomes.evicted())
    ends = {name: phases(scene.w.finished(name, timeout=30), "main") for name in forms}
    assert ends == {"sibling": ["Succeeded"], "fail-fast": ["Failed"]}


def test_a_deleted_pod_runs_again_unless_force_leaves_nothing_to_hold(started_too):
    scene = started_too
    for name, grace in (("by-hand", None), ("by-force", 0)):
        pod = scene.running(scene.submit(workflow(name, step()), FOREVER))
        scene.api.delete("Pod", pod["metadata"]["name"], grace=grace)
    assert [scene.ended("by-hand"), scene.ended("by-force")] == [(2, ["Succeeded"]), (1, ["Error"])]


def test_a_daemon_runs_again_only_if_it_never_started(started_too):
    scene = started_too
    templates = (
        {"name": "list", "steps": [[task("db")], [task("pause")]]},
        step(name="db", daemon=True),
        {"name": "pause", "suspend": {}},
    )
    scene.submit(workflow("daemon", *templates), REJECTED, FOREVER)
    pod = scene.running("daemon", 2)
    scene.w.pods.end(pod, outcomes.evicted())
    assert recorded(scene.api, pod["metadata"]["name"])[1] == Outcome.STARTED
    scene.api.wait("Workflow", "daemon", lambda stored: phases(stored) == ["Failed"])
    assert len(scene.pods["daemon"]) == 2


def test_the_failed_runs_outputs_are_not_used(started_too):
    scene = started_too
    outputs = {"parameters": [{"name": "x", "valueFrom": {"path": "/x", "default": "unwritten"}}]}
    scene.submit(workflow("stale", step(outputs=outputs)), f"echo stale > /x; {FOREVER}")
    # In a shutdown, `wait` lives long enough to report what was written.
    scene.w.pods.end(scene.running("stale"), outcomes.NODE_SHUTDOWN)
    (node,) = steps(scene.w.finished("stale"))
    assert node["outputs"]["parameters"][0]["value"] == "unwritten"
    assert node["outputs"]["exitCode"] == "0"


def test_the_limit_holds_for_drained_pods_and_across_a_restart(started_too):
    scene = started_too
    scene.submit(workflow("drained", step()), *[FOREVER] * 9)
    for nth in range(1, LIMIT + 2):
        pod = scene.running("drained", nth)
        if nth == LIMIT:
            scene.w.regang.stop()
            scene.w.regang.start()
            scene.w.regang.wait_armed()
        scene.api.evict(pod["metadata"]["name"])
    count, (phase,) = scene.ended("drained")
    assert (count, phase in ("Failed", "Error")) == (LIMIT + 1, True)


def test_a_fenced_pod_that_would_gain_nothing_is_left_to_kubernetes(started_too):
    scene = started_too
    scene.w.nodes.add("doomed", labels={"doomed": "true"})
    there = {"nodeSelector": {"doomed": "true"}, "tolerations": [{"operator": "Exists"}]}
    scene.submit(workflow("fenced-out", step(**there), labels=OPT_OUT), FOREVER)
    scene.submit(workflow("fenced-then", step(**there)), FOREVER)
    left, ended = scene.running("fenced-out"), scene.running("fenced-then")
    fence(scene.w, "doomed")
    uid = ended["metadata"]["uid"]
    scene.api.wait("Pod", ended["metadata"]["name"], lambda pod: pod["metadata"]["uid"] != uid)
    assert scene.api.get("Pod", left["metadata"]["name"])["status"]["phase"] == "Running"


def test_a_workflow_that_is_stopped_during_the_hold_ends_with_no_rerun(started_too):
    scene = started_too
    strategies = {"stopped": "Stop", "terminated": "Terminate"}
    for name in strategies:
        scene.submit(workflow(name, step(), step(name="bye"), onExit="bye"), FOREVER)
    pods = [scene.running(name) for name in strategies]
    # The hold lasts until Argo has seen the pod as Pending.
    scene.w.argo.stop()
    for pod, (name, strategy) in zip(pods, strategies.items(), strict=True):
        scene.w.pods.end(pod, outcomes.evicted())
        scene.api.wait("Pod", pod["metadata"]["name"], lambda p: p["status"]["phase"] == "Pending")
        scene.api.patch("Workflow", name, {"spec": {"shutdown": strategy}})
    scene.w.argo.start(env=ARGO_ENV)
    assert scene.ended("stopped") == (2, ["Failed", "Succeeded"])
    assert scene.ended("terminated") == (1, ["Failed"])
    for pod in pods:
        scene.api.wait("Pod", pod["metadata"]["name"], lambda p: p["status"]["phase"] == "Failed")


def test_a_replica_that_does_not_lead_also_learns_which_node_to_avoid():
    cluster = SimpleNamespace(failed_nodes=FailedNodeCache())
    metadata = {"name": "p", "namespace": "n", "labels": {names.ARGO_WORKFLOW: "w"}}
    status = {"phase": "Pending", "conditions": [held.condition(held.Reason.RERUN, "", 0)]}
    pod = msgspec.convert({"metadata": metadata, "spec": {"nodeName": "a"}, "status": status}, Pod)
    NodeAttribution(cluster).on_pod(None, pod)
    assert cluster.failed_nodes.nodes_for(pod) == ("a",)
