"""The architecture page names only files that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
CONTROLLER = ROOT / "controller" / "regang_controller"


def test_every_source_file_that_it_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text())
    folders = (ROOT, CONTROLLER, CONTROLLER / "scheduler")
    assert len(named) > 20
    assert [name for name in named if not any((each / name).exists() for each in folders)] == []
