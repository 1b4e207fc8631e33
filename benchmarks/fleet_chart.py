"""The fleet benchmark's results as an SVG: a small bar chart for each measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_PANEL_WIDTH, _PANEL_HEIGHT = 410, 170
_MARGIN, _HEADER = 28, 72
_LABEL, _BAR, _ROW = 120, 220, 25
_STYLE = """
text { font: 13px system-ui, -apple-system, 'Segoe UI', sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .name { font-size: 14px; font-weight: 600 }
.note { fill: #656d76; font-size: 12px } rect { fill: #afb8c1 }
.ours rect { fill: #0969da } .ours text { font-weight: 600 }
.card { fill: #fff; stroke: #d0d7de }
"""


@dataclass(frozen=True)
class Measure:
    title: str
    note: str
    values: dict[str, int]


def chart(title: str, measures: Sequence[Measure], highlight: str) -> str:
    width = 2 * _PANEL_WIDTH + _MARGIN
    height = _HEADER + _PANEL_HEIGHT * ((len(measures) + 1) // 2) - 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
        f'<rect class="card" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8"/>',
        f'<text class="title" x="{_MARGIN}" y="38">{escape(title)}</text>',
    ]
    for index, measure in enumerate(measures):
        row, column = divmod(index, 2)
        x, y = _MARGIN + column * _PANEL_WIDTH, _HEADER + row * _PANEL_HEIGHT
        lines += [f'<g transform="translate({x} {y})">', *_panel(measure, highlight), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(measure: Measure, highlight: str) -> list[str]:
    lines = [
        f'<text class="name" y="8">{escape(measure.title)}</text>',
        f'<text class="note" y="25">{escape(measure.note)}</text>',
    ]
    longest = max(*measure.values.values(), 1)
    for index, (name, value) in enumerate(measure.values.items()):
        top, length = 38 + index * _ROW, max(round(_BAR * value / longest), 1)
        lines += [
            '<g class="ours">' if name == highlight else "<g>",
            f'<text y="{top + 13}">{escape(name)}</text>',
            f'<rect x="{_LABEL}" y="{top}" width="{length}" height="17" rx="2"/>',
            f'<text x="{_LABEL + length + 7}" y="{top + 13}">{value}</text></g>',
        ]
    return lines
