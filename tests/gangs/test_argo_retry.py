"""`argo retry` and `argo resubmit --memoized` on gangs of steps, with the real CLI."""

import base64
import gzip
import json
from collections import Counter

import pytest
from hera.workflows import DAG, Container, Steps, Workflow, models

from regang.hera import gang, retry_on_infrastructure
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from tests.gangs import staging
from tests.gangs.scenes import (
    ON_ERROR,
    is_live,
    members,
    of_workflow,
    running,
    step_gang,
    variables,
    workflow,
)
from tests.workflows import dag, node_name_of, step, task

scene = staging.Scenes()
WHOLE = {"0": 1, "1": 1, "2": 1}
FOREVER = "sleep infinity"
SHIP = step(name="ship", gpus=0)


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request) as results:
        yield results


def plain(**fields):
    return step_gang(3, retryStrategy=ON_ERROR, **fields)


def decorated(group, script=None, **fields):
    """A workflow in which `@gang` trains, and a step then ships."""

    @gang(replicas=3, image="trainer", **(script or {"retry_strategy": retry_on_infrastructure()}))
    def train(): ...

    with Workflow(name="wf", entrypoint="main", **fields) as built:
        ship = Container(name="ship", image="shipper", command=["true"])
        with group(name="main"):
            trained, shipped = train(), ship()
            if group is DAG:
                trained >> shipped
    return built.to_dict()


def then_ship():
    return dag(task("train"), task("ship", depends="train"), name="main")


def what(pod):
    """A member's rank, or another step's name."""
    return variables(pod).get("REGANG_RANK") or node_name_of(pod).rpartition(".")[2]


def is_member(pod):
    return "regang.io/gang" in pod["metadata"]["labels"]


def submit(w, built, rule=lambda pod: FOREVER if is_member(pod) else "true"):
    w.pods.on_start(rule)
    w.submit(built)


def last_rank_fails(w):
    """The others have succeeded by then."""
    *others, last = running(w, 3)
    for pod in others:
        w.pods.end(pod, 0)
    until(lambda: sum(map(is_live, members(w))) == 1, "their end")
    w.pods.end(last, 1)


def first_attempt_is_drained(w):
    w.pods.end(running(w, 3)[-1], outcomes.evicted())
    until(lambda: sum(variables(p)["REGANG_ATTEMPT"] == "1" for p in members(w)) == 3, "a retry")


def counting(w):
    """Counts the pods that start from now on."""
    started = Counter()

    def note(pod):
        started[what(pod)] += 1
        return "true"

    w.pods.on_start(note)
    return started


def retried(w, *flags):
    """What `argo retry` runs, once the workflow has ended. It must then succeed."""
    w.finished("wf")
    started = counting(w)
    w.argo_cli("retry", "wf", *flags)
    ended = w.finished("wf", timeout=90)
    assert ended["status"]["phase"] == "Succeeded"
    assert not [n["name"] for n in ended["status"]["nodes"].values() if n["phase"] == "Running"]
    return dict(started)


def resubmitted(w):
    w.finished("wf")
    started = counting(w)
    name = w.argo_cli("resubmit", "--memoized", "--output=name", "wf").strip()
    assert w.finished(name, timeout=90)["status"]["phase"] == "Succeeded"
    return dict(started)


@scene
def plain_yaml_runs_whole_and_the_next_step_follows_each_time(w):
    submit(w, workflow("wf", then_ship(), SHIP, *plain()))
    last_rank_fails(w)
    assert resubmitted(w) == WHOLE | {"ship": 1}
    w.pods.on_start(lambda pod: FOREVER)
    w.argo_cli("retry", "wf")
    last_rank_fails(w)
    assert retried(w) == WHOLE | {"ship": 1}


@scene
def a_stopped_gang_trains_once(w):
    submit(w, decorated(DAG))
    running(w, 3)
    w.argo_cli("stop", "wf")
    assert retried(w) == WHOLE | {"ship": 1}


@scene
def a_bug_after_a_drain_in_steps_trains_once_from_attempt_0(w):
    submit(w, decorated(Steps))
    first_attempt_is_drained(w)
    last_rank_fails(w)
    assert resubmitted(w) == WHOLE | {"ship": 1}
    assert retried(w) == WHOLE | {"ship": 1}
    assert [variables(pod)["REGANG_ATTEMPT"] for pod in members(w, of_workflow("wf"))] == ["0"] * 3


@scene
def members_whose_pods_are_gone_run_again(w):
    gone = models.PodGC(strategy="OnPodSuccess", delete_delay_duration="0s")
    submit(w, decorated(DAG, {"command": ["python"]}, pod_gc=gone))
    last_rank_fails(w)
    until(lambda: len(members(w)) == 1, "podGC")
    assert retried(w) == WHOLE | {"ship": 1}


@scene
def as_the_entrypoint_it_does_not_adopt_pods_that_argo_still_watches(w):
    later = {"strategy": "OnWorkflowCompletion", "deleteDelayDuration": "1h"}
    hooks = {"running": {"expression": "workflow.status == 'Running'", "template": "ship"}}
    submit(w, workflow("wf", *plain(), SHIP, podGC=later, onExit="ship", hooks=hooks))
    first_attempt_is_drained(w)
    last_rank_fails(w)
    assert retried(w) == WHOLE | {"onExit": 1}


