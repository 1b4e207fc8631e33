"""Through real Argo: each kind of failure leaves one record, which follows it to its end."""

import pytest

from regang.api import names
from regang.api.gang import Cause
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from tests.builders import raw_pod
from tests.cli.running import data, run
from tests.gangs import scenes
from tests.gangs.scenes import FIRST_TRY_HANGS, PEER_LOST, plugin_step, step_gang
from tests.workflows import (
    ON_ERROR,
    cover_by_default,
    is_first_try,
    set_policy,
    step,
    workflow,
)

REJECTED = outcomes.no_healthy_devices()
NO_QUARANTINE = {"enabled": False}
SIZE = 3


def on(pool):
    return {"nodeSelector": {"pool": pool}}


def of_steps(name, **more):
    whole, member = step_gang(SIZE, FIRST_TRY_HANGS)
    return workflow(name, whole | more, member | on(name))


def by_plugin(name, **more):
    body = {"template": scenes.template(FIRST_TRY_HANGS, **on(name))}
    return workflow(name, plugin_step(replicas=SIZE, body=body, **more))


class Scene:
    """Runs workflows side by side, each on nodes of its own."""

    def __init__(self, w):
        self.w, self.fates = w, {}
        w.pods.on_start(self._fate)

    def submit(self, definition, *fates, nodes=0):
        name = definition["metadata"]["name"]
        self.fates[name] = list(fates)
        labels = {"pool": name, "nvidia.com/gpu.product": "NVIDIA-H100"}
        for node in self.w.nodes.add(*(f"{name}-{n}" for n in range(nodes)), gpus=1, labels=labels):
            self.w.api.patch("Node", node, {"spec": {"providerID": f"aws:///i-{node}"}})
        self.w.submit(definition)

    def members(self, name):
        return scenes.running(self.w, SIZE, scenes.of_workflow(name))

    def failures(self, name):
        """Returns the workflow's failures in order, each with its Incident's other fields."""
        specs = (each["spec"] for each in self.w.api.list("Incident"))
        found = [spec | f for spec in specs for f in spec["failures"] if f.get("workflow") == name]
        return sorted(found, key=lambda each: each.get("attempt", 0))

    def ended(self, name, *recoveries):
        def reached():
            found = self.failures(name)
            assert len(found) <= len(recoveries), found
            return tuple(each["recovery"] for each in found) == recoveries and found

        return until(reached, f"the failures of {name} to read {recoveries}", timeout=60)

    def explain(self, name):
        return data("explain", name, "-n", self.w.namespace, on=self.w)["attempts"]

    def _fate(self, pod):
        fates = self.fates.get(pod["metadata"]["labels"].get(names.ARGO_WORKFLOW))
        return fates.pop(0) if fates else None


@pytest.fixture(scope="module")
def scene(module_argo):
    w, scene = module_argo, Scene(module_argo)
    w.enable_plugin()
    cover_by_default(w, {"limit": 2}, quarantine=NO_QUARANTINE)
    w.nodes.add("shared", labels={"pool": "shared"})
    shared, retried = on("shared"), {"retryStrategy": ON_ERROR}
    scene.submit(workflow("lone", step(**shared, **retried)), REJECTED, REJECTED)
    scene.submit(workflow("rerun", step(**shared)), REJECTED, REJECTED)
    scene.submit(workflow("spent", step(**shared, retryStrategy={"limit": 0})), REJECTED)
    scene.submit(workflow("bug", step("exit 3", **shared, **retried)))
    scene.submit(workflow("drained", step(**on("drained"), **retried)), "sleep infinity", nodes=2)
    for form in (of_steps, by_plugin):
        for fault in ("lost", "unclear", "bug", "deleted"):
            scene.submit(form(f"{fault}-{form.__name__[3:]}", **retried), nodes=SIZE + 1)

    (pod,) = w.pods.running(1, f"{names.ARGO_WORKFLOW}=drained")
    w.api.evict(pod["metadata"]["name"])
    scene.lost = {}
    for form in ("steps", "plugin"):
        lost = scene.members(f"lost-{form}")[1]
        scene.lost[form] = lost["spec"]["nodeName"]
        w.nodes.shut_down(scene.lost[form])
        w.api.wait("Pod", lost["metadata"]["name"], lambda pod: pod["status"]["reason"])
        w.nodes.delete(scene.lost[form])
        w.pods.end(scene.members(f"unclear-{form}")[2], PEER_LOST)
        first, *peers = scene.members(f"bug-{form}")
        w.pods.end(first, Exit(1, log="ValueError: bad shape\n"))
        for peer in peers:
            w.pods.end(peer, PEER_LOST)
        unwanted = scene.members(f"deleted-{form}")
        w.api.delete("Workflow", f"deleted-{form}")
        for pod in unwanted:
            w.api.delete("Pod", pod["metadata"]["name"])
    return scene


@pytest.mark.parametrize(
    ("name", "outcome"), [("lone", "ReportedAsError"), ("rerun", "RunAgainByDefaultRetry")]
)
def test_each_attempt_of_a_lone_step_is_recorded_and_no_second_is_counted_twice(
    scene, name, outcome
):
    first, second = scene.ended(name, "Succeeded", "Succeeded")
    assert [each.get("attempt", 0) for each in (first, second)] == [0, 1]
    assert (first["rule"], first["evidence"]) == ("no-healthy-devices", "platform")
    assert (first["gpus"], first["outcome"], "startedAt" in first) == (1, outcome, False)
    assert first["idleUntil"] == second["failedAt"]
    assert first["restartedAt"] == second["restartedAt"] == second["idleUntil"]
    rows = [(a["attempt"], a["verdict"] and a["verdict"]["rule"]) for a in scene.explain(name)]
    assert rows == [(0, "no-healthy-devices"), (1, "no-healthy-devices"), (2, None)]


