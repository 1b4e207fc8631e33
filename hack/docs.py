"""Generates the manual's tables of rules, outcomes, metrics and fields from the source.

Each table goes between `<!-- generated: NAME -->` and `<!-- end generated -->` in a page of docs/.
"""

import ast
import importlib
import inspect
import itertools
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from click.testing import CliRunner
from prometheus_client import REGISTRY
from pydantic import BaseModel

import regang_controller
from regang.api.gang import GangSpec, GangStatus
from regang.api.outcome import Outcome
from regang.api.policy import PolicySpec, PolicyStatus
from regang.cli.rules import rules

Json = dict[str, Any]

DOCS = Path(__file__).parent.parent / "docs"
BEGIN = re.compile(r"<!-- generated: (\S+) -->\n")
_BLOCK = re.compile(BEGIN.pattern + r".*?(<!-- end generated -->)", re.DOTALL)


def rules_table() -> str:
    """Returns the built-in rules, as `regang rules` prints them."""
    return CliRunner().invoke(rules, ["-o", "markdown"], catch_exceptions=False).stdout


def outcomes_table() -> str:
    """Returns each outcome with the docstring that follows it in the enum."""
    (enum,) = ast.parse(inspect.getsource(Outcome)).body
    meanings = {}
    for pair in itertools.pairwise(enum.body):
        match pair:
            case ast.Assign(value=ast.Constant(name)), ast.Expr(ast.Constant(docstring)):
                meanings[name] = docstring
    return _table(("Outcome", "When"), ((f"`{name}`", meanings.get(name)) for name in Outcome))


def metrics_table() -> str:
    """Returns every metric that a module of the controller registers."""
    for module in pkgutil.walk_packages(regang_controller.__path__, "regang_controller."):
        if not module.name.endswith(".__main__"):
            importlib.import_module(module.name)
    rows = []
    # prometheus_client has no public way to read the label names of a metric with no samples.
    for collector, names in REGISTRY._collector_to_names.items():
        if any(name.startswith("regang_") for name in names):
            (family,) = collector.describe()
            name = family.name + ("_total" if family.type == "counter" else "")
            labels = ", ".join(f"`{label}`" for label in collector._labelnames)
            rows.append((f"`{name}`", family.type, labels, family.documentation))
    return _table(("Metric", "Type", "Labels", "Meaning"), sorted(rows))


def spec_table(model: type[BaseModel]) -> str:
    """Returns a spec's fields, nested ones included."""
    return _table(("Field", "Type", "Default", "Meaning"), _fields(model))


def status_table(model: type[BaseModel]) -> str:
    """Returns a status's fields. Users do not write them, so defaults are left out."""
    rows = ((field, kind, meaning) for field, kind, _, meaning in _fields(model))
    return _table(("Field", "Type", "Meaning"), rows)


def _fields(model: type[BaseModel]) -> Iterator[tuple[str, str, str, str | None]]:
    root = model.model_json_schema()

    def resolve(schema: Json) -> Json:
        """Follows references, and drops the null from an optional field."""
        rest = {key: each for key, each in schema.items() if key not in ("$ref", "anyOf")}
        if "$ref" in schema:
            return resolve(root["$defs"][schema["$ref"].rpartition("/")[2]]) | rest
        choices = [resolve(each) for each in schema.get("anyOf", ()) if each != {"type": "null"}]
        if len(choices) > 1:
            return {"type": " or ".join(each["type"] for each in choices)} | rest
        if "items" in schema:
            rest["items"] = resolve(schema["items"])
        return (choices[0] if choices else {}) | rest

    def walk(parent: Json, prefix: str) -> Iterator[tuple[str, str, str, str | None]]:
        for name, unresolved in parent.get("properties", {}).items():
            field = resolve(unresolved)
            default = "required" if name in parent.get("required", ()) else _default(field)
            yield f"`{prefix}{name}`", _type(field), default, field.get("description")
            yield from walk(field, f"{prefix}{name}.")
            yield from walk(field.get("items", {}), f"{prefix}{name}[].")

    return walk(root, "")


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        limit = f"up to {field['maxItems']} " if "maxItems" in field else ""
        return f"list of {limit}{field['items']['type']}s"
    if "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    return field["type"]


def _default(field: Json) -> str:
    default = field.get("default")
    if default in (None, [], {}) or "properties" in field:
        return ""
    text = yaml.safe_dump(default, default_flow_style=True).splitlines()[0]
    return f"`{text}`"


def _table(header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    """Lays out a Markdown table whose last column is a description from the source."""
    lines = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    for *cells, description in rows:
        if not description:
            raise ValueError(f"{cells[0]} has no description in the source")
        text = " ".join(description.split()).removesuffix(".").replace("|", r"\|")
        lines.append(f"| {' | '.join([*cells, text])} |")
    return "\n".join(lines) + "\n"


TABLES: dict[str, Callable[[], str]] = {
    "rules": rules_table,
    "outcomes": outcomes_table,
    "metrics": metrics_table,
    "policy-spec": lambda: spec_table(PolicySpec),
    "policy-status": lambda: status_table(PolicyStatus),
    "gang-spec": lambda: spec_table(GangSpec),
    "gang-status": lambda: status_table(GangStatus),
}


def refreshed(page: str) -> str:
    """Returns the text of a page with each of its generated tables made anew."""
    return _BLOCK.sub(lambda m: f"<!-- generated: {m[1]} -->\n\n{TABLES[m[1]]()}\n{m[2]}", page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path.read_text()))
