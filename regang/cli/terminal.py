"""Prints the commands' output.

Text from a cluster or a file never reaches the terminal as codes.
"""

import json
import time
from collections.abc import Iterable, Sequence
from typing import IO, Any

import click
import msgspec
import yaml
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from regang.kube.meta import epoch

Cell = str | int | None

_STYLES = {
    word: style
    for style, words in {
        "green": "Healthy Succeeded ok",
        "yellow": "Suspect Degraded Pending Scheduling Restarting warn",
        "red": "Quarantined NotReady Failed FAIL",
        "magenta": "Error infrastructure",
        "cyan": "Running",
    }.items()
    for word in words.split()
}
_LONGEST_ERROR = 600
# Past this, one long name would push every other row apart.
_WIDEST_COLUMN = 80
_AGES = ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (120, 60, "m"), (0, 1, "s"))


class Failure(click.ClickException):
    """Ends the command with one line, and the exit code 1."""

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"error: {clean(self.message[:_LONGEST_ERROR])}", file=file, err=True)


def clean(text: str) -> str:
    """Returns the text on one line, without escape codes or marks that reverse its direction."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "" for c in text)


def say(text: str = "", style: str = "") -> None:
    """Prints one line to standard output."""
    _show([Text(clean(text), style)])


def note(text: str) -> None:
    """Prints one line to standard error, where it stays out of a pipe."""
    click.echo(clean(text), err=True)


def table(
    header: Sequence[str], rows: Iterable[Sequence[Cell]], details: Iterable[Sequence[str]] = ()
) -> None:
    """Prints columns as kubectl does, never wrapped or cut. `details` go under their rows."""
    cells = [["-" if c in (None, "") else clean(str(c)) for c in row] for row in rows]
    every = [list(header), *cells] if header else cells
    columns = list(zip(*every, strict=True))[:-1]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in columns]
    lines = [_line(header, widths, "bold")] if header else []
    below = iter(details)
    for row in cells:
        lines.append(_line(row, widths, ""))
        lines += [Text(f"    {clean(detail)}") for detail in next(below, ())]
    _show(lines)


def dump(value: object, output: str) -> None:
    """Prints JSON or YAML, with everything but printable ASCII escaped."""
    plain = msgspec.to_builtins(value)
    if output == "json":
        click.echo(json.dumps(plain, indent=2))
    else:
        click.echo(yaml.safe_dump(json.loads(json.dumps(plain)), sort_keys=False), nl=False)


def age(stamp: str | None) -> str:
    """Returns the time since a timestamp in one unit, such as `3h`."""
    if not stamp:
        return ""
    seconds = max(0, time.time() - epoch(stamp))
    unit, suffix = next((unit, suffix) for least, unit, suffix in _AGES if seconds >= least)
    return f"{int(seconds // unit)}{suffix}"


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as `2 pods`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def hours(count: float) -> str:
    """Formats GPU-hours with enough places that a small cost does not read as none."""
    return f"{count:.2g}" if 0 < count < 0.1 else f"{count:,.1f}"


def _line(row: Sequence[str], widths: Sequence[int], style: str) -> Text:
    line = Text(style=style)
    for cell, width in zip(row, (*widths, None), strict=True):
        line.append(cell, _STYLES.get(cell.partition(",")[0]))
        if width is not None:
            line.append(" " * max(3, width - cell_len(cell) + 3))
    return line


def _show(lines: Sequence[Text]) -> None:
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
    if console.is_terminal:
        console.print(*lines, sep="\n")
    else:
        click.echo("\n".join(line.plain for line in lines))
