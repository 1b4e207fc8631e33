import re
from pathlib import Path

import pytest

from regang.groups import pod_metadata

ROOT = Path(__file__).parents[2]
# Keys of nodes, Gangs and Leases, and names that are no keys.
NOT_ON_PODS = {
    "quota-claims",
    "rerun",
    "reruns",
    "scheduler-names",
    "health",
    "id",
    "probe",
    "run",
    "synthetic",
    "timeout",
    "workflow-uid",
}


@pytest.mark.parametrize(
    ("labels", "annotations", "words"),
    [
        ({}, {"topology-require": "rack"}, "mean the annotation regang.io/topology-required?"),
        ({"gang-sise": "2"}, {}, "mean the label regang.io/gang-size?"),
        ({}, {"gang-size": "2"}, "mean the label regang.io/gang-size?"),
        ({"rank": "1"}, {}, "mean the annotation regang.io/rank?"),
        *(({}, {"rank": text}, "rank must be") for text in ("first", "-1", "1.0", "1\n")),
        *(({}, {"schedule-timeout": text}, "such as 10m") for text in ("soon", "0", "1d")),
        *(
            ({}, {"topology-preferred": text}, "key of a node label")
            for text in ("a rack", "rack=1", "-rack", "a/b/c", "Example.com/rack", "r" * 64)
        ),
        ({}, {"stall-timeout": "0"}, "such as 10m"),
        ({}, {"stall-timeout": "5", "stall-initial-delay": "soon"}, "such as 10m"),
        ({}, {"stall-timeout": "5", "progress-pattern": r"(a)\1"}, "an RE2 pattern"),
        ({}, {"stall-timeout": "", "progress-pattern": "step"}, "no effect without"),
        ({}, {"stall-timeout": "5", "stall-initial-delay": "1h", "progress-pattern": "^a"}, None),
        ({}, {"required": "yes"}, '"true" or "false"'),
        ({}, {"topology-required": "zone", "topology-preferred": "rack"}, "remove one"),
        ({"gang": "a", "gang-size": "2", "steered": "true"}, {"rank": "", "verdict": "{}"}, None),
        *(({}, {"schedule-timeout": text}, None) for text in ("90", "0.5", "1h30m")),
        ({}, {"topology-required": "nvidia.com/gpu.clique", "topology-preferred": ""}, None),
    ],
)
def test_mistakes(labels, annotations, words):
    def items(given):
        ours = {f"regang.io/{key}": value for key, value in given.items()}
        return (ours | {"sandbox.regang.io/other": "x"}).items()

    found = pod_metadata.mistake(items(labels), items(annotations))
    assert found is None if words is None else words in found


def test_every_key_in_the_source_is_known_or_never_on_a_pod():
    sources = (
        path for part in ("regang", "controller", "plugin") for path in (ROOT / part).rglob("*.py")
    )
    used = {
        key for path in sources for key in re.findall(r'"regang\.io/([a-z-]+)"', path.read_text())
    }
    assert "stopped-for" in used
    assert {f"regang.io/{key}" for key in used - NOT_ON_PODS} <= pod_metadata.KNOWN
