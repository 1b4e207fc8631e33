"""The wheel, away from the checkout."""

import configparser
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = ["regang", "kubectl-regang", "regang-controller", "regang-plugin", "regang-sandbox"]
COPIED = {
    "regang": "regang",
    "plugin/regang_plugin": "regang_plugin",
    "controller/regang_controller": "regang_controller",
    "sandbox/regang_sandbox": "regang_sandbox",
    "manifests": "regang_sandbox/manifests",
}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder)
    return folder


def python_in(folder, program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(("source", "target"), COPIED.items())
def test_it_holds_every_file(unpacked, source, target):
    files = [path for path in (ROOT / source).rglob("*") if path.is_file()]
    wanted = [path.relative_to(ROOT / source) for path in files if path.suffix != ".pyc"]
    assert wanted
    assert [path for path in wanted if not (unpacked / target / path).exists()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_starts(unpacked, command):
    scripts = configparser.ConfigParser()
    scripts.read(unpacked.glob("*.dist-info/entry_points.txt"))
    module, function = scripts["console_scripts"][command].split(":")
    program = f"import {module} as m; print(m.__file__); m.{function}()"
    origin, usage, *_ = python_in(unpacked, program, "--help").splitlines()
    assert Path(origin).is_relative_to(unpacked)
    assert usage.lower().startswith("usage:")


def test_the_sandbox_finds_its_manifests(unpacked):
    found = python_in(unpacked, "from regang_sandbox import tools; print(tools.manifests())")
    assert Path(found.strip()) == unpacked / "regang_sandbox" / "manifests"
