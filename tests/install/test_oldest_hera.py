"""The other tests use the newest Hera. This runs its tests again on the oldest that we allow."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = [
    "tests/hera",
    "tests/examples/test_examples.py::test_the_yaml_is_what_the_python_prints",
    # Hera 6 builds the same Workflow here, but pydantic warns about the plugin's body.
    "--deselect=tests/hera/test_gang.py::test_a_gang_defined_elsewhere_can_be_used_in_a_workflow",
]


def test_the_oldest_hera_builds_the_same_workflows(tmp_path):
    (oldest,) = re.findall(r'"hera\[yaml\]>=([\d.]+),', (ROOT / "pyproject.toml").read_text())
    install = ["-m", "pip", "install", "--quiet", "--no-deps", f"--target={tmp_path}"]
    subprocess.run([sys.executable, *install, f"hera=={oldest}"], check=True)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": path}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    assert str(tmp_path) in python("-c", "import hera; print(hera.__file__)").stdout
    result = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS)
    assert result.returncode == 0, result.stdout
