"""The manual's tables agree with the source."""

import re
import subprocess
import sys

import pytest
from pydantic import Field

from hack import docs
from regang.api.model import Model
from regang.groups import causes
from regang.verdict.rules import RULES

ROOT = docs.DOCS.parent
PAGES = {path.name: path.read_text() for path in sorted(docs.DOCS.glob("*.md"))}


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if docs.BEGIN.search(text)])
def test_the_generated_tables_are_current(page):
    assert PAGES[page] == docs.refreshed(PAGES[page]), "run `make docs`"


def test_each_table_is_in_the_manual_once():
    manual = "".join(PAGES.values())
    assert sorted(docs.BEGIN.findall(manual)) == sorted(docs.TABLES)
    assert manual.count("<!-- end generated -->") == len(docs.TABLES)


def test_a_metric_in_a_new_module_is_listed(tmp_path):
    (tmp_path / "newcomer.py").write_text(
        "from prometheus_client import Counter\n"
        "Counter('regang_news', 'Good | bad news.', ['kind'])\n"
    )
    # A process of its own keeps the metric out of the other tests' registry.
    script = (
        "import sys, regang_controller; from hack import docs;"
        "regang_controller.__path__.append(sys.argv[1]); print(docs.metrics_table())"
    )
    table = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True)
    assert r"| `regang_news_total` | counter | `kind` | Good \| bad news |" in table


def test_a_field_without_a_description_is_refused():
    class Spec(Model):
        told: int = Field(description="A number.")
        left_out: int = 0

    with pytest.raises(ValueError, match="`leftOut` has no description"):
        docs.spec_table(Spec)


def test_the_manual_has_each_rule_that_only_a_gang_reports():
    packages = (ROOT / "regang", ROOT / "controller")
    source = "".join(path.read_text() for each in packages for path in each.rglob("*.py"))
    section = PAGES["verdicts.md"].partition("\n## Rules for gangs")[2].partition("\n## ")[0]
    listed = set(re.findall(r"(?m)^\| `([a-z-]+)` ", section))
    assigned = re.findall(r'\brule ?= ?(?:"([a-z-]+)"|\S+)(?: if .* else "([a-z-]+)")?', source)
    reported = {name for pair in assigned for name in pair if name} | {causes.SURVIVOR}
    assert "gang-member-failed" in reported
    assert reported - {rule.name for rule in RULES} <= listed
    assert [name for name in listed if f'"{name}"' not in source] == []
