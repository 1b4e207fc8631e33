"""The controller reports a failed plugin gang to Argo ahead of the agent."""

from regang_sandbox.nodes import outcomes
from regang_sandbox.workspace import steps
from tests.gangs.scenes import (
    ON_ERROR,
    in_phase,
    of_workflow,
    plugin_step,
    running,
    workflow,
)


def dag(*tasks, **fields):
    return {"name": "main", "dag": {"tasks": [{"name": t, "template": t} for t in tasks]}, **fields}


# Those that must be left alone come first, so the others show that we have got to them.
WORKFLOWS = {
    "last-try": [plugin_step(replicas=1, retryStrategy=ON_ERROR | {"limit": "0"})],
    "beside-another": [
        dag("train", "other"),
        plugin_step(replicas=1, retryStrategy=ON_ERROR),
        plugin_step("other", replicas=1, metadata={"labels": {"other": "true"}}),
    ],
    "in-a-dag": [dag("train", retryStrategy=ON_ERROR), plugin_step(replicas=1)],
    "alone": [plugin_step(replicas=1, retryStrategy=ON_ERROR)],
}


def test_argo_retries_a_gang_of_which_its_agent_has_said_nothing(argo):
    argo.argo.start(env={"ARGO_AGENT_PATCH_RATE": "1h"})
    argo.nodes.add("a")
    argo.enable_plugin()
    for name, templates in WORKFLOWS.items():
        argo.submit(workflow(name, *templates))
    members = {name: running(argo, 1, f"{of_workflow(name)},!other")[0] for name in WORKFLOWS}
    for name in WORKFLOWS:
        argo.api.wait("Workflow", name, lambda found: steps(found, "train"))

    def first_attempt(name):
        return steps(argo.api.get("Workflow", name), "train")[0]

    argo.argo.process.freeze()
    try:
        messages = {}
        for name, pod in members.items():
            argo.pods.end(pod, outcomes.evicted())
            gang = pod["metadata"]["labels"]["regang.io/gang"]
            messages[name] = in_phase(argo, gang, "Error")["message"]
        for name in ("in-a-dag", "alone"):
            argo.api.wait("Workflow", name, lambda found: steps(found)[0]["phase"] == "Error")
        argo.api.wait("WorkflowTaskSet", "beside-another", lambda found: found["status"]["nodes"])
        assert first_attempt("beside-another")["phase"] == "Pending"
        assert not argo.api.get("WorkflowTaskSet", "last-try").get("status", {}).get("nodes")
    finally:
        argo.argo.process.thaw()

    for name in WORKFLOWS.keys() - {"last-try"}:
        argo.api.wait("Workflow", name, lambda found: len(steps(found, "train")) == 2)
        failed = first_attempt(name)
        assert (failed["phase"], failed["message"]) == ("Error", messages[name])
        assert failed["outputs"] == {"exitCode": "137"}
