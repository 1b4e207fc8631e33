"""To refresh an example's YAML: python examples/NAME.py > examples/NAME.yaml"""

import runpy
import subprocess
from pathlib import Path

import pytest
import yaml
from hera.workflows import DAG, Steps, Workflow, models

from regang_sandbox.nodes import outcomes, programs
from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import (
    FIRST_TRY_HANGS,
    members,
    of_workflow,
    running,
    variables,
    wait_until_nothing_is_held,
    workflow,
)
from tests.install.test_manual import blocks

FOLDER = Path(__file__).parents[2] / "examples"

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request) as results:
        yield results


def submit(w, name):
    w.enable_plugin()
    return w.submit(yaml.safe_load((FOLDER / f"{name}.yaml").read_text()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_the_yaml_is_what_the_python_prints(source, capsys):
    runpy.run_path(str(source), run_name="__main__")
    assert capsys.readouterr().out == source.with_suffix(".yaml").read_text()


def test_argo_lint_passes(tools):
    command = [tools.argo, "lint", "--offline", *FOLDER.glob("*.yaml")]
    linted = subprocess.run(command, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@scene
def retry_on_error(w):
    first_try = iter([outcomes.evicted()])
    w.pods.on_start(lambda pod: next(first_try, None))
    assert w.phases(submit(w, "01_retry_on_error")) == ("Succeeded", ["Error", "Succeeded"])


@scene
def plugin_gang(w):
    (node,) = steps(w.finished(submit(w, "02_plugin_gang")))
    assert (node["phase"], node["outputs"]["result"]) == ("Succeeded", "rank 0 of 4")


@scene
def torchrun_resumes_on_the_same_claim(w):
    w.add_volume()
    w.pods.on_start(lambda pod: "[ $REGANG_ATTEMPT = 1 ] || sleep infinity; echo 0.1 > /work/loss")
    name = submit(w, "03_torchrun_checkpoint")
    w.pods.end(running(w, 4)[3], outcomes.evicted())

    phase, phases = w.phases(name)
    assert (phase, sorted(phases)) == ("Succeeded", ["Error"] * 4 + ["Succeeded"] * 4)
    for pod in members(w):
        claims = [each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"]]
        assert {"claimName": f"{name}-work"} in claims
        assert variables(pod)["PET_NPROC_PER_NODE"] == "8"


@scene
def mpi_ends_with_its_launcher(w):
    w.pods.hold()
    name = submit(w, "04_mpi")
    launcher, *_ = running(w, 3)
    assert launcher["metadata"]["annotations"]["regang.io/hostfile"].count("slots=1") == 2
    w.pods.end(launcher, 0)
    assert w.phases(name) == ("Succeeded", ["Succeeded"])
    wait_until_nothing_is_held(w)


@scene
def jax_lasts_long_enough_to_lose_a_member(w):
    w.enable_plugin()
    lasting = yaml.safe_load((FOLDER / "06_jax.yaml").read_text())
    lasting["spec"]["podMetadata"] = {"annotations": {programs.RUN_SECONDS: "infinity"}}
    name = w.submit(lasting)
    first = running(w, 2)
    assert len({variables(pod)["MASTER_ADDR"] for pod in first}) == 1
    for pod in first:
        every = pod["spec"]["initContainers"] + pod["spec"]["containers"]
        assert [each["name"] for each in every if "REGANG_PEERS" in str(each["env"])] == ["main"]
    w.pods.on_start(lambda pod: "true")
    w.pods.end(first[1], outcomes.evicted())

    phase, phases = w.phases(name)
    assert (phase, sorted(phases)) == ("Succeeded", ["Error"] * 2 + ["Succeeded"] * 2)


@scene
def ray_ends_with_its_head(w):
    w.pods.hold()
    name = submit(w, "07_ray")
    head, *workers = running(w, 3)
    assert variables(head)["REGANG_ROLE"] == "head"
    assert all(variables(pod)["MASTER_ADDR"].startswith("rank-0.") for pod in workers)
    w.pods.end(head, 0)
    assert w.phases(name) == ("Succeeded", ["Succeeded"])


@scene
def the_manuals_decorator_survives_a_loss_in_steps_and_in_a_dag(w):
    source = w.sandbox.folder / "manual.py"
    source.write_text(blocks("gangs.md", "python")[0])
    train = runpy.run_path(str(source))["train"]
    w.enable_plugin()
    w.api.create(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "work"},
            "spec": w.add_volume(),
        }
    )
    store = {"store": "s3: {bucket: models, endpoint: s3.invalid}"}
    w.api.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "s3"}, "data": store}
    )
    fields = {
        "arguments": {"nodes": 4},
        "artifact_repository_ref": models.ArtifactRepositoryRef(config_map="s3", key="store"),
    }
    data = models.Artifact(name="data", raw=models.RawArtifact(data="rows"))
    w.pods.on_start(lambda pod: FIRST_TRY_HANGS)
    for name, group in {"steps": Steps, "dag": DAG}.items():
        with Workflow(name=name, entrypoint="main", **fields) as built, group(name="main"):
            train(arguments=[data, {"lr": 0.1}])
        w.submit(built.to_dict())
    for name in ("steps", "dag"):
        w.pods.end(running(w, 4, of_workflow(name))[0], outcomes.evicted())

    for name in ("steps", "dag"):
        phase, phases = w.phases(name)
        assert (phase, sorted(phases)) == ("Succeeded", ["Error"] * 4 + ["Succeeded"] * 4)
        nodes = w.finished(name)["status"]["nodes"].values()
        (whole,) = (n for n in nodes if n["displayName"] == "train")
        assert [each["name"] for each in whole["outputs"]["artifacts"]] == ["model"]


@scene
def the_manuals_yaml_runs(w):
    w.enable_plugin()
    parsed = map(yaml.safe_load, blocks("gangs.md", "yaml"))
    for number, templates in enumerate(each for each in parsed if isinstance(each, list)):
        w.submit(workflow(f"wf-{number}", *templates))
    for number in range(3):
        assert w.phases(f"wf-{number}")[0] == "Succeeded"
        ranks = [variables(pod)["REGANG_RANK"] for pod in members(w, of_workflow(f"wf-{number}"))]
        assert ranks == ["0", "1", "2", "3"]


test = scene.test()
