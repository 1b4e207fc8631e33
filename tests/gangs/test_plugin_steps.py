"""Plugin gangs under the real Argo controller, its real agent and our plugin."""

import httpx
import pytest

from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import (
    FIRST_TRY_HANGS,
    GPU,
    ON_ERROR,
    container,
    is_live,
    members,
    plugin_step,
    running,
    template,
    variables,
    wait_until_nothing_is_held,
    workflow,
)

SLOW = {"metadata": {"annotations": {"sandbox.regang.io/stop-seconds": "4"}}}

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request) as results:
        yield results


def submit(w, *templates, **spec):
    w.enable_plugin()
    w.submit(workflow("wf", *templates, **spec))


def argo_shows_running(w):
    w.api.wait("Workflow", "wf", lambda wf: any(n["phase"] == "Running" for n in steps(wf)))


def sequence(*groups):
    return {"name": "main", "steps": [[step] for step in groups]}


@scene
def a_gang_that_loses_a_node_is_retried_whole_elsewhere(w):
    pods = template(FIRST_TRY_HANGS, **w.own_nodes(5)) | SLOW
    with staging.one_gang_at_a_time(w):
        submit(w, plugin_step(replicas=4, body={"template": pods}, retryStrategy=ON_ERROR))
        lost = running(w, 4)[2]["spec"]["nodeName"]
        w.nodes.shut_down(lost)
        assert w.phases("wf") == ("Succeeded", ["Error", "Succeeded"])

    assert steps(w.finished("wf"))[0]["message"].startswith(f"rank 2 on node {lost}")
    second = [pod for pod in members(w) if variables(pod)["REGANG_ATTEMPT"] == "1"]
    assert len({pod["spec"]["nodeName"] for pod in second} - {lost}) == 4
    wait_until_nothing_is_held(w)


@scene
def a_lost_race_for_a_node_is_retried(w):
    text = "Node didn't have enough resource: cpu, requested: 1000, used: 64000, capacity: 64000"

    def reject_once(pod):
        mine = variables(pod) if "regang.io/gang" in pod["metadata"]["labels"] else {}
        if (mine.get("REGANG_RANK"), mine.get("REGANG_ATTEMPT")) == ("1", "0"):
            return outcomes.Rejection("OutOfcpu", text)
        return None

    w.pods.on_start(reject_once)
    pods = template(FIRST_TRY_HANGS, **w.own_nodes(2))
    submit(w, plugin_step(body={"template": pods}, retryStrategy=ON_ERROR))
    # With no third node, this also shows that the node was not blamed.
    assert w.phases("wf") == ("Succeeded", ["Error", "Succeeded"])


@scene
def a_bug_is_failed_runs_once_and_argo_logs_finds_the_members(w):
    script = "echo I am $REGANG_RANK; [ $REGANG_RANK = 1 ] && sleep 1 && exit 7; sleep infinity"
    submit(w, plugin_step(script=script, retryStrategy=ON_ERROR))

    assert w.phases("wf") == ("Failed", ["Failed"])
    (node,) = steps(w.finished("wf"))
    culprit = members(w)[1]["spec"]["nodeName"]
    assert node["message"].startswith(f"rank 1 on node {culprit}, exit code 7: container main")
    assert node["outputs"]["exitCode"] == "7"
    assert "I am 1" in w.argo_cli("logs", "wf")
    w.api.delete("Workflow", "wf")
    until(lambda: not members(w) and not w.api.list("Gang"), "all to go with the workflow")


@scene
def loop_items_with_identical_bodies_each_run_and_results_flow_on(w):
    script = "echo size $REGANG_SIZE rank $REGANG_RANK > /dev/termination-log"
    train = plugin_step(replicas="{{workflow.parameters.nodes}}", script=script)
    loop = {"name": "loop", "template": "train", "withItems": ["same", "same"]}
    once = {"name": "once", "template": "train"}
    then = {
        "name": "then",
        "template": "say",
        "when": "'{{steps.once.outputs.result}}' =~ 'rank 0'",
    }
    say = {"name": "say", "container": container("true")}
    arguments = {"parameters": [{"name": "nodes", "value": "3"}]}
    submit(w, sequence(loop, once, then), train, say, arguments=arguments)

    assert w.phases("wf") == ("Succeeded", ["Succeeded"] * 4)
    results = [node["outputs"]["result"] for node in steps(w.finished("wf"), "train")]
    # In a loop, Argo insists on JSON.
    assert sorted(results) == ['"size 3 rank 0"', '"size 3 rank 0"', "size 3 rank 0"]
    assert len(members(w)) == 9


