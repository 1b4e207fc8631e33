"""Gangs of ordinary steps under the real Argo controller."""

import contextlib

import pytest
from hera.workflows import DAG, Artifact, Container, Parameter, Resources, Steps, Workflow, models

from regang.hera import gang, retry_on_infrastructure
from regang_sandbox.api import ApiError
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import (
    FIRST_TRY_HANGS,
    ON_ERROR,
    PEER_LOST,
    STOP_SECONDS,
    container,
    is_live,
    members,
    of_workflow,
    running,
    step_gang,
    variables,
    wait_until_nothing_is_held,
    workflow,
)
from tests.workflows import recorded

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request) as results:
        yield results


def decorated(replicas=3, **fields):
    @gang(
        replicas=replicas,
        launcher="torchrun",
        image="trainer",
        resources=Resources(gpus=1),
        retry_strategy=retry_on_infrastructure(limit=2),
        **fields,
    )
    def train(lr: float = 0.1):
        print(lr)

    return train


def submit(w, train, **fields):
    """Its first attempt runs until the scene ends it."""
    w.enable_plugin()
    w.pods.on_start(lambda pod: FIRST_TRY_HANGS)
    with Workflow(name="wf", entrypoint="main", **fields) as built, Steps(name="main"):
        train()
    w.submit(built.to_dict())


def started(w, count):
    """The members, once Argo too knows that they run."""
    pods = running(w, count)
    w.api.wait("Workflow", "wf", lambda wf: [n["phase"] for n in steps(wf)] == ["Running"] * count)
    return pods


def attempts(w):
    """The phases of the members of each attempt."""
    found = {}
    for node in steps(w.finished("wf")):
        found.setdefault(node["name"].rpartition(".")[0], []).append(node["phase"])
    return [found[name] for name in sorted(found)]


@scene
def artifacts_and_outputs_flow_through_it_in_steps_and_dags(w):
    data = models.HTTPArtifact(url="http://127.0.0.1:1/data")
    model = models.Artifact(name="model", path="/out", raw=models.RawArtifact(data="weights"))
    loss = Parameter(name="loss", value_from=models.ValueFrom(path="/loss"))
    train = decorated(
        "{{workflow.parameters.nodes}}",
        inputs=[Artifact(name="data", path="/data")],
        outputs=[model, loss],
    )
    w.pods.on_start(lambda pod: "echo from rank $REGANG_RANK > /loss; echo I am $REGANG_RANK")
    for group, nodes in ((Steps, 3), (DAG, 1)):
        name = group.__name__.lower()
        with Workflow(name=name, entrypoint="main", arguments={"nodes": nodes}) as built:
            wanted = [
                Artifact(name="model", path="/m"),
                *(Parameter(name=n) for n in ("loss", "said")),
            ]
            serve = Container(name="serve", command=["serve"], inputs=wanted)
            with group(name="main"):
                trained = train(arguments=[models.Artifact(name="data", http=data), {"lr": 0.5}])
                outputs = trained.get_outputs_as_arguments()
                served = serve(arguments=[*outputs, trained.get_result_as("said")])
                if group is DAG:
                    trained >> served
        w.submit(built.to_dict())

    for name, nodes in (("steps", 3), ("dag", 1)):
        assert w.phases(name) == ("Succeeded", ["Succeeded"] * (nodes + 1))
        ended = w.finished(name)
        (serve,) = steps(ended, "serve")
        assert [each["value"] for each in serve["inputs"]["parameters"]] == [
            "from rank 0",
            "I am 0",
        ]
        assert serve["inputs"]["artifacts"][0]["raw"] == {"data": "weights"}
        for node in steps(ended, "train-rank") + steps(ended, "train-rank-0"):
            assert node["inputs"]["artifacts"][0]["http"]["url"] == data.url
            assert node["inputs"]["parameters"][0]["value"] == "0.5"
        ranks = [variables(pod)["REGANG_RANK"] for pod in members(w, of_workflow(name))]
        assert ranks == [str(rank) for rank in range(nodes)]


