"""Measures the controller's CPU time when a large gang of steps loses a node.

The other members crash on their lost peer, and the node's shutdown is reported 1.5 s later.
"""

import time

import click

from benchmarks.scheduler.arena import cpu_seconds
from regang_sandbox.sandbox import Sandbox
from tests.gangs.staging import Stage
from tests.gangs.two_forms import RETRIED, Steps, shut_down_amid_crashes


def _row(size: int) -> str:
    with Sandbox() as sandbox:
        sandbox.start_stock()
        sandbox.regang.start()
        sandbox.regang.wait_armed()
        with Stage(sandbox) as stage:
            gang, (replica,) = Steps(stage, size), sandbox.regang.replicas
            gang.submit(slow_to_stop=True, gpus_a_node=8)
            pods = gang.running()
            began, cpu = time.monotonic(), cpu_seconds(replica)
            shut_down_amid_crashes(stage, pods)
            seconds, cpu = time.monotonic() - began, cpu_seconds(replica) - cpu
            if (outcome := gang.outcome(timeout=900)) != RETRIED:
                raise click.ClickException(f"the gang of {size} was not retried: {outcome}")
    return f"| {size:,} | {seconds:.0f} | {cpu:.1f} | {1000 * cpu / size:.1f} |"


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=click.IntRange(8))
def main(sizes: tuple[int, ...]) -> None:
    click.echo("| Members | Seconds to the last end | CPU seconds | CPU ms a member |")
    click.echo("|---:|---:|---:|---:|")
    for size in sizes or (256, 512, 1000):
        click.echo(_row(size))


if __name__ == "__main__":
    main()