@scene
def members_inherit_from_the_workflow_and_pass_restricted(w):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    w.api.patch("Namespace", w.namespace, {"metadata": {"labels": labels}})
    w.argo.admit(w.api, "trainer")
    hardened = "{allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"
    shared = {
        "serviceAccountName": "trainer",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": "registry"}],
    }
    toleration = {"key": "gpu", "operator": "Exists"}
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("work", "cache")]
    claim = w.add_volume()
    pods = {"spec": {"containers": [container("true", volumeMounts=mounts)]}}
    submit(
        w,
        sequence({"name": "train", "template": "train"}) | {"tolerations": [toleration]},
        plugin_step(body={"template": pods}),
        **shared,
        podSpecPatch=f"containers: [{{name: main, securityContext: {hardened}}}]",
        podMetadata={"labels": {"run": "{{workflow.name}}"}},
        volumes=[{"name": "cache", "emptyDir": {}}],
        volumeClaimTemplates=[{"metadata": {"name": "work"}, "spec": claim}],
    )

    assert w.phases("wf") == ("Succeeded", ["Succeeded"])
    spec = members(w, "run=wf,regang.io/gang")[1]["spec"]
    assert {field: spec[field] for field in shared} == shared
    assert toleration in spec["tolerations"]
    assert spec["volumes"][:2] == [
        {"name": "cache", "emptyDir": {}},
        {"name": "work", "persistentVolumeClaim": {"claimName": "wf-work"}},
    ]


@scene
def members_are_kept_as_long_as_argos_pod_gc_says(w):
    w.enable_plugin()
    script = "[ $REGANG_RANK = 0 ] || sleep infinity"
    for name in ("OnPodSuccess", "OnWorkflowCompletion", "OnWorkflowSuccess"):
        rule = {"strategy": name, "deleteDelayDuration": "0s"}
        w.submit(workflow(name.lower(), plugin_step(script=script), podGC=rule))
    until(lambda: sum(pod["status"]["phase"] == "Succeeded" for pod in members(w)) == 3, "rank 0s")
    for pod in running(w, 3):
        w.pods.end(pod, 1)
    for name in ("onpodsuccess", "onworkflowcompletion", "onworkflowsuccess"):
        w.finished(name)

    def kept():
        labels = (pod["metadata"]["labels"] for pod in members(w))
        return sorted(each["workflows.argoproj.io/workflow"] for each in labels)

    until(lambda: len(kept()) <= 3, "the members to be collected")
    assert kept() == ["onpodsuccess", "onworkflowsuccess", "onworkflowsuccess"]


@scene
def a_bad_body_is_failed_without_a_retry_and_the_plugin_wants_its_token(w):
    calls = {
        "a": {"template": "train"},
        "b": {"template": "fixed"},
        "c": {"inline": plugin_step("")},
    }
    bad = [{"name": name, "continueOn": {"failed": True}} | call for name, call in calls.items()]
    main = {"name": "main", "steps": [bad, [{"name": "hold", "template": "hold"}]]}
    train = plugin_step(replicas="four", retryStrategy=ON_ERROR)
    fixed = plugin_step("fixed", body={"id": "train/0"})
    submit(w, main, train, fixed, {"name": "hold", "suspend": {}})

    held = w.api.wait("Workflow", "wf", lambda wf: "Suspend" in str(wf.get("status")))
    assert [node["phase"] for node in steps(held)] == ["Failed"] * 3
    same_id, inline, no_number = (node["message"] for node in steps(held))
    assert no_number == "plugin.gang: replicas: must be a whole number, not 'four'"
    assert 'id: set it to "{{node.name}}/{{retries}}"' in same_id
    assert "move it to spec.templates" in inline
    url = f"http://127.0.0.1:{w.pods.agent('wf').port}/api/v1/template.execute"
    assert httpx.post(url, json={}, trust_env=False, timeout=60).status_code == 403
    w.api.delete("Workflow", "wf")


@scene
def argo_retry_runs_the_gang_again(w):
    with staging.one_gang_at_a_time(w):
        submit(w, sequence({"name": "train", "template": "train"}), plugin_step())
        first = running(w, 2)
        w.pods.end(first[0], 1)
        assert w.phases("wf") == ("Failed", ["Failed"])
        w.argo_cli("retry", "wf")
        second = running(w, 2)
        for pod in second:
            w.pods.end(pod, 0)
        assert w.phases("wf") == ("Succeeded", ["Succeeded"])
    assert second[0]["metadata"]["uid"] != first[0]["metadata"]["uid"]


@scene
def argo_stop_ends_the_gang_but_lets_an_exit_handlers_run(w):
    cleanup = plugin_step("cleanup", script="sleep 1")
    submit(w, plugin_step(retryStrategy=ON_ERROR), cleanup, onExit="cleanup")
    argo_shows_running(w)
    w.argo_cli("stop", "wf")
    assert w.phases("wf") == ("Failed", ["Failed", "Succeeded"])
    wait_until_nothing_is_held(w)


