"""Failed pods, each with its right verdict.

They are rebuilt around texts from public bug reports and Kubernetes' source, which each case's
`source` names. The verdicts are model-labelled.
"""

import json
from pathlib import Path


def _read(name):
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


CASES = _read("failure-cases.jsonl")
# These come with logs and Events. Where `text_decides` is false, the right verdict is unclear.
CASES_WITH_EVIDENCE = _read("failure-cases-2.jsonl")
