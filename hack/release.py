"""Builds a release's wheel and chart. The chart names the published image by default."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent
CHART = ROOT / "manifests" / "chart"


def check_versions(tag: str) -> None:
    """Exits unless the wheel, the chart and the chart's image all have the tag's version."""
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    stated = {
        "version in pyproject.toml": project["version"],
        "version in Chart.yaml": chart["version"],
        "appVersion in Chart.yaml": chart["appVersion"],
    }
    if wrong := [f"{where} is {each}" for where, each in stated.items() if f"v{each}" != tag]:
        sys.exit(f"the tag is {tag}, but {', and '.join(wrong)}")


def build_chart(repository: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        values = shutil.copytree(CHART, Path(scratch, "regang")) / "values.yaml"
        # As text, so that `helm show values` still has the comments.
        text = values.read_text().replace("repository: regang\n", f"repository: {repository}\n")
        values.write_text(text)
        subprocess.run(["helm", "package", values.parent, f"--destination={folder}"], check=True)


def build_wheel(folder: Path) -> None:
    build = ["hatchling", "build", "--target=wheel", f"--directory={folder.resolve()}"]
    subprocess.run([sys.executable, "-m", *build], cwd=ROOT, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tag", help="such as v0.2.0")
    parser.add_argument("repository", help="where the image is published")
    parser.add_argument("folder", type=Path, help="it gets the subfolders wheel and chart")
    given = parser.parse_args()
    check_versions(given.tag)
    build_chart(given.repository, given.folder / "chart")
    build_wheel(given.folder / "wheel")
