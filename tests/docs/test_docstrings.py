"""Every module and public class of the product says what it is for."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def undocumented(path):
    module = ast.parse(path.read_text())
    classes = [n for n in module.body if isinstance(n, ast.ClassDef) and n.name[0] != "_"]
    for node in (module, *classes):
        if not ast.get_docstring(node):
            yield f"{path.relative_to(ROOT)}: {getattr(node, 'name', 'the module')}"


@pytest.mark.parametrize("package", ["controller", "regang", "plugin"])
def test_every_module_and_public_class_has_a_docstring(package):
    paths = sorted((ROOT / package).rglob("*.py"))
    assert paths
    assert [each for path in paths for each in undocumented(path)] == []
