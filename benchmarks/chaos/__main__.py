"""Drives workflows and gangs through two replicas while everything around them fails."""

import shutil
import statistics
import sys
from pathlib import Path

import click

from benchmarks.chaos.run import Report, Run
from regang_sandbox.sandbox import Sandbox


def describe(report: Report) -> list[str]:
    lines = [f"{count:7}  {what}" for what, count in sorted(report.faults.items())]
    lines += ["", *(f"{count:7}  {what}" for what, count in report.counts.items()), ""]
    for cause, seconds in report.takeovers.items():
        middle, worst = statistics.median(seconds), max(seconds)
        lines.append(f"New leader after a {cause}: median {middle:.1f} s, worst {worst:.1f} s")
    lines.append(f"Longest half-bound gang: {report.longest_half_bound:.1f} s")
    if memory := report.leader_megabytes:
        samples = ", ".join(f"{memory[(len(memory) - 1) * i // 4]:.1f}" for i in range(5))
        lines.append(f"Leader's memory through the last third: {samples} MiB")
    for promise, breaches in report.broken.items():
        lines.append(f"{'BROKEN' if breaches else 'kept':>7}  {promise}")
        lines += [f"           {breach}" for breach in breaches[:10]]
    return lines


@click.command(help=__doc__)
@click.option("--minutes", default=30.0, show_default=True, type=click.FloatRange(0))
@click.option("--seed", default=1, show_default=True, help="Fixes the faults and the workflows.")
@click.option("--logs", type=click.Path(path_type=Path), help="A folder to keep the logs in.")
def main(minutes: float, seed: int, logs: Path | None) -> None:
    with Sandbox() as sandbox:
        try:
            report = Run(sandbox, seed).play(minutes * 60)
        finally:
            if logs:
                logs.mkdir(parents=True, exist_ok=True)
                for process in sandbox.supervisor.processes:
                    shutil.copy(process.log, logs)
                left = sandbox.kubectl("get", "workflows,gangs,pods,nodes", "-A", "-o", "yaml")
                (logs / "cluster.yaml").write_text(left)
    click.echo("\n".join(describe(report)))
    sys.exit(any(report.broken.values()))


main()
