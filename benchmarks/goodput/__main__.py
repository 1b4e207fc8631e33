"""The GPU time that faults cost, with and without regang: `python -m benchmarks.goodput`."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click

from benchmarks.goodput import report, scenario
from benchmarks.goodput.contenders import CONTENDERS
from benchmarks.goodput.run import measure
from benchmarks.goodput.scenario import Scenario
from regang_sandbox import tools


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("chosen", nargs=-1, type=click.Choice(list(CONTENDERS)))
@click.option("--seed", default=Scenario.seed)
@click.option(
    "--rounds", default=Scenario.rounds, type=click.IntRange(1), help="Faults of each kind."
)
@click.option(
    "--timeout",
    default=Scenario.timeout,
    type=click.FloatRange(scenario.START_UP),
    help="Minutes: the jobs' collective timeout, and regang's stall timeout.",
)
@click.option(
    "--scale", default=Scenario.scale, type=click.FloatRange(1), help="Times as fast as real time."
)
@click.option("--chart", type=click.Path(path_type=Path), help="An SVG file to write.")
@click.option("--verbose", is_flag=True, help="Log each fault, each restart, and the CPU used.")
def main(chosen: tuple[str, ...], chart: Path | None, verbose: bool, **choices: Any) -> None:
    tools.argo_tools()
    tools.kueue_tools()
    plan = Scenario(**choices)
    contenders = [each for name, each in CONTENDERS.items() if name in (chosen or CONTENDERS)]
    click.echo(
        f"{plan.minutes:.0f} minutes on {scenario.NODES * scenario.GPUS_PER_NODE} GPUs, played "
        f"{plan.scale:g} times as fast, in {plan.seconds(plan.minutes):.0f} s; seed {plan.seed}\n"
    )
    with multiprocessing.Manager() as shared, ProcessPoolExecutor(len(contenders)) as pool:
        barrier = shared.Barrier(len(contenders))
        runs = {c.title: pool.submit(measure, c, plan, barrier, verbose) for c in contenders}
        for run in runs.values():
            run.add_done_callback(lambda _: barrier.abort())
        results = {title: run.result() for title, run in runs.items()}
    click.echo(report.tables(results))
    if chart:
        chart.write_text(report.svg(results, plan.minutes))


if __name__ == "__main__":
    main()
