import contextlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regang.kube.quantity import amount
from regang.kube.selectors import LabelSelector, Requirement


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        ("cpu", "2", 2000),
        ("cpu", "1500m", 1500),
        ("cpu", "100u", 1),
        ("cpu", 0.1, 100),
        ("memory", "1Gi", 2**30),
        ("memory", "1k", 1000),
        ("memory", "1e3", 1000),
        ("memory", "1500m", 2),
        ("memory", "100E", 2**62),
    ],
)
def test_amounts(resource, quantity, expected):
    assert amount(resource, quantity) == expected


@pytest.mark.parametrize("quantity", ["", "NaN", "Infinity", "1e999999999", "1GB", "1 Gi", "٣"])
def test_what_is_no_quantity_is_named(quantity):
    with pytest.raises(ValueError, match=r"memory: .* is not a quantity"):
        amount("memory", quantity)


@settings(derandomize=True, database=None, max_examples=500)
@given(st.text("0123456789.+-eEKMGiknmu", max_size=8))
def test_any_text_is_an_int64_or_a_value_error(quantity):
    with contextlib.suppress(ValueError):
        assert abs(amount("cpu", quantity)) < 2**63


@pytest.mark.parametrize(
    ("operator", "values", "admitted"),
    [
        ("In", ("5",), ["5"]),
        ("NotIn", ("5",), [None, "10", "x", "1_0"]),
        ("Exists", (), ["5", "10", "x", "1_0"]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("5",), ["10"]),
        ("Lt", ("10",), ["5"]),
        ("Gt", ("x",), []),
        ("Near", ("5",), []),
    ],
)
def test_requirements(operator, values, admitted):
    requirement = Requirement("key", operator, values)
    assert [v for v in (None, "5", "10", "x", "1_0") if requirement.admits(v)] == admitted


def test_a_selector_needs_all_of_its_parts():
    parts = {"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "Exists"}]}
    selector = msgspec.convert(parts, LabelSelector)
    labels = [{}, {"a": "1"}, {"b": ""}, {"a": "1", "b": ""}]
    assert [selector.matches(each) for each in labels] == [False, False, False, True]
    assert all(LabelSelector().matches(each) for each in labels)
