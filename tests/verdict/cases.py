"""Sixty failed pods, each with its right verdict.

They are rebuilt around texts from public bug reports and Kubernetes' source, which each case's
`source` names. The verdicts are model-labelled.
"""

import json
from pathlib import Path

CASES = [
    json.loads(line)
    for line in Path(__file__).with_name("failure-cases.jsonl").read_text().splitlines()
]
