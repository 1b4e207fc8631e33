"""The workflow for GitHub Actions, and the step of it that builds a release."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hack.release import CHART, ROOT
from regang_sandbox import tools as programs

WORKFLOW = ROOT / ".github" / "workflows" / "ci.yaml"
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["version"]


def test_actionlint_passes():
    try:
        actionlint = programs.actionlint()
    except programs.Unavailable as reason:
        pytest.skip(str(reason))
    command = [actionlint, f"-shellcheck={actionlint.with_name('shellcheck')}", WORKFLOW]
    linted = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.fixture
def build(tools, tmp_path):
    """Runs the workflow's own script for a tag, with `tmp_path` as the workspace."""
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["publish"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("id") == "build")
    script = script.replace("hack/", f"{ROOT}/hack/")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{tools.helm.parent}:{os.environ['PATH']}",
        "GITHUB_REPOSITORY_OWNER": "Example",
        "GITHUB_OUTPUT": str(tmp_path / "output"),
    }
    return lambda tag: subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=environment | {"GITHUB_REF_NAME": tag},
        capture_output=True,
        text=True,
    )


def test_the_released_chart_runs_the_image_that_is_published(build, tools, tmp_path):
    built = build(f"v{VERSION}")
    assert built.returncode == 0, built.stderr
    outputs = dict(line.split("=") for line in (tmp_path / "output").read_text().split())
    assert outputs == {"registry": "ghcr.io/example", "version": VERSION}
    chart, wheel = sorted(tmp_path.glob("dist/*/*"))
    assert wheel.name == f"regang-{VERSION}-py3-none-any.whl"
    rendered = subprocess.check_output([tools.helm, "template", chart], text=True)
    assert f'image: "ghcr.io/example/regang:{VERSION}"' in rendered


def test_a_tag_that_is_not_the_version_builds_nothing(build, tmp_path):
    refused = build("v999.0.0")
    assert refused.returncode == 1
    assert f"version in pyproject.toml is {VERSION}" in refused.stderr
    assert not (tmp_path / "dist").exists()
