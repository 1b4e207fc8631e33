import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regang.argo import node_names


@pytest.mark.parametrize(
    ("workflow", "name", "path"),
    [
        ("wf", "wf", [("", None)]),
        ("wf", "wf(2)", [("", 2)]),
        ("a.b", "a.b(0).fit", [("", 0), ("fit", None)]),
        ("wf", "wf[1].fit(3)", [("", None), ("fit", 3)]),
        ("wf", "wf.fit(3:a.b[0])", [("", None), ("fit", None)]),
        ("wf", "wf(1).fit(0:7)(2)", [("", 1), ("fit", 2)]),
        ("wf", "other(0)", []),
        ("wf", "wf(0)junk", []),
    ],
)
def test_levels(workflow, name, path):
    assert [(e.task, e.attempt) for e in node_names.levels(workflow, name)] == path


@pytest.mark.parametrize(
    ("name", "parent"),
    [
        ("wf(0)", ""),
        ("wf(1).member(3:3)(0)", "wf(1)"),
        ("wf.train(2).member(0:a.b)", "wf.train(2)"),
        ("wf[0].train(2)[1].member(0:x)", "wf[0].train(2)"),
    ],
)
def test_enclosing(name, parent):
    assert node_names.enclosing(name) == parent


@pytest.mark.parametrize(
    ("name", "retry"),
    [("wf(0)", False), ("wf.fit(1:1)(0)", False), ("wf(10)", True), ("wf(1).fit(0)", True)],
)
def test_is_retry(name, retry):
    assert node_names.is_retry(name) == retry


@settings(derandomize=True, database=None)
@given(st.text("w().[]:01a", max_size=24))
def test_any_name_is_read_whole_or_not_at_all(suffix):
    path = node_names.levels("w", "w" + suffix)
    assert path == [] or path[-1].node_name == "w" + suffix
