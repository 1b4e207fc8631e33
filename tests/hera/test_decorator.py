import contextlib
import subprocess
from typing import Annotated

import pytest
from hera.workflows import DAG, Artifact, Container, Parameter, Resources, Steps, Volume, Workflow
from hera.workflows._runner.util import _runner

from regang.hera import gang, retry_on_infrastructure

pytestmark = pytest.mark.filterwarnings("error")


@gang(
    replicas="{{workflow.parameters.nodes}}",
    launcher="torchrun",
    image="trainer",
    resources=Resources(gpus=8),
    volumes=[Volume(name="work", mount_path="/work", size="1Gi")],
    shm="64Gi",
    inputs=[Artifact(name="data", path="/data")],
    outputs=[Artifact(name="model", path="/out")],
    retry_strategy=retry_on_infrastructure(limit=5),
    topology={"preferred": "rack"},
    schedule_timeout="10m",
)
def train(lr: float):
    return lr * 2


@gang(replicas="{{inputs.parameters.nodes}}", launcher="torchrun", constructor="runner")
def score(nodes: int) -> Annotated[float, Parameter(name="score")]:
    return 1 / nodes


def pipeline(group):
    with Workflow(name="w", entrypoint="main", arguments={"nodes": 4}) as workflow:
        fetch = Container(name="fetch", command=["get"], outputs=[Artifact(name="data", path="/d")])
        serve = Container(name="serve", command=["run"], inputs=[Artifact(name="model", path="/m")])
        with group(name="main"):
            fetched = fetch()
            arguments = [fetched.get_artifact("data")]
            trained = train(arguments=[*arguments, {"lr": 0.1}])
            swept = train(name="sweep", arguments=arguments, with_param=[0.1, 0.2])
            served = serve(arguments=[trained.get_artifact("model")])
            score(arguments={"nodes": 2})
            if group is DAG:
                fetched >> trained >> served
                fetched >> swept
    return workflow


def templates(workflow):
    return {each["name"]: each for each in workflow.to_dict()["spec"]["templates"]}


def test_outside_a_workflow_it_is_the_function():
    assert train(2.0) == 4.0


@pytest.mark.parametrize("group", [Steps, DAG])
def test_it_is_used_like_a_script_and_argo_accepts_it(group, tools, tmp_path):
    command = [tools.argo, "lint", "--offline", pipeline(group).to_file(tmp_path)]
    linted = subprocess.run(command, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_dag_retries_and_rank_0_has_the_outputs():
    built = templates(pipeline(Steps))
    whole, first, others = built["train"], built["train-rank-0"], built["train-rank"]

    assert whole["retryStrategy"] == {"retryPolicy": "OnError", "limit": 5}
    assert first["retryStrategy"] == others["retryStrategy"] == {"limit": 0}
    assert whole["outputs"]["artifacts"][0]["from"] == "{{tasks.rank-0.outputs.artifacts.model}}"
    assert first["outputs"]["artifacts"] == [{"name": "model", "path": "/out"}]
    assert "outputs" not in others
    assert "outputs" not in built["score-rank"]
    assert others["inputs"]["artifacts"] == [{"name": "data", "path": "/data"}]
    assert others["script"] == first["script"]
    assert others["script"]["command"] == ["torchrun"]
    assert others["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "64Gi"}
    assert others["metadata"]["annotations"] == {
        "regang.io/topology-preferred": "rack",
        "regang.io/schedule-timeout": "600",
    }


def test_building_twice_gives_the_same_templates_once_each():
    workflow = pipeline(DAG)
    names = [each["name"] for each in workflow.to_dict()["spec"]["templates"]]
    assert len(names) == len(set(names))
    assert workflow.to_dict() == workflow.to_dict() == pipeline(DAG).to_dict()


def test_stdout_is_kept_only_in_a_workflow_that_reads_the_result():
    with Workflow(name="w") as reads, Steps(name="main"):
        assert score().result == "{{steps.score.outputs.parameters.script-result}}"
    assert "tasks.rank-0.outputs.result" in reads.to_yaml()
    assert "outputs.result" not in pipeline(Steps).to_yaml()


@pytest.mark.parametrize(("rank", "written"), [("0", ["0.5"]), ("3", [])])
def test_only_torchruns_first_process_writes_what_it_returns(rank, written, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("hera__outputs_directory", str(tmp_path))
    with contextlib.suppress(SystemExit):
        _runner(f"{__name__}:score", [{"name": "nodes", "value": "2"}])
    assert [path.read_text() for path in tmp_path.glob("parameters/*")] == written


def test_two_different_gangs_of_one_name_are_refused():
    def job():
        print("hello")

    with Workflow(name="w"):
        gang(replicas=2)(job)()
        gang(replicas=2)(job)()
        with pytest.raises(ValueError, match="two templates are named job"):
            gang(replicas=3)(job)()


def test_it_can_be_defined_in_a_workflow_and_be_its_entrypoint():
    with Workflow(name="w", entrypoint="job") as workflow:

        @gang(replicas=2)
        def job():
            print("hello")

        job()
    assert list(templates(workflow)) == ["job", "job-rank-0", "job-rank"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        *(({"replicas": n}, "from 1 to 4096") for n in (0, 4097, "four", 2.5, True)),
        ({"launcher": "mpirun"}, "launcher must be"),
        ({"launcher": "torchrun", "command": ["python"]}, "either launcher or command"),
        ({"schedule_timeout": "soon"}, "such as 10m"),
    ],
)
def test_bad_arguments_are_refused(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        gang(**{"replicas": 2} | arguments)
