"""`python -m benchmarks`: the scheduler beside kube-scheduler, as Markdown tables."""

import dataclasses
import os
import statistics
from collections.abc import Iterator, Sequence

import click

from benchmarks.scheduler import bare_loop, footprint, latency, unused_dra, workloads
from benchmarks.scheduler.arena import KUBE, REGANG
from benchmarks.scheduler.throughput import Drain, drain
from benchmarks.scheduler.workloads import BACKLOGS, Backlog

_OTHERS = ("arrival", "planning", "memory", "no-dra", "idle")
_DEFAULT = ("1000x8", "5000x64")
_Row = Sequence[str]


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice([*BACKLOGS, *_OTHERS]))
@click.option("--all", "everything", is_flag=True, help="Run every row.")
@click.option("--runs", type=click.IntRange(1), help="Runs of each row: 3, or 1 with --all.")
@click.option("--scale", type=click.IntRange(1), default=1, help="Times the backlogs' size.")
@click.option("--alone", is_flag=True, help="Leave kube-scheduler out of the backlogs.")
def main(rows: Sequence[str], everything: bool, runs: int | None, scale: int, alone: bool) -> None:
    """Medians of regang and of kube-scheduler with its rate limit lifted."""
    chosen = [*BACKLOGS, *_OTHERS] if everything else rows or _DEFAULT
    runs = runs or (1 if everything else 3)
    click.echo(f"{os.cpu_count()} cores; median of {runs}; each run on a fresh control plane")
    if backlogs := [_scaled(BACKLOGS[name], scale) for name in chosen if name in BACKLOGS]:
        _table(
            (
                f"Pods bound a second ({backlogs[0].pods:,} pods)",
                *("regang", "kube-scheduler", "Ratio", "Ratio from launch"),
                "Share of a bare loop",
                *("Own CPU ms/pod", "API server and etcd ms/pod"),
            ),
            (_backlog_row(each, runs, compare=each.comparable and not alone) for each in backlogs),
        )
    if others := [name for name in chosen if name in _OTHERS]:
        measured = (row for name in others for row in _other_rows(name, runs))
        _table(("Measure", "regang", "kube-scheduler"), measured)


def _scaled(backlog: Backlog, scale: int) -> Backlog:
    return dataclasses.replace(backlog, nodes=backlog.nodes * scale, pods=backlog.pods * scale)


def _table(header: _Row, rows: Iterator[_Row]) -> None:
    click.echo(f"\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for row in rows:
        click.echo(f"| {' | '.join(row)} |")


def _medians(runs: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def _backlog_row(backlog: Backlog, runs: int, *, compare: bool) -> _Row:
    schedulers = (REGANG, KUBE) if compare else (REGANG,)
    # In turn, so that a change in the machine's load falls on both.
    rounds, bare = [], []
    for _ in range(runs):
        rounds.append([drain(backlog, scheduler) for scheduler in schedulers])
        if compare and not backlog.about:
            bare.append(bare_loop.rate(backlog))
    results = [Drain(*_medians(each)) for each in zip(*rounds, strict=True)]
    ours, theirs = results[0], results[-1]
    versus = (
        f"{theirs.rate:,.0f}",
        f"{ours.rate / theirs.rate:.1f}x",
        f"{ours.from_launch / theirs.from_launch:.1f}x",
    )
    return (
        *(backlog.title, f"{ours.rate:,.0f}", *(versus if compare else "---")),
        f"{ours.rate / statistics.median(bare):.0%}" if bare else "-",
        " vs ".join(f"{each.own_cpu:.2f}" for each in results),
        " vs ".join(f"{each.server_cpu:.2f}" for each in results),
    )


def _other_rows(name: str, runs: int) -> Iterator[_Row]:
    if name == "arrival":
        times = _medians([[latency.arrival(each) for each in (REGANG, KUBE)] for _ in range(runs)])
        title = "Last of 64 members created to last bound, 5,000 idle nodes"
        yield title, *(f"{each:.0f} ms" for each in times)
    elif name == "planning":
        twists = {
            "": None,
            ", one to a node": workloads.apart,
            ", spread over zones": workloads.spread,
        }
        for about, twist in twists.items():
            yield (
                f"Planning 1,024 pods on 5,000 nodes{about}",
                f"{latency.planning(twist):.0f} ms",
                "-",
            )
    elif name == "memory":
        peaks = _medians([list(footprint.peak_memory().values()) for _ in range(runs)])
        yield "Peak memory, 5,000 nodes and 50,000 pods", *(f"{each:,.0f} MiB" for each in peaks)
    elif name == "no-dra":
        for about, cost in zip(("with", "without"), unused_dra.costs(), strict=True):
            figures = f"{cost.microseconds:.1f} µs/pod, {cost.kibibytes:,.0f} KiB"
            yield f"No DRA objects, {about} the device filter", figures, "-"
    else:
        writes, cpu = _medians([footprint.idle() for _ in range(runs)])
        yield "Idle, 2,000 gangs waiting", f"{writes:.0f} writes, {cpu:.1f}% of a core", "-"


if __name__ == "__main__":
    main()