def test_a_step_that_is_not_retried_costs_no_wait(scene):
    (only,) = scene.ended("spent", "NotRetried")
    assert only["idleUntil"] == only["failedAt"]
    assert "restartedAt" not in only


def test_a_drained_pod_keeps_its_rule_though_it_is_gone(scene):
    (only,) = scene.ended("drained", "Succeeded")
    assert (only["rule"], "evidence" in only) == ("drained", False)
    assert only["startedAt"] <= only["failedAt"] <= only["restartedAt"]
    first, _ = scene.explain("drained")
    assert (first["pod"], first["verdict"]["rule"]) == (None, "drained")


@pytest.mark.parametrize("form", ["steps", "plugin"])
def test_a_gang_is_one_incident_that_describes_a_node_which_is_gone(scene, form):
    (only,) = scene.ended(f"lost-{form}", "Succeeded")
    node = scene.lost[form]
    assert (only["rule"], only["members"], only["gpus"]) == ("node-shutdown", SIZE, SIZE)
    assert only["node"] == {
        "name": node,
        "providerID": f"aws:///i-{node}",
        "gpuProduct": "NVIDIA-H100",
    }
    assert only["startedAt"] <= only["failedAt"] <= only["stoppedAt"] <= only["restartedAt"]
    scene.w.finished(f"lost-{form}")
    numbers = [each["attempt"] for each in scene.explain(f"lost-{form}")]
    assert numbers == ([0, 1] if form == "plugin" else [0] * SIZE + [1] * SIZE)


@pytest.mark.parametrize("form", ["steps", "plugin"])
def test_an_unclear_failure_blames_no_node_and_keeps_no_log(scene, form):
    (only,) = scene.ended(f"unclear-{form}", "Succeeded")
    assert (only["cause"], only["rule"], only["members"]) == ("unclear", "peer-lost", SIZE)
    assert (only["outcome"], "evidence" in only) == ("UnclearFailureRetried", False)
    assert "gloo" not in str(only)


def test_the_workloads_own_failures_and_deleted_workflows_leave_no_record(scene):
    for name in ("bug", "bug-steps", "bug-plugin"):
        scene.w.finished(name)
    # A failure that comes after them is recorded after them.
    scene.submit(workflow("last", step(**on("shared"), retryStrategy={"limit": 0})), REJECTED)
    scene.ended("last", "NotRetried")
    for name in ("bug", "bug-steps", "bug-plugin", "deleted-steps", "deleted-plugin"):
        assert scene.failures(name) == []


def test_a_cause_that_a_tenant_made_up_blames_no_node(scene):
    w, name = scene.w, "forged"
    cause = Cause(pod=name, at=0, infrastructure=True, rule="no-healthy-devices", message="no GPU")
    labels = {names.GANG: name, names.GANG_SIZE: "1"}
    forged = {names.GANG_CAUSE: cause.model_dump_json()}
    w.nodes.add("framed", labels={"pool": "framed"})
    pod = raw_pod(name, namespace=w.namespace, labels=labels, annotations=forged, **on("framed"))
    pod["spec"] |= {"schedulerName": names.SCHEDULER, "containers": [scenes.container("exit 1")]}
    w.api.create(pod)

    def reported():
        nodes = data("report", "-n", w.namespace, on=w)["nodes"]
        return next((each for each in nodes if each["name"] == "framed"), None)

    row = until(reported, "the forged cause to be recorded", timeout=60)
    assert (row["faults"], row["unconfirmedFaults"], row["rules"]) == (0, 0, {})


def test_explain_tells_of_a_workflow_that_is_gone(scene):
    scene.w.api.delete("Workflow", "lost-plugin")
    lines = run("explain", "lost-plugin", "-n", scene.w.namespace, on=scene.w).stdout.splitlines()
    assert lines[0].endswith("/lost-plugin: Deleted")
    cells = ["lost-plugin", "0", "Error", scene.lost["plugin"], "infrastructure", "node-shutdown"]
    assert lines[3].split() == cells
    assert "and succeeded" in lines[5]


def test_observe_mode_records_a_gang_once_and_says_what_enforce_would_have_done(scene):
    w = scene.w
    set_policy(w, mode="Observe", quarantine=NO_QUARANTINE)
    watched = workflow("watched", step(**on("shared"), retryStrategy=ON_ERROR))
    scene.submit(watched, REJECTED)
    scene.submit(of_steps("hung", retryStrategy=ON_ERROR), nodes=SIZE)
    lost, *survivors = scene.members("hung")
    assert is_first_try(lost)
    w.pods.end(lost, outcomes.evicted())
    (waiting,) = scene.ended("hung", "Waiting")
    assert (waiting["members"], "stoppedAt" in waiting) == (SIZE, False)
    for pod in survivors:
        w.pods.end(pod, PEER_LOST)
    (only,) = scene.ended("hung", "NotRetried")
    assert (only["observed"], only["idleUntil"]) == (True, only["stoppedAt"])
    scene.ended("watched", "NotRetried")

    def saved():
        observed = data("report", "-n", w.namespace, on=w)["observed"]
        return (observed["failures"], observed["wouldRetry"]) == (2, 2)

    until(saved, "both outcomes")
