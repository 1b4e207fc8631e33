"""Drives workflows and gangs through two replicas while everything around them fails."""

import logging
import statistics
import sys
from pathlib import Path

import click

from benchmarks.chaos.load import AT_ONCE, DRA_GANGS, KUEUE_GANGS
from benchmarks.chaos.run import Plan, Report, Run
from regang_sandbox.sandbox import Sandbox


def describe(report: Report) -> list[str]:
    lines = [f"Ran for {report.seconds:.0f} s"]
    for counts in (report.faults, report.injected, report.counts):
        lines += ["", *(f"{count:7}  {what}" for what, count in sorted(counts.items()))]
    lines.append("")
    for cause, seconds in sorted(report.takeovers.items()):
        spread = f"median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s"
        lines.append(f"New leader after a {cause} ({len(seconds)}): {spread}")
    lines.append(f"Longest half-bound gang: {report.longest_half_bound:.1f} s")
    for minute, (first, second) in report.megabytes.items():
        lines.append(f"Memory in minute {minute}: {first:.1f} and {second:.1f} MiB")
    for promise, breaches in report.broken.items():
        lines.append(f"{'BROKEN' if breaches else 'kept':>7}  {promise}")
        lines += [f"           {breach}" for breach in breaches[:10]]
    return lines


@click.command(help=__doc__)
@click.option("--minutes", default=30.0, show_default=True, type=click.FloatRange(0))
@click.option("--seed", default=1, show_default=True, help="Fixes the faults and the workflows.")
@click.option("--logs", type=click.Path(path_type=Path), help="A folder to keep the logs in.")
@click.option("--dra/--no-dra", default=True, show_default=True, help="Add gangs with claims.")
@click.option("--kueue", is_flag=True, help="Add gangs that the real Kueue admits.")
def main(minutes: float, seed: int, logs: Path | None, dra: bool, kueue: bool) -> None:
    at_once = AT_ONCE | (DRA_GANGS if dra else {}) | (KUEUE_GANGS if kueue else {})
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    with Sandbox() as sandbox:
        run = Run(sandbox, Plan(minutes * 60, seed, at_once=at_once))
        try:
            run.play()
        except BaseException:
            click.echo("The run was cut short, so these results are incomplete.")
            raise
        finally:
            click.echo("\n".join(describe(run.report)))
            if logs:
                run.keep_logs(logs)
    sys.exit(any(run.report.broken.values()))


main()