@scene
def a_gang_that_finished_after_a_drain_does_not_run_again(w):
    inner = dag(task("train"), name="inner")
    main = dag(task("inner"), task("after", depends="inner"), name="main")
    built = workflow("wf", main, inner, dag(task("ship"), name="after"), SHIP, *plain())
    submit(w, built, lambda pod: FOREVER if is_member(pod) else "false")
    first_attempt_is_drained(w)
    for pod in running(w, 3):
        w.pods.end(pod, 0)
    assert resubmitted(w) == {"ship": 1}
    assert retried(w) == {"ship": 1}
    one_member = "--node-field-selector=name=wf.inner.train(1).member(1:1)"
    assert retried(w, "--restart-successful", one_member) == WHOLE | {"ship": 1}
    whole = "--node-field-selector=templateName=train"
    assert retried(w, "--restart-successful", whole) == WHOLE | {"ship": 1}


@scene
def in_a_loop_only_the_failed_gang_runs_again_from_a_workflow_template(w):
    w.api.create(workflow("library", *plain(), kind="WorkflowTemplate"))
    reference = {"name": "library", "template": "train"}
    loop = {"name": "train", "templateRef": reference, "withItems": ["good.a", "bad[b]"]}
    main = {"name": "main", "steps": [[task("first", "ship")], [loop], [task("ship")]]}
    submit(
        w,
        workflow("wf", main, SHIP),
        lambda pod: FOREVER if "bad" in node_name_of(pod) else "true",
    )
    until(lambda: sum(p["status"]["phase"] == "Succeeded" for p in members(w)) == 3, "one gang")
    last_rank_fails(w)
    assert retried(w) == WHOLE | {"ship": 1}


@scene
def inline_members_run_again_with_a_new_parameter_and_their_exit_hook(w):
    whole, member = plain()
    del member["name"], whole["dag"]["tasks"][0]["template"]
    member["container"]["env"] = [{"name": "LR", "value": "{{workflow.parameters.lr}}"}]
    whole["dag"]["tasks"][0]["inline"] = member
    main = {
        "name": "main",
        "steps": [[task("train", hooks={"exit": {"template": "ship"}})], [task("ship")]],
    }
    arguments = {"parameters": [{"name": "lr", "value": "1"}]}
    submit(w, workflow("wf", main, SHIP, whole, arguments=arguments))
    last_rank_fails(w)
    assert retried(w, "-p", "lr=2") == WHOLE | {"onExit": 1, "ship": 1}
    assert [variables(pod)["LR"] for pod in members(w)] == ["2"] * 3


@scene
def a_finished_step_in_the_gangs_own_dag_stays_finished(w):
    whole, member = plain()
    (loop,) = whole["dag"]["tasks"]
    whole["dag"]["tasks"] = [task("prepare", "ship"), loop | {"depends": "prepare"}]
    submit(w, workflow("wf", then_ship(), SHIP, whole, member))
    first_attempt_is_drained(w)
    last_rank_fails(w)
    assert retried(w) == WHOLE | {"ship": 1}


@scene
def of_two_gangs_side_by_side_only_the_failed_one_runs_under_a_workflows_strategy(w):
    whole, member = step_gang(3)
    tasks = [task("good", "train"), task("bad", "train"), task("ship", depends="good && bad")]
    twice = {"retryPolicy": "OnFailure", "limit": "1"}
    member["retryStrategy"] = whole["retryStrategy"] = {"limit": "0"}
    built = workflow("wf", dag(*tasks, name="main"), SHIP, whole, member, retryStrategy=twice)
    submit(w, built, lambda pod: "false" if "bad(0).member(2" in node_name_of(pod) else "true")
    assert "wf(1).bad" in {node["name"] for node in w.finished("wf")["status"]["nodes"].values()}
    assert retried(w) == WHOLE | {"ship(0)": 1}


@scene
def members_that_are_steps_of_the_entrypoint_run_whole(w):
    whole, member = step_gang(3)
    main = {
        "name": "main",
        "steps": [[task("first", "ship")], whole["dag"]["tasks"], [task("ship")]],
    }
    submit(w, workflow("wf", main, SHIP, member))
    last_rank_fails(w)
    assert resubmitted(w) == WHOLE | {"ship": 1}
    assert retried(w) == WHOLE | {"ship": 1}


@scene
def compressed_nodes_are_corrected_too(w):
    submit(w, workflow("wf", then_ship(), SHIP, *plain()))
    last_rank_fails(w)
    nodes = json.dumps(w.finished("wf")["status"]["nodes"]).encode()
    packed = base64.b64encode(gzip.compress(nodes)).decode()
    w.api.patch("Workflow", "wf", {"status": {"nodes": None, "compressedNodes": packed}})
    assert retried(w) == WHOLE | {"ship": 1}


@scene
def a_dry_run_deletes_no_pod(w):
    submit(w, workflow("wf", *plain()))
    last_rank_fails(w)
    nodes = w.finished("wf")["status"]["nodes"]
    failed = {key: None for key, n in nodes.items() if (n["type"], n["phase"]) == ("Pod", "Failed")}
    patch = json.dumps({"status": {"phase": None, "nodes": failed}})
    w.kubectl("patch", "workflow", "wf", "--type=merge", "--dry-run=server", "-p", patch)
    assert len(members(w)) == 3


@scene
def a_workflow_without_a_gang_is_left_to_argo(w):
    whole, member = step_gang(3)
    del member["metadata"]
    submit(
        w,
        workflow("wf", then_ship(), SHIP, whole, member),
        lambda pod: "false" if "(2:2)" in node_name_of(pod) else "true",
    )
    assert retried(w) == {"member(2:2)": 1, "ship": 1}


test = scene.test()