@scene
def two_runs_at_once_never_mix_and_each_has_its_names(w):
    w.enable_plugin()
    loop = {"name": "sweep", "template": "train", "withItems": ["a.b", "a.b"]}
    w.submit(workflow("one", *step_gang(2)))
    w.submit(workflow("two", {"name": "main", "steps": [[loop]]}, *step_gang(2)))
    pods = running(w, 6)
    services = until(lambda: len(found := w.api.list("Service")) == 3 and found, "the Services")

    for service in services:
        name, selector = service["metadata"]["name"], service["spec"]["selector"]
        own = [pod for pod in pods if selector.items() <= pod["metadata"]["labels"].items()]
        assert service["spec"]["publishNotReadyAddresses"]
        assert [pod["spec"]["hostname"] for pod in own] == ["rank-0", "rank-1"]
        assert {pod["spec"]["subdomain"] for pod in own} == {name}
        assert {pod["spec"]["schedulerName"] for pod in own} == {"regang"}
        assert {
            "REGANG_RANK": "1",
            "REGANG_SIZE": "2",
            "REGANG_ATTEMPT": "0",
            "PET_NNODES": "2",
            "PET_NODE_RANK": "1",
            "PET_MASTER_ADDR": f"rank-0.{name}.{w.namespace}.svc",
        }.items() <= variables(own[1]).items()

    w.pods.end(members(w, of_workflow("one"))[0], 1)
    assert w.phases("one") == ("Failed", ["Failed"] * 2)
    for pod in members(w, of_workflow("two")):
        w.pods.end(pod, 0)
    assert w.phases("two") == ("Succeeded", ["Succeeded"] * 4)
    wait_until_nothing_is_held(w)


@scene
def a_lost_node_restarts_the_gang_whole_elsewhere(w):
    placement = w.own_nodes(4)
    train = decorated(node_selector=placement["nodeSelector"], tolerations=placement["tolerations"])
    with staging.one_gang_at_a_time(w):
        # The members must not take this up, and retry alone.
        submit(w, train, retry_strategy=retry_on_infrastructure(limit=1))
        lost = started(w, 3)[1]["spec"]["nodeName"]
        w.nodes.shut_down(lost)
        assert attempts(w) == [["Error"] * 3, ["Succeeded"] * 3]
    assert all(
        lost in node["message"] for node in steps(w.finished("wf")) if node["phase"] == "Error"
    )
    wait_until_nothing_is_held(w)


@scene
def the_same_works_from_plain_yaml_when_a_member_is_drained(w):
    w.submit(workflow("wf", *step_gang(3, FIRST_TRY_HANGS, retryStrategy=ON_ERROR)))
    # The last, whose phase Argo gives to the loop.
    w.api.evict(started(w, 3)[-1]["metadata"]["name"])
    assert attempts(w) == [["Error"] * 3, ["Succeeded"] * 3]


@scene
def a_member_that_vanishes_is_a_lost_member(w):
    submit(w, decorated())
    w.api.delete("Pod", started(w, 3)[1]["metadata"]["name"], grace=0)
    until(lambda: any(variables(pod)["REGANG_ATTEMPT"] == "1" for pod in members(w)), "a retry")
    assert attempts(w) == [["Error"] * 3, ["Succeeded"] * 3]


@scene
def a_lost_member_that_argo_recreates_ends_in_the_gangs_phase(w):
    submit(w, decorated(2))
    survivor, lost = started(w, 2)
    w.api.patch(
        "Pod", survivor["metadata"]["name"], {"metadata": {"annotations": {STOP_SECONDS: "100"}}}
    )
    w.api.patch("Workflow", "wf", {"spec": {"suspend": True}})
    name = lost["metadata"]["name"]
    w.api.delete("Pod", name, grace=0)
    w.api.wait(
        "Pod", survivor["metadata"]["name"], lambda pod: pod["spec"]["activeDeadlineSeconds"]
    )
    # As Argo does when it has missed the pod's end.
    kept = {
        key: lost["metadata"][key] for key in ("name", "labels", "annotations", "ownerReferences")
    }
    del lost["spec"]["nodeName"]
    with contextlib.suppress(ApiError):
        w.api.create(lost | {"metadata": kept, "status": {}})

    assert recorded(w.api, name)[0]["rule"] == "gang-member-lost"
    w.api.delete("Workflow", "wf")


