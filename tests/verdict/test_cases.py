import pytest

from regang.verdict import classify
from tests.verdict.cases import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reported_failure(case):
    verdict = classify(case["pod"])
    assert (verdict.cause, verdict.node_at_fault) == (case["expect"], case["node_at_fault"])
    assert case["pod"]["spec"]["nodeName"] in verdict.summary
