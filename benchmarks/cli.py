"""Times `regang --help`, `audit -f` on pods as kubectl saves them, and `report` on a real server.

python -m benchmarks.cli
"""

import json
import statistics
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import click
import yaml

from benchmarks import cli_incidents
from benchmarks.cli_pods import at_full_size
from regang_sandbox.sandbox import Sandbox
from tests.verdict.cases import CASES

_REGANG = Path(sys.executable).with_name("regang")
_NODES = 5000
# A child's peak memory starts at its parent's, so a small process starts the command.
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
"""


def _shapes() -> list[dict]:
    """Every pod has failed, and has a name, a uid and a node of its own."""
    shapes = []
    for case in CASES:
        pod = at_full_size(case["pod"])
        pod["metadata"] |= {"name": "pod-@INDEX@", "uid": "uid-@INDEX@"}
        pod["spec"]["nodeName"] = "gpu-@NODE@"
        # A copy shares no part, for which YAML would have an alias.
        shapes.append(json.loads(json.dumps(pod)))
    return shapes


def _save(path: Path, count: int) -> None:
    if path.suffix == ".json":
        shapes = [textwrap.indent(json.dumps(pod, indent=4), " " * 8) for pod in _shapes()]
        head, comma = '{\n    "apiVersion": "v1",\n    "items": [\n', ",\n"
        tail = '\n    ],\n    "kind": "List"\n}\n'
    else:
        shapes = [yaml.safe_dump([pod]) for pod in _shapes()]
        head, comma, tail = "apiVersion: v1\nitems:\n", "", "kind: List\n"
    with path.open("w") as file:
        file.write(head)
        for index in range(count):
            text = shapes[index % len(shapes)].replace("@INDEX@", str(index))
            file.write(comma * bool(index) + text.replace("@NODE@", str(index % _NODES)))
        file.write(tail)


def _measure(runs: int, *arguments: str | Path) -> tuple[str, bytes]:
    """Returns the cells for the median seconds, CPU seconds and peak memory, and the output."""
    command = [sys.executable, "-c", _METER, _REGANG, *arguments]
    results = [subprocess.run(command, capture_output=True, check=False) for _ in range(runs)]
    if failed := next((each for each in results if each.returncode), None):
        raise click.ClickException(failed.stderr.decode())
    figures = zip(*(map(float, each.stderr.split()[-3:]) for each in results), strict=True)
    seconds, cpu, kibibytes = map(statistics.median, figures)
    return f"{seconds:.2f} | {cpu:.2f} | {kibibytes / 1024:,.0f}", results[0].stdout


def _audit(runs: int, name: str, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, name)
        _save(saved, count)
        cells, output = _measure(runs, "audit", "-f", saved, "-o", "json")
        if json.loads(output)["failed"] != count:
            raise click.ClickException("the audit did not count every pod")
        form = saved.suffix[1:].upper()
        size = f"{count:,} pods, {saved.stat().st_size / 2**20:,.0f} MiB of {form}"
        click.echo(f"| `regang audit -f` | {size} | {cells} |")


def _report(runs: int, count: int) -> None:
    with Sandbox() as sandbox:
        sandbox.regang.install()
        cli_incidents.store(sandbox, count)
        flags = "-A", "--since=30d", "-ojson", f"--kubeconfig={sandbox.kubeconfig}"
        cells, output = _measure(runs, "report", *flags)
    if json.loads(output)["failures"] != count:
        raise click.ClickException("the report did not count every incident")
    click.echo(f"| `regang report` | {count:,} incidents | {cells} |")


@click.command(help=__doc__)
@click.option("--pods", "sizes", multiple=True, type=int, default=[5000, 50_000], show_default=True)
@click.option("--yaml-pods", default=5600, show_default=True)
@click.option("--incidents", default=20_000, show_default=True, help="0 needs no API server.")
@click.option("--runs", default=3, show_default=True)
def main(sizes: list[int], yaml_pods: int, incidents: int, runs: int) -> None:
    click.echo("| Command | Input | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
    cells, _ = _measure(5 * runs, "--help")
    click.echo(f"| `regang --help` | | {cells} |")
    for count in sizes:
        _audit(runs, "pods.json", count)
    _audit(runs, "pods.yaml", yaml_pods)
    if incidents:
        _report(runs, incidents)


if __name__ == "__main__":
    main()
