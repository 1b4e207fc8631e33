"""To refresh an example's YAML: python examples/NAME.py > examples/NAME.yaml"""

import runpy
import subprocess
from pathlib import Path

import pytest
import yaml

from regang_sandbox.nodes import outcomes
from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import members, running, variables, wait_until_nothing_is_held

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
    volume = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "10Gi"}}
    volume["nfs"] = {"server": "nfs.invalid", "path": "/"}
    kind = {"apiVersion": "v1", "kind": "PersistentVolume"}
    w.api.create(kind | {"metadata": {"name": w.namespace}, "spec": volume})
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


test = scene.test()
