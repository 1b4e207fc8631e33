"""`regang report` says what failures have cost, and which nodes keep causing them."""

import csv
import io
import re
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click
import msgspec

from regang.api.incident import Incident, Recovery
from regang.cli import history, terminal
from regang.cli.target import Target, targeted
from regang.cli.terminal import counted, hours
from regang.incidents import totals
from regang.incidents.totals import NodeShare, Share, Totals
from regang.kube.errors import ApiError

if TYPE_CHECKING:
    from regang.kube.client import Client

_UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([wdhms])"
_ROWS = 10
_COST = ("FAILURES", "IDLE-GPU-HOURS", "REDONE-GPU-HOURS")
_TICKET = ("REPEAT-OFFENDER", "FAULTS", "GPU", "PROVIDER-ID", "LAST", "RULES")
_RECOVERY = {
    Recovery.SUCCEEDED: "succeeded",
    Recovery.RESTARTED: "restarted",
    Recovery.FAILED_AGAIN: "failed again",
    Recovery.WAITING: "still waiting",
    Recovery.NOT_RETRIED: "not retried",
}
_CSV_COLUMNS = (
    *("by", "name", "failures", "idleGpuHours", "redoneGpuHours"),
    *("faults", "unconfirmedFaults", "repeatOffender", "providerID", "gpuProduct", "rules"),
    *("firstFault", "lastFault", "since", "until", "unclear"),
    *(f"recovery.{each}" for each in Recovery),
    *(f"secondsToRecover.{each}" for each in ("median", "p90", "longest")),
    *(f"observed.{each}" for each in ("failures", "wouldRetry", "idleGpuHours")),
)


def _seconds(_context: click.Context, _parameter: click.Parameter, text: str) -> float:
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", text):
        raise click.BadParameter(f"{text[:40]!r} is not a duration such as 7d, 36h or 1h30m")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))


@click.command()
@click.option(
    "--since",
    default="7d",
    show_default=True,
    callback=_seconds,
    metavar="DURATION",
    help="Count the failures of this last stretch of time.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["json", "yaml", "csv"]),
    help="Print data instead of a table.",
)
@targeted("Only this namespace. Default: the context's.")
def report(target: Target, since: float, output: str | None) -> None:
    """It adds up the Incidents, which outlive their pods, workflows and nodes."""
    namespace = target.namespace
    incidents = target.run(lambda client: _read(client, namespace))
    now = time.time()
    start = max(0.0, now - since)
    found = totals.totals(totals.losses(incidents, start, now), start, now)
    if output == "csv":
        click.echo(_as_csv(found), nl=False)
    elif output:
        terminal.dump(found, output)
    elif found.failures:
        _show(found, namespace)
    else:
        place = f"namespace {namespace}" if namespace else "any namespace"
        hint = " -A looks in all of them." * bool(namespace)
        terminal.say(f"No incident in {place} since {found.since}.{hint}")


async def _read(client: Client, namespace: str) -> list[Incident]:
    try:
        return await history.read(client, namespace)
    except ApiError as error:
        if error.status != 404:
            raise
        raise terminal.Failure(
            "this cluster keeps no incidents: apply regang's CRDs, or try `regang audit`"
        ) from error


def _show(found: Totals, namespace: str) -> None:
    place = f"namespace {namespace}" if namespace else "all namespaces"
    unclear = f" ({found.unclear:,} unclear)" * bool(found.unclear)
    terminal.say(f"{counted(found.failures, 'failure')}{unclear} in {place} since {found.since}")
    terminal.say(
        f"{hours(found.idle_gpu_hours)} GPU-hours idle in recovery, "
        f"and up to {hours(found.redone_gpu_hours)} redone",
        "bold",
    )
    ends = (f"{n:,} {words}" for each, words in _RECOVERY.items() if (n := found.recovery[each]))
    terminal.say(f"Afterwards: {', '.join(ends)}")
    if times := found.seconds_to_recover:
        terminal.say(
            f"Time to recover: median {_duration(times.median)}, "
            f"90% within {_duration(times.p90)}, longest {_duration(times.longest)}"
        )
    if seen := found.observed:
        terminal.say(
            f"Enforce mode would have retried {seen.would_retry:,} more of the "
            f"{counted(seen.failures, 'failure')} that regang only observed, and freed "
            f"{hours(seen.idle_gpu_hours)} GPU-hours that gangs' survivors held"
        )
    _table("RULE", found.rules)
    if not namespace:
        _table("NAMESPACE", found.namespaces)
    _table("NODE", found.nodes)
    if offenders := [node for node in found.nodes if node.faults + node.unconfirmed_faults > 1]:
        terminal.say()
        offenders.sort(key=lambda node: (-node.faults, -node.unconfirmed_faults))
        terminal.table(_TICKET, map(_ticket, offenders[:_ROWS]))
        _say_what_is_left_out(offenders)


def _table(title: str, shares: Sequence[Share]) -> None:
    if shares:
        terminal.say()
        rows = (
            (s.name, f"{s.failures:,}", hours(s.idle_gpu_hours), hours(s.redone_gpu_hours))
            for s in shares[:_ROWS]
        )
        terminal.table((title, *_COST), rows)
        _say_what_is_left_out(shares)


def _say_what_is_left_out(shares: Sequence[Share]) -> None:
    if len(shares) > _ROWS:
        terminal.say(f"and {len(shares) - _ROWS:,} more: -o csv lists them all")


def _ticket(node: NodeShare) -> tuple[terminal.Cell, ...]:
    unconfirmed = node.unconfirmed_faults and f"{node.unconfirmed_faults} unconfirmed"
    faults = " + ".join(str(each) for each in (node.faults, unconfirmed) if each)
    machine = node.gpu_product, node.provider_id
    return node.name, faults, *machine, node.last_fault, _counts(node.rules)


def _counts(rules: dict[str, int]) -> str:
    return ", ".join(f"{rule} ({count:,})" for rule, count in rules.items())


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def _as_csv(found: Totals) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in _rows(found))
    return text.getvalue()


def _rows(found: Totals) -> Iterator[dict[str, Any]]:
    """Yields the total, and then each rule's, namespace's and node's share of it."""
    whole = msgspec.to_builtins(found)
    lists = {by: whole.pop(f"{by}s") for by in ("rule", "namespace", "node")}
    for part in ("recovery", "secondsToRecover", "observed"):
        whole |= {f"{part}.{key}": value for key, value in (whole.pop(part) or {}).items()}
    yield {"by": "total"} | whole
    for by, shares in lists.items():
        yield from ({"by": by} | share for share in shares)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | dict):
        return value
    text = terminal.clean(_counts(value) if isinstance(value, dict) else value)
    # A spreadsheet would run such a cell as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