@scene
def argo_terminate_ends_running_and_waiting_gangs(w):
    tasks = [{"name": name, "template": name} for name in ("runs", "waits")]
    waits = plugin_step("waits", body={"template": template(gpus=999)})
    submit(w, {"name": "main", "dag": {"tasks": tasks}}, plugin_step("runs"), waits)
    argo_shows_running(w)
    until(lambda: len(members(w)) == 4, "both gangs")
    w.argo_cli("terminate", "wf")
    assert w.phases("wf") == ("Failed", ["Failed", "Failed"])
    wait_until_nothing_is_held(w)


@scene
def the_workflows_deadline_ends_a_running_gang(w):
    no_handler = sequence({"name": "onExitOfWarmup", "template": "train"})
    submit(w, no_handler, plugin_step(retryStrategy=ON_ERROR), activeDeadlineSeconds=3600)
    argo_shows_running(w)
    w.api.patch("Workflow", "wf", {"spec": {"activeDeadlineSeconds": 1}})
    assert w.phases("wf") == ("Failed", ["Failed"])
    wait_until_nothing_is_held(w)


@scene
def a_steps_timeout_and_deadline_end_its_gang(w):
    tasks = [{"name": name, "template": name} for name in ("timeout", "deadline")]
    limited = plugin_step("timeout", timeout="8s"), plugin_step("deadline", activeDeadlineSeconds=2)
    submit(w, {"name": "main", "dag": {"tasks": tasks}}, *limited)
    assert w.phases("wf") == ("Failed", ["Failed", "Failed"])
    until(lambda: all("finishedAt" in g.get("status", {}) for g in w.api.list("Gang")), "the ends")
    wait_until_nothing_is_held(w)


@scene
def a_restarted_or_deleted_agent_finds_the_same_gang(w):
    submit(w, plugin_step(retryStrategy=ON_ERROR))
    pods = running(w, 2)
    argo_shows_running(w)
    agent = w.pods.agent("wf")
    for process in agent.processes.values():
        process.kill()
    until(lambda: all(each.running for each in agent.processes.values()), "the restart")
    w.api.delete("Pod", "wf-1340600742-agent", grace=0)
    until(lambda: w.pods.agent("wf") is not agent, "a new agent")
    for pod in pods:
        w.pods.end(pod, 0)

    assert w.phases("wf") == ("Succeeded", ["Succeeded"])
    assert [pod["metadata"]["uid"] for pod in members(w)] == [p["metadata"]["uid"] for p in pods]


@scene
def an_evicted_agent_is_replaced_and_no_second_copy_runs(w):
    with staging.one_gang_at_a_time(w):
        body = {"template": template(FIRST_TRY_HANGS) | SLOW}
        submit(w, plugin_step(body=body, retryStrategy=ON_ERROR | {"limit": "5"}))
        pods = running(w, 2)
        argo_shows_running(w)
        agent = w.pods.agent("wf")
        w.pods.end("wf-1340600742-agent", outcomes.evicted())
        until(lambda: w.pods.agent("wf") is not agent, "a new agent")
        # Whether Argo saw the failed agent before we removed it is a race; either way it goes on.
        if steps(w.api.get("Workflow", "wf"))[0]["phase"] == "Running":
            for pod in pods:
                w.pods.end(pod, 0)
        assert w.phases("wf")[0] == "Succeeded"
    wait_until_nothing_is_held(w)


@scene
def an_agent_that_is_lost_with_a_member_is_replaced_once_the_node_is_fenced(w):
    placement = w.own_nodes(1)
    submit(w, plugin_step(replicas=1, script=FIRST_TRY_HANGS, retryStrategy=ON_ERROR), **placement)
    lost = running(w, 1)[0]["spec"]["nodeName"]
    argo_shows_running(w)
    w.nodes.kill(lost, lag=0)
    taints = placement["tolerations"]
    w.nodes.add(f"{lost}-spare", gpus=1, labels=placement["nodeSelector"], taints=taints)
    fence = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}
    w.api.patch("Node", lost, {"spec": {"taints": [*taints, fence]}})
    assert w.phases("wf") == ("Succeeded", ["Error", "Succeeded"])


@scene
def a_step_that_waits_for_quota_says_so_and_then_runs(w):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    w.api.create(quota | {"spec": {"hard": {f"requests.{GPU}": "3"}}})
    loop = {"name": "loop", "template": "train", "withItems": [1, 2]}
    submit(w, sequence(loop), plugin_step(script="train"))
    w.pods.hold()

    def states(found):
        return sorted((node["phase"], "quota" in node.get("message", "")) for node in steps(found))

    w.api.wait("Workflow", "wf", lambda wf: states(wf) == [("Pending", True), ("Running", False)])
    until(lambda: sum(map(is_live, members(w))) == 2, "the waiting gang to hold nothing")
    w.pods.release()
    assert w.phases("wf") == ("Succeeded", ["Succeeded"] * 2)


test = scene.test()
