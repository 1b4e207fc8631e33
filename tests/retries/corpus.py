"""A workflow for each of Argo's features. A fault strikes the first pod of the template `hit`."""

from tests.workflows import dag, step, task, workflow

SHARED = {"pool": "shared"}
# Each namespace has nodes of its own for the steps that a fault may strike.
EXPOSED = {"pool": "{{workflow.namespace}}"}


def hit(script="true", **more):
    return step(script, "hit", nodeSelector=EXPOSED, **more)


def hit_of(**body):
    return {"name": "hit", "nodeSelector": EXPOSED, **body}


def plain(name="other", script="true", **more):
    return step(script, name, gpus=0, nodeSelector=SHARED, **more)


def sequence(*groups, name="list", **more):
    return {"name": name, "steps": [g if isinstance(g, list) else [g] for g in groups], **more}


def given(**values):
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def member(name, **more):
    return {"name": name, "image": "trainer", "command": ["true"], **more}


def hook(expression, template="other"):
    return {"expression": expression, "template": template}


HIT, OTHER, BUG = hit(), plain(), plain("bug", "exit 1")
TAKES_X = {"parameters": [{"name": "x"}]}
WRITES_X = {"parameters": [{"name": "x", "globalName": "x", "valueFrom": {"path": "/tmp/x"}}]}
SEMAPHORE = {"semaphores": [{"configMapKeyRef": {"name": "limits", "key": "one"}}]}
CACHE = {"key": "{{workflow.namespace}}", "cache": {"configMap": {"name": "differential"}}}
FILES = {"name": "files", "s3": {"bucket": "b", "key": "k", "endpoint": "storage.invalid"}}

PREREQUISITES = [
    workflow("library", dag(task("hit")), HIT, kind="WorkflowTemplate"),
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "limits"}, "data": {"one": "1"}},
]
BY_REFERENCE = workflow("workflow-template-ref", workflowTemplateRef={"name": "library"})
CORPUS = [
    BY_REFERENCE,
    workflow(
        "steps-outputs-when",
        sequence(
            task("hit"),
            [
                task(
                    "yes",
                    "echo",
                    when="{{steps.hit.outputs.result}} == heads",
                    arguments=given(x="{{steps.hit.outputs.parameters.x}}"),
                ),
                task("no", "other", when="{{steps.hit.outputs.result}} == tails"),
            ],
        ),
        hit("echo 7 > /tmp/x; echo heads", outputs=WRITES_X),
        plain("echo", "echo {{inputs.parameters.x}}", inputs=TAKES_X),
        OTHER,
    ),
    workflow(
        "depends",
        dag(
            task("hit"),
            task("good", "other", depends="hit.Succeeded"),
            task("bad", "other", depends="hit.Failed || hit.Errored"),
        ),
        HIT,
        OTHER,
    ),
    workflow("loop", dag(task("hit", withItems=["a.b", "c"])), HIT),
    workflow("parallelism", sequence(task("hit", withSequence={"count": 2})), HIT, parallelism=1),
    workflow(
        "fail-fast",
        sequence([task("hit"), task("bug"), task("other")], parallelism=1, failFast=True),
        HIT,
        BUG,
        OTHER,
    ),
    workflow(
        "continue-on",
        sequence(task("bug", continueOn={"failed": True}), task("hit", continueOn={"error": True})),
        BUG,
        HIT,
    ),
    workflow(
        "workflow-hook",
        sequence(task("hit")),
        HIT,
        OTHER,
        hooks={"running": hook('workflow.status == "Running"')},
    ),
    workflow(
        "step-hooks",
        sequence(
            task(
                "hit",
                hooks={"bad": hook('steps.hit.status == "Failed"'), "exit": {"template": "other"}},
            )
        ),
        HIT,
        OTHER,
    ),
    workflow(
        "task-hook",
        dag(task("other", hooks={"done": hook('tasks.other.status == "Succeeded"', "hit")})),
        HIT,
        OTHER,
    ),
    workflow("exit-handler", BUG, HIT, onExit="hit"),
    workflow(
        "daemon-crash",
        sequence(task("db"), task("hit"), task("client")),
        plain("db", "sleep infinity", daemon=True),
        HIT,
        plain("client", "sleep infinity"),
    ),
    workflow("memoize", sequence(task("hit"), task("again", "hit")), hit(memoize=CACHE)),
    workflow(
        "locks",
        dag(task("hit", withSequence={"count": 2})),
        hit(synchronization=SEMAPHORE),
        synchronization={"mutexes": [{"name": "only"}]},
    ),
    workflow("deadlines", hit(timeout="10m", activeDeadlineSeconds=500), activeDeadlineSeconds=900),
    workflow(
        "suspend",
        sequence([task("pause"), task("hit")]),
        {"name": "pause", "suspend": {"duration": "1"}},
        HIT,
    ),
    workflow(
        "container-set",
        dag(task("hit"), task("other", depends="hit")),
        hit_of(containerSet={"containers": [member("a"), member("main", dependencies=["a"])]}),
        OTHER,
    ),
    workflow("script", hit_of(script={"image": "trainer", "command": ["sh"], "source": "true"})),
    workflow(
        "resource",
        hit_of(resource={"action": "get", "flags": ["configmap", "limits"]}),
    ),
    workflow(
        "data",
        hit_of(
            data={"source": {"artifactPaths": FILES}, "transformation": [{"expression": "data"}]}
        ),
    ),
    workflow(
        "template-ref",
        sequence({"name": "fit", "templateRef": {"name": "library", "template": "graph"}}),
    ),
    workflow(
        "inline", dag({"name": "fit", "inline": {k: v for k, v in HIT.items() if k != "name"}})
    ),
    workflow(
        "recursion",
        sequence(
            task("hit"),
            task("list", when="{{inputs.parameters.x}} == first", arguments=given(x="last")),
            inputs=TAKES_X,
        ),
        HIT,
        arguments=given(x="first"),
    ),
    workflow("pod-gc", HIT, podGC={"strategy": "OnPodCompletion", "deleteDelayDuration": "0s"}),
    workflow("sidecar", hit(sidecars=[member("proxy")])),
]
