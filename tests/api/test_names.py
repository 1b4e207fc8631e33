"""Every key under regang.io/ is spelled once, in regang/api/names.py."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

from regang.api import names

ROOT = Path(__file__).parents[2]
HOME = ROOT / "regang/api/names.py"


def spelled_keys(source):
    """Returns the strings that spell a key or its prefix. Docstrings may name keys."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    texts = (node.value for node in constants if isinstance(node.value, str))
    return [text for text in texts if re.search(r"(?<![\w.])regang\.io/", text)]


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ('KEY = "regang.io/new"', ["regang.io/new"]),
        ('key = f"regang.io/topology-{kind}"', ["regang.io/topology-"]),
        ('"""Reads `regang.io/rank`."""', []),
    ],
)
def test_a_literal_is_found_and_a_docstring_is_not(source, found):
    assert spelled_keys(source) == found


def test_no_other_module_spells_a_key():
    packages = ("regang", "plugin/regang_plugin", "controller/regang_controller")
    paths = {path for package in packages for path in (ROOT / package).rglob("*.py")}
    paths.remove(HOME)
    found = {str(path.relative_to(ROOT)): spelled_keys(path.read_text()) for path in paths}
    assert {path: keys for path, keys in found.items() if keys} == {}


def test_no_key_has_two_names():
    counts = Counter(spelled_keys(HOME.read_text()))
    assert counts[names.GANG] == 1
    assert [key for key, count in counts.items() if count > 1] == []
