"""Real Argo runs to the end on simulated nodes."""

from regang_sandbox.nodes import outcomes
from regang_sandbox.workspace import steps

LABEL = "workflows.argoproj.io/report-outputs-completed"


def workflow(*templates):
    spec = {"entrypoint": templates[0]["name"], "templates": list(templates)}
    header = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
    return header | {"metadata": {"generateName": "w-"}, "spec": spec}


def shell(script, name="main", **more):
    container = {"image": "busybox", "command": ["sh", "-c", script]}
    container["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    return {"name": name, "container": container} | more


def test_outputs_reach_the_next_step(stock_argo):
    stock_argo.nodes.add("a")
    declared = {"parameters": [{"name": "x", "valueFrom": {"path": "/tmp/x"}}]}
    both = "{{steps.make.outputs.parameters.x}} {{steps.make.outputs.result}}"
    use = {"name": "use", "template": "use"}
    use["arguments"] = {"parameters": [{"name": "x", "value": both}]}
    name = stock_argo.submit(
        workflow(
            {"name": "all", "steps": [[{"name": "make", "template": "make"}], [use]]},
            shell("echo 42 > /tmp/x; echo said", "make", outputs=declared),
            shell("true", "use", inputs={"parameters": [{"name": "x"}]}),
        )
    )
    (used,) = steps(stock_argo.finished(name), "use")
    assert used["phase"] == "Succeeded"
    assert used["inputs"]["parameters"][0]["value"] == "42 said"


def test_a_dead_wait_container_leaves_its_result_open(stock_argo):
    stock_argo.nodes.add("a")
    stock_argo.submit(workflow(shell("sleep infinity")))
    (pod,) = stock_argo.pods.running()
    stock_argo.pods.end(pod, outcomes.evicted())
    stock_argo.api.wait("Pod", pod["metadata"]["name"], lambda p: p["status"]["reason"])
    (result,) = stock_argo.api.list("WorkflowTaskResult")
    assert result["metadata"]["labels"][LABEL] == "false"


def test_terminating_a_workflow_stops_its_pod(stock_argo):
    stock_argo.nodes.add("a")
    name = stock_argo.submit(workflow(shell("sleep infinity")))
    (pod,) = stock_argo.pods.running()
    stock_argo.api.patch("Workflow", name, {"spec": {"shutdown": "Terminate"}})
    assert stock_argo.finished(name)["status"]["phase"] == "Failed"
    stock_argo.api.wait("Pod", pod["metadata"]["name"], lambda p: p["status"]["phase"] == "Failed")


def test_the_real_agent_answers_for_a_plugin_that_is_not_enabled(stock_argo):
    stock_argo.nodes.add("a")
    name = stock_argo.submit(workflow({"name": "main", "plugin": {"absent": {}}}))
    (step,) = steps(stock_argo.finished(name))
    assert "no plugin executed the template" in step["message"]


def test_argo_restarts_with_another_configuration(stock_argo):
    stock_argo.argo.start({"failedPodRestart": {"enabled": True, "maxRestarts": 1}})
    stock_argo.nodes.add("a")
    stock_argo.nodes.black_hole("a")
    (step,) = steps(stock_argo.finished(stock_argo.submit(workflow(shell("true")))))
    assert (step["phase"], step["failedPodRestarts"]) == ("Failed", 1)
