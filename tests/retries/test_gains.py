"""Through real Argo: wherever Error gains a retry, an infrastructure failure gets one."""

import pytest

from regang.api import names
from regang.kube.meta import epoch
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.outcomes import Exit, Rejection
from regang_sandbox.workspace import steps
from tests.workflows import (
    ON_ERROR,
    container,
    dag,
    is_first_try,
    phases,
    step,
    task,
    workflow,
    workflow_of,
)

FAMILIES = {
    "no-healthy-devices": outcomes.no_healthy_devices(),
    "other-vendor": outcomes.no_healthy_devices("amd.com/gpu"),
    "gpu-is-lost": outcomes.GPU_IS_LOST,
    "out-of-cpu": Rejection("OutOfcpu", "Node didn't have enough resource: cpu"),
    "shutting-down": outcomes.SHUTTING_DOWN,
    "pressure-with-dead-wait": outcomes.evicted(),
    "spot": outcomes.NODE_SHUTDOWN,
    "reboot": outcomes.LOST_IN_REBOOT,
    "runtime-hook": outcomes.start_error(),
    "ecc": Exit(1, log="secret\nRuntimeError: CUDA error: uncorrectable ECC error encountered\n"),
}

RETRIED = step(retryStrategy=ON_ERROR)
MEMBERS = [container() | {"name": "main"}, container(gpus=0) | {"name": "second"}]
LIBRARY = workflow(
    "library",
    RETRIED,
    dag(task("bare"), retryStrategy=ON_ERROR),
    step(name="bare"),
    kind="WorkflowTemplate",
)
WIDE = workflow("wide", step(), kind="WorkflowTemplate", retryStrategy=ON_ERROR)
SHAPES = [
    workflow(
        "script",
        {
            "name": "main",
            "retryStrategy": ON_ERROR,
            "script": {"image": "python", "command": ["python"], "source": "pass"},
        },
    ),
    workflow(
        "container-set",
        {"name": "main", "retryStrategy": ON_ERROR, "containerSet": {"containers": MEMBERS}},
    ),
    workflow("always", step(retryStrategy={"retryPolicy": "Always", "limit": 2})),
    workflow("template-defaults", step(), templateDefaults={"retryStrategy": ON_ERROR}),
    workflow("on-the-workflow", step(), retryStrategy=ON_ERROR),
    workflow(
        "template-ref", dag({"name": "fit", "templateRef": {"name": "library", "template": "main"}})
    ),
    workflow(
        "referenced-dag",
        dag({"name": "fit", "templateRef": {"name": "library", "template": "graph"}}),
    ),
    workflow("workflow-template-ref", workflowTemplateRef={"name": "wide"}),
    workflow("enclosing-dag", dag(task("main"), retryStrategy=ON_ERROR), step()),
    workflow("inside-steps", {"name": "list", "steps": [[task("main")]]}, RETRIED),
    workflow("pod-gc", RETRIED, podGC={"strategy": "OnPodCompletion"}),
    workflow("late-pod-gc", RETRIED, podGC={"strategy": "OnWorkflowSuccess"}),
]
NOTHING = {"name": "nothing", "suspend": {"duration": "0"}}
GRAPH = dag(task("main"), retryStrategy=ON_ERROR), step()
RARER_SHAPES = [
    workflow("exit-hook", NOTHING, *GRAPH, hooks={"exit": {"template": "graph"}}),
    workflow("tasks-hook", dag(task("nothing", onExit="graph"), name="outer"), NOTHING, *GRAPH),
    workflow("named-hooks", dag(task("hooks", "graph"), name="outer"), *GRAPH),
    workflow(
        "chosen-by-item",
        dag(
            {
                "name": "fit",
                "templateRef": {"name": "library", "template": "{{item}}"},
                "withItems": ["graph"],
            }
        ),
    ),
    workflow(
        "expression",
        step(retryStrategy=ON_ERROR | {"expression": "lastRetry.message matches 'healthy|lost'"}),
    ),
]
BACKOFF = workflow("backoff", step(retryStrategy=ON_ERROR | {"backoff": {"duration": "6"}}))
SHAPE_FAULTS = {"rejected": outcomes.no_healthy_devices(), "evicted": outcomes.evicted()}


@pytest.fixture(scope="module")
def run(module_argo):
    """Starts them all at once, and fails each one's first try."""
    workflows = [BACKOFF, *RARER_SHAPES]
    faults = {each["metadata"]["name"]: outcomes.no_healthy_devices() for each in workflows}
    faults |= FAMILIES
    workflows += [workflow(name, RETRIED) for name in FAMILIES]
    for shape in SHAPES:
        for suffix, fault in SHAPE_FAULTS.items():
            name = f"{shape['metadata']['name']}-{suffix}"
            faults[name] = fault
            workflows.append(shape | {"metadata": {"name": name}})
    for template in (LIBRARY, WIDE):
        module_argo.api.create(template)
    # Room for all on any node: a retry that lost a race with kube-scheduler would run a third time.
    module_argo.nodes.add(*(f"node-{index}" for index in range(10)), gpus=64)
    module_argo.pods.on_start(lambda pod: faults[workflow_of(pod)] if is_first_try(pod) else None)
    module_argo.sandbox.simulator.resend_seconds = 0.5
    for each in workflows:
        module_argo.submit(each)
    return module_argo


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_retried_elsewhere_and_the_message_names_the_node(run, family):
    finished = run.finished(family)
    first, second = steps(finished)
    assert (first["phase"], finished["status"]["phase"]) == ("Error", "Succeeded")
    assert first["hostNodeName"] in first["message"]
    assert first["hostNodeName"] != second["hostNodeName"]
    fault = FAMILIES[family]
    said = fault.message if isinstance(fault, Rejection) else fault.pod_message
    assert said.strip(". ") in first["message"]
    assert "secret" not in first["message"]


@pytest.mark.parametrize("fault", SHAPE_FAULTS)
@pytest.mark.parametrize("shape", [shape["metadata"]["name"] for shape in SHAPES])
def test_each_way_of_writing_it_runs_exactly_twice(run, shape, fault):
    finished = run.finished(f"{shape}-{fault}")
    assert phases(finished) == ["Error", "Succeeded"], [n.get("message") for n in steps(finished)]
    assert finished["status"]["phase"] == "Succeeded"


@pytest.mark.parametrize("shape", [shape["metadata"]["name"] for shape in RARER_SHAPES])
def test_a_strategy_is_found_wherever_argo_finds_it(run, shape):
    assert phases(run.finished(shape)) == ["Error", "Succeeded"]


def test_argos_backoff_is_honoured(run):
    first, second = steps(run.finished("backoff"))
    assert epoch(second["startedAt"]) - epoch(first["finishedAt"]) >= 6


def test_the_retry_is_ours_to_place_and_the_truth_is_restored_afterwards(run):
    run.finished("no-healthy-devices")
    pods = run.api.list("Pod", labels=f"{names.ARGO_WORKFLOW}=no-healthy-devices")
    first, retry = sorted(pods, key=lambda pod: not is_first_try(pod))
    assert [p["spec"]["schedulerName"] for p in (first, retry)] == ["default-scheduler", "regang"]
    restored = run.api.wait("Pod", first["metadata"]["name"], lambda pod: pod["status"]["message"])
    assert restored["status"]["message"] == FAMILIES["no-healthy-devices"].message
    assert restored["metadata"]["annotations"][names.OUTCOME] == "ReportedAsError"