@scene
def a_gpu_fault_in_one_members_log_restarts_the_gang(w):
    submit(w, decorated())
    w.pods.end(started(w, 3)[2], Exit(1, log="CUDA error: uncorrectable ECC error encountered\n"))
    assert attempts(w) == [["Error"] * 3, ["Succeeded"] * 3]


@scene
def a_bug_that_came_first_fails_every_member_and_keeps_their_logs(w):
    submit(w, decorated(annotations={STOP_SECONDS: "100"}))
    pods = started(w, 3)
    w.pods.end(pods[1], Exit(1, log="KeyError: 'lr'\n"))
    until(lambda: sum("activeDeadlineSeconds" in p["spec"] for p in members(w)) == 2, "the stop")
    w.pods.end(pods[0], PEER_LOST)
    w.pods.end(pods[2], outcomes.evicted())

    assert attempts(w) == [["Failed"] * 3]
    assert "KeyError" in w.argo_cli("logs", "wf")
    assert len(members(w)) == 3


@scene
def peers_that_crash_after_a_node_kills_a_member_are_errors_too(w):
    submit(w, decorated(annotations={STOP_SECONDS: "100"}))
    pods = started(w, 3)
    w.pods.end(pods[1], outcomes.evicted())
    w.api.wait("Pod", pods[1]["metadata"]["name"], lambda pod: not is_live(pod))
    w.pods.end(pods[0], 1)
    w.pods.end(pods[2], PEER_LOST)
    assert attempts(w) == [["Error"] * 3, ["Succeeded"] * 3]


@scene
def a_member_whose_sidecar_argo_killed_has_succeeded(w):
    whole, member = step_gang(2)
    w.submit(workflow("wf", whole, member | {"sidecars": [container(gpus=0, name="board")]}))
    first, second = started(w, 2)
    w.pods.end(first, Exit(143, container="board"))
    w.api.wait("Workflow", "wf", lambda wf: steps(wf)[0]["phase"] == "Succeeded")
    w.pods.end(second, 1)
    assert w.phases("wf") == ("Failed", ["Succeeded", "Failed"])
    assert not any("activeDeadlineSeconds" in pod["spec"] for pod in members(w))
    w.pods.on_start(lambda pod: Exit(143, container="board"))
    w.argo_cli("retry", "wf")
    assert w.phases("wf") == ("Succeeded", ["Succeeded"] * 2)


@scene
def a_parallelism_below_the_size_is_a_clear_failure(w):
    submit(w, decorated(), parallelism=2)
    w.submit(workflow("in-dag", *step_gang(3, retryStrategy=ON_ERROR, parallelism=2)))
    for name in ("wf", "in-dag"):
        assert w.phases(name) == ("Failed", ["Failed"] * 3)
        for node in steps(w.finished(name)):
            assert "needs 3 pods at once, but parallelism is 2" in node["message"]
    for pod in members(w):
        assert "nodeName" not in pod["spec"]
        reasons = {each["type"]: each.get("reason") for each in pod["status"]["conditions"]}
        assert reasons["PodScheduled"] == "GangEnded"
        assert recorded(w.api, pod["metadata"]["name"])[0]["rule"] == "stopped-with-gang"


