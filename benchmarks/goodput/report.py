"""The results as Markdown tables, and as a chart. Pure."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from benchmarks.fleet_chart import Measure, chart
from benchmarks.goodput import scenario
from benchmarks.goodput.accounting import Account, Use, lost, with_instant_recovery
from benchmarks.goodput.run import Result
from benchmarks.goodput.scenario import Kind

_LIMIT = "Instant recovery"

type Totals = Mapping[Account, float]


def tables(results: Mapping[str, Result]) -> str:
    books = _with_limit(results)

    def account(title: str, cell: Callable[[Totals], str]) -> list[str]:
        return [title, *map(cell, books.values())]

    def row(title: str, cell: Callable[[Result], object]) -> list[str]:
        return [title, *(str(cell(result)) for result in results.values())]

    def hours(of: Account) -> list[str]:
        return account(of, lambda totals: f"{_gpu_hours(totals.get(of, 0)):.1f}")

    def recovery(kind: Kind) -> list[str]:
        title = f"Minutes to train again: {kind.lower()}"
        return row(title, lambda r: _spread([each for of, each in r.recoveries if of == kind]))

    gpu_time = [
        account("Useful, of the whole cluster's", lambda totals: f"{_useful(totals):.1f}%"),
        *map(hours, Use),
        account("**Lost to faults**", lambda totals: f"**{_gpu_hours(lost(totals)):.1f}**"),
        *map(hours, Kind),
    ]
    others = [
        row("Faults that struck", lambda r: len(r.struck)),
        *(recovery(kind) for kind in Kind if kind not in (Kind.BUG, Kind.OTHER)),
        row("Reruns of bugs", lambda r: r.bug_reruns),
        row("Sound jobs that had to be resubmitted", lambda r: r.given_up),
        row("Minutes that an ordinary pod waited", lambda r: _spread(r.ordinary_waits)),
        row("Ordinary pods that finished", lambda r: len(r.ordinary_waits)),
        row("Ordinary pods that failed", lambda r: r.ordinary_failed),
    ]
    return _table(["GPU-hours", *books], gpu_time) + _table(["Median (worst)", *results], others)


def svg(results: Mapping[str, Result], minutes: float) -> str:
    books = _with_limit(results)
    measures = [
        Measure(
            "GPU-hours lost to faults",
            "with the work since each checkpoint; fewer is better",
            {name: round(_gpu_hours(lost(totals))) for name, totals in books.items()},
        ),
        Measure(
            "Useful GPU time",
            "percent of the whole cluster's; more is better",
            {name: round(_useful(totals)) for name, totals in books.items()},
        ),
        Measure(
            "Seconds from a fault to training again",
            f"the mean, with {60 * scenario.START_UP:.0f} s of starting up; fewer is better",
            {
                name: round(60 * statistics.mean(each for _, each in result.recoveries))
                for name, result in results.items()
            },
        ),
        Measure(
            "Reruns of jobs with a bug",
            "fewer is better",
            {name: result.bug_reruns for name, result in results.items()},
        ),
    ]
    gpus = scenario.NODES * scenario.GPUS_PER_NODE
    title = f"{minutes:.0f} minutes of frequent faults on a full cluster of {gpus} simulated GPUs"
    return chart(title, measures, highlight="regang")


def _with_limit(results: Mapping[str, Result]) -> dict[str, Totals]:
    *_, last = results.values()
    limit = with_instant_recovery(last.totals, last.struck)
    return {name: result.totals for name, result in results.items()} | {_LIMIT: limit}


def _gpu_hours(node_minutes: float) -> float:
    return node_minutes * scenario.GPUS_PER_NODE / 60


def _useful(totals: Totals) -> float:
    return 100 * totals[Use.USEFUL] / sum(totals.values())


def _spread(minutes: Sequence[float]) -> str:
    return f"{statistics.median(minutes):.1f} ({max(minutes):.1f})" if minutes else "-"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows)) + "\n"
