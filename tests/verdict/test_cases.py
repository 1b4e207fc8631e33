import pytest

from regang.verdict import Evidence, classify
from tests.verdict.cases import CASES, CASES_WITH_EVIDENCE


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reported_failure(case):
    verdict = classify(case["pod"])
    assert (verdict.cause, verdict.node_at_fault) == (case["expect"], case["node_at_fault"])
    assert not verdict.unclear
    assert case["pod"]["spec"]["nodeName"] in verdict.summary


@pytest.mark.parametrize("case", CASES_WITH_EVIDENCE, ids=lambda case: case["id"])
def test_reported_failure_with_logs_and_events(case):
    verdict = classify(case["pod"], logs=case.get("logs"), events=case.get("events", ()))
    right = (case["expect"], case["node_at_fault"], False)
    assert (verdict.cause, verdict.node_at_fault, verdict.unclear) == (
        right if case["text_decides"] else ("user", False, True)
    )
    assert verdict.evidence is not Evidence.PLATFORM