@scene
def a_member_that_is_retried_alone_is_placed_alone(w):
    whole, member = step_gang(3)
    w.submit(workflow("wf", whole, member | {"retryStrategy": ON_ERROR}))
    first = started(w, 3)
    w.pods.end(first[1], outcomes.evicted())
    w.api.wait("Pod", first[1]["metadata"]["name"], lambda pod: not is_live(pod))

    second = running(w, 3)
    same = [
        a["metadata"]["uid"] == b["metadata"]["uid"] for a, b in zip(first, second, strict=True)
    ]
    assert same == [True, False, True]
    assert variables(second[1])["REGANG_RANK"] == "1"
    # No retry is due for this one, and the eviction is long past.
    w.pods.end(second[2], 1)
    assert w.phases("wf") == ("Failed", ["Failed", "Error", "Failed", "Failed"])


@scene
def a_member_that_argo_cannot_create_ends_those_that_wait_for_it(w):
    whole, member = step_gang(2)
    mounts = [{"name": "missing", "mountPath": "/missing"}]
    broken = member | {"name": "broken", "container": container(volumeMounts=mounts)}
    whole["dag"]["tasks"] = [{"name": name, "template": name} for name in ("member", "broken")]
    w.submit(workflow("wf", whole, member, broken))
    assert w.phases("wf")[0] in ("Failed", "Error")
    assert "volume 'missing' not found" in members(w)[0]["status"]["message"]


@scene
def a_memoized_resubmit_runs_a_gang_whole_whose_name_is_a_tag(w):
    whole, member = step_gang(2)
    member["metadata"]["labels"]["regang.io/gang"] = "{{workflow.name}}"
    w.submit(workflow("wf", whole, member))
    done, last = started(w, 2)
    w.pods.end(done, 0)
    w.api.wait("Pod", done["metadata"]["name"], lambda pod: not is_live(pod))
    w.pods.end(last, 1)
    assert w.phases("wf") == ("Failed", ["Succeeded", "Failed"])
    w.pods.on_start(lambda pod: "true")
    name = w.argo_cli("resubmit", "--memoized", "--output=name", "wf").strip()
    assert w.phases(name) == ("Succeeded", ["Succeeded"] * 2)


@scene
def a_size_that_is_no_size_is_a_clear_failure(w):
    submit(w, decorated("{{workflow.parameters.nodes}}"), arguments={"nodes": 0})
    whole, member = step_gang(4097)
    whole["dag"]["tasks"][0]["withSequence"]["count"] = 1
    w.submit(workflow("huge", whole, member))
    for name, size in (("wf", 0), ("huge", 4097)):
        assert w.phases(name) == ("Failed", ["Failed"])
        assert f"from 1 to 4096, not '{size}'" in steps(w.finished(name))[0]["message"]


@scene
def a_gang_that_never_fits_is_retried_after_its_schedule_timeout(w):
    submit(w, decorated(2, node_selector={"no": "such"}, schedule_timeout=1))
    found = attempts(w)
    assert found[:2] == [["Error"] * 2] * 2
    assert len(found) == 3


@scene
def a_namespace_without_the_plugins_rights_is_told_why_names_do_not_resolve(w):
    w.submit(workflow("wf", *step_gang(2)))
    (event, *_) = until(lambda: w.api.list("Event", fields="reason=GangWithoutService"), "an Event")
    assert "manifests/plugin" in event["message"]
    w.argo_cli("terminate", "wf")


@scene
def gangs_that_split_the_parallelism_do_not_wait_for_each_other_for_ever(w):
    def member(label):
        labels = {"regang.io/gang": label, "regang.io/gang-size": "2"}
        return {"name": label, "metadata": {"labels": labels}, "container": container("true")}

    tasks = [{"name": f"t{index}", "template": label} for index, label in enumerate("abab")]
    dag = {"name": "main", "dag": {"tasks": tasks, "failFast": False}}
    w.submit(workflow("wf", dag, member("a"), member("b"), parallelism=2))
    ended = steps(w.finished("wf"))
    phases = {tuple(node["phase"] for node in ended if node["templateName"] == t) for t in "ab"}
    assert phases == {("Succeeded", "Succeeded"), ("Failed", "Failed")}
    assert any("2 incomplete gangs hold all 2 pods" in node.get("message", "") for node in ended)


test = scene.test()
