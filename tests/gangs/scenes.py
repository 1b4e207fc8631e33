"""Gangs and workflows as plain objects, and ways to look at them."""

from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from tests.workflows import workflow as workflow

GPU = "nvidia.com/gpu"
ON_ERROR = {"retryPolicy": "OnError", "limit": "2"}
FIRST_TRY_HANGS = "[ $REGANG_ATTEMPT != 0 ] || sleep infinity"
PEER_LOST = Exit(1, log="RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer\n")
STOP_SECONDS = "sandbox.regang.io/stop-seconds"
FINAL = ("Succeeded", "Failed", "Error")


def container(script="sleep infinity", gpus=1, **fields):
    resources = {"limits": {GPU: gpus}} if gpus else {}
    command = ["sh", "-c", script]
    return {"name": "main", "image": "trainer", "command": command, "resources": resources} | fields


def template(script="sleep infinity", gpus=1, **spec):
    return {"spec": {"containers": [container(script, gpus)], **spec}}


def gang(name, replicas=2, script="sleep infinity", gpus=1, **spec):
    if "roles" not in spec:
        spec = {"replicas": replicas, "template": template(script, gpus)} | spec
    return {
        "apiVersion": "regang.io/v1alpha1",
        "kind": "Gang",
        "metadata": {"name": name},
        "spec": spec,
    }


def plugin_step(name="train", replicas=2, script="sleep infinity", body=None, **fields):
    spec = gang(name, replicas, script, **(body or {}))["spec"]
    return {"name": name, "plugin": {"gang": {"id": "{{node.name}}/{{retries}}", **spec}}, **fields}


def step_gang(size, script="sleep infinity", **dag):
    """The two templates of a gang of steps, as they are written by hand."""
    labels = {"regang.io/gang": "train", "regang.io/gang-size": str(size)}
    loop = {"name": "member", "template": "member", "withSequence": {"count": size}}
    member = {"name": "member", "metadata": {"labels": labels}, "container": container(script)}
    return {"name": "train", "dag": {"tasks": [loop]}, **dag}, member


def status_when(w, name, test):
    return w.api.wait("Gang", name, lambda found: test(found.get("status", {})))["status"]


def in_phase(w, name, *phases):
    """The Gang's status once it has one of the phases, or has ended."""
    status = status_when(w, name, lambda status: status.get("phase") in (*phases, *FINAL))
    assert status["phase"] in phases, status
    return status


def members(w, labels="regang.io/gang"):
    return sorted(w.api.list("Pod", labels=labels), key=rank)


def running(w, count, labels="regang.io/gang"):
    return sorted(w.pods.running(count, labels), key=rank)


def of_workflow(name):
    return f"regang.io/gang,workflows.argoproj.io/workflow={name}"


def rank(pod):
    return int(pod["metadata"].get("annotations", {}).get("regang.io/rank") or -1)


def variables(pod):
    main = next(each for each in pod["spec"]["containers"] if each["name"] == "main")
    return {each["name"]: each.get("value") for each in main["env"]}


def is_live(pod):
    return pod["status"]["phase"] not in ("Succeeded", "Failed")


def wait_until_nothing_is_held(w, labels="regang.io/gang"):
    def released():
        pods = members(w, labels)
        services = {pod["metadata"]["labels"].get("regang.io/service") for pod in pods}
        left = {each["metadata"]["name"] for each in w.api.list("Service")}
        return not any(map(is_live, pods)) and not left & services

    until(released, f"the pods and Services of {labels} to be released")
