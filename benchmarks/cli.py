"""Times `regang --help`, and `regang audit -f` on failed pods as `kubectl get -o json` saves them.

python -m benchmarks.cli
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import click

from benchmarks.cli_pods import at_full_size
from tests.verdict.cases import CASES

_REGANG = Path(sys.executable).with_name("regang")
_NODES = 5000


def _save(path: Path, count: int) -> None:
    """Every pod has failed, and has a name, a uid and a node of its own."""
    shapes = []
    for case in CASES:
        pod = at_full_size(case["pod"])
        pod["metadata"] |= {"name": "pod-@INDEX@", "uid": "uid-@INDEX@"}
        pod["spec"]["nodeName"] = "gpu-@NODE@"
        shapes.append(textwrap.indent(json.dumps(pod, indent=4), " " * 8))
    with path.open("w") as file:
        file.write('{\n    "apiVersion": "v1",\n    "items": [\n')
        for index in range(count):
            text = shapes[index % len(shapes)].replace("@INDEX@", str(index))
            file.write(",\n" * bool(index) + text.replace("@NODE@", str(index % _NODES)))
        file.write('\n    ],\n    "kind": "List"\n}\n')


def _measure(runs: int, *arguments: str | Path) -> tuple[float, float, bytes]:
    """The median of the seconds, the peak memory in MiB, and the output."""
    seconds = []
    for _ in range(runs):
        began = time.perf_counter()
        with subprocess.Popen([_REGANG, *arguments], stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - began)
        if status:
            raise click.ClickException(f"regang {arguments[0]} failed")
    return statistics.median(seconds), usage.ru_maxrss / 1024, output


@click.command(help=__doc__)
@click.option("--pods", "sizes", multiple=True, type=int, default=[5000, 50_000], show_default=True)
@click.option("--runs", default=3, show_default=True)
def main(sizes: list[int], runs: int) -> None:
    click.echo("| Command | Input | Seconds | Peak MiB |\n|---|---|---|---|")
    seconds, memory, _ = _measure(5 * runs, "--help")
    click.echo(f"| `regang --help` | | {seconds:.2f} | {memory:.0f} |")
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "pods.json")
            _save(saved, count)
            seconds, memory, output = _measure(runs, "audit", "-f", saved, "-o", "json")
            if json.loads(output)["failed"] != count:
                raise click.ClickException("the audit did not count every pod")
            size = f"{count:,} pods, {saved.stat().st_size / 2**20:,.0f} MiB"
            click.echo(f"| `regang audit -f` | {size} | {seconds:.2f} | {memory:,.0f} |")


if __name__ == "__main__":
    main()
