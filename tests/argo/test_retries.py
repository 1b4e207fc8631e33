import base64
import gzip
import json

import msgspec
import pytest

from regang.api.outcome import Outcome
from regang.api.policy import DefaultRetry
from regang.argo import expressions, node_names, retry_strategy
from regang.argo.templates import Template
from regang.argo.workflow import Workflow
from regang.kube.meta import timestamp
from tests.workflows import ON_ERROR, dag, step, task, workflow

NOW = 1_000_000
ON_FAILURE = {"limit": 3}


def prospect(name, *templates, status=None, **spec):
    raw = workflow("wf", *templates, **spec) | {"status": {"phase": "Running", **(status or {})}}
    return retry_strategy.predict(
        node_names.levels("wf", name), None, msgspec.convert(raw, Workflow), NOW
    )


@pytest.mark.parametrize(
    ("strategy", "attempt", "outcome"),
    [
        (ON_ERROR, 2, Outcome.RESHAPED),
        (ON_ERROR, 3, Outcome.SPENT),
        ({"retryPolicy": "OnError"}, 500, Outcome.RESHAPED),
        ({"retryPolicy": "OnError", "limit": 0}, 0, Outcome.NO_STRATEGY),
        ({}, 0, Outcome.POLICY),
        ({"retryPolicy": "OnFailure"}, 0, Outcome.POLICY),
        ({"retryPolicy": "OnTransientError"}, 0, Outcome.POLICY),
        ({"retryPolicy": "Always"}, 0, Outcome.RESHAPED),
        ({"expression": "asInt(lastRetry.exitCode) != 1"}, 0, Outcome.RESHAPED),
        ({"expression": "lastRetry.status == 'Error'"}, 0, Outcome.RESHAPED),
        ({"expression": 'lastRetry.status == "Failed"'}, 0, Outcome.POLICY),
        ({"expression": "lastRetry.status != 'Error'"}, 0, Outcome.POLICY),
        ({"expression": "lastRetry.message startsWith 'Pod was rejected'"}, 0, Outcome.POLICY),
        ({"expression": "asInt(lastRetry.exitCode) == 137"}, 0, Outcome.POLICY),
        (ON_ERROR | {"expression": "asInt(retries) < 1"}, 1, Outcome.POLICY),
        (ON_ERROR | {"expression": "asInt(lastRetry.duration) < 60"}, 0, Outcome.UNSURE),
    ],
)
def test_the_steps_own_strategy(strategy, attempt, outcome):
    assert prospect(f"wf({attempt})", step(retryStrategy=strategy)) == outcome


def steps_of(name, **more):
    return {"name": "list", "steps": [[task(name)]], **more}


@pytest.mark.parametrize(
    ("name", "templates", "spec", "outcome"),
    [
        ("wf", [step()], {}, Outcome.NO_STRATEGY),
        ("wf(0)", [step()], {"retryStrategy": ON_ERROR}, Outcome.RESHAPED),
        ("wf(0)", [step(retryStrategy=ON_FAILURE)], {"retryStrategy": ON_ERROR}, Outcome.POLICY),
        (
            "wf(1)",
            [step(retryStrategy={"limit": 1})],
            {"templateDefaults": {"retryStrategy": ON_ERROR}},
            Outcome.SPENT,
        ),
        (
            "wf(1)",
            [step(retryStrategy=ON_ERROR | {"limit": "{{workflow.parameters.n}}"})],
            {"arguments": {"parameters": [{"name": "n", "value": "1"}]}},
            Outcome.SPENT,
        ),
        ("wf(0).main", [dag(task("main"), retryStrategy=ON_ERROR), step()], {}, Outcome.RESHAPED),
        ("wf(3).main", [dag(task("main"), retryStrategy=ON_ERROR), step()], {}, Outcome.SPENT),
        ("wf(0)[0].main", [steps_of("main", retryStrategy=ON_ERROR), step()], {}, Outcome.POLICY),
        (
            "wf(0).main(0)",
            [dag(task("main"), retryStrategy=ON_ERROR), step(retryStrategy=ON_FAILURE)],
            {},
            Outcome.POLICY,
        ),
        (
            "wf(0).main(0:a)(0)",
            [dag(task("main"), retryStrategy=ON_ERROR), step(retryStrategy={"limit": 0})],
            {},
            Outcome.RESHAPED,
        ),
        (
            "wf.fit(0)",
            [dag({"name": "fit", "inline": step(retryStrategy=ON_ERROR)})],
            {},
            Outcome.RESHAPED,
        ),
        (
            "wf.onExit(0)",
            [step(), step(name="bye", retryStrategy=ON_ERROR)],
            {"onExit": "bye"},
            Outcome.RESHAPED,
        ),
        (
            "wf(0).main",
            [
                dag(task("main"), task("mend", depends="main.Errored"), retryStrategy=ON_ERROR),
                step(),
            ],
            {},
            Outcome.POLICY,
        ),
        (
            "wf.onExit(0)",
            [step(), step(name="bye", retryStrategy=ON_ERROR)],
            {"onExit": "bye", "shutdown": "Stop"},
            Outcome.SPENT,
        ),
        (
            "wf(0).main.hooks.exit",
            [dag(task("main"), retryStrategy=ON_ERROR), step()],
            {},
            Outcome.NO_STRATEGY,
        ),
    ],
)
def test_the_nearest_strategy_decides(name, templates, spec, outcome):
    assert prospect(name, *templates, **spec) == outcome


def test_a_referenced_template_is_found_once_argo_has_stored_it():
    outer = dag({"name": "fit", "templateRef": {"name": "lib", "template": "inner"}})
    with pytest.raises(retry_strategy.Unresolved):
        prospect("wf.fit(0).main", outer)
    stored = {"namespaced/lib/inner": dag(task("main"), retryStrategy=ON_ERROR)}
    found = prospect("wf.fit(0).main", outer, status={"storedTemplates": stored})
    assert found == Outcome.RESHAPED


def test_a_pods_own_strategy_needs_no_workflow():
    own = msgspec.convert(step(retryStrategy=ON_ERROR), Template)
    found = retry_strategy.predict(node_names.levels("wf", "wf(0)"), own, None, NOW)
    assert found == Outcome.RESHAPED


@pytest.mark.parametrize(
    ("began_ago", "outcome"), [(10, Outcome.RESHAPED), (45, Outcome.SPENT), (61, Outcome.SPENT)]
)
def test_max_duration_spends_the_retries(began_ago, outcome):
    backoff = {"duration": "10", "factor": 2, "maxDuration": "1m"}
    nodes = {"id": {"name": "wf(0)", "startedAt": timestamp(NOW - began_ago)}}
    template = step(retryStrategy=ON_ERROR | {"backoff": backoff})
    assert prospect("wf(1)", template, status={"nodes": nodes}) == outcome

    packed = base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()
    defaults = {"retryStrategy": ON_ERROR | {"backoff": backoff | {"duration": "1"}}}
    template = step(retryStrategy={"backoff": {"duration": "10"}})
    found = prospect(
        "wf(1)", template, status={"compressedNodes": packed}, templateDefaults=defaults
    )
    assert found == outcome


def test_a_limit_that_cannot_be_worked_out_is_not_taken_for_no_limit():
    template = step(retryStrategy=ON_ERROR | {"limit": "{{=1 + 1}}"})
    nodes = {"id": {"name": "wf(0)"}}
    assert prospect("wf(0)", template, status={"nodes": nodes}) == Outcome.UNSURE


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        ('status == "Error" or (status == "Failed" and asInt(code) not in [1, 2])', True),
        ("status == 'Failed' && unknown", False),
        ("unknown ||\n!(asInt(code) in [-1])", None),
        ("not (status contains 'rr') || asInt(code) >= 0", False),
        ("status startsWith 'E' and status endsWith 'r' and code != '1'", True),
        ("status matches 'Failed|Err'", True),
        ("status matches '(E+)+$'", None),
        ("status in ['a && !b', 'Error']", True),
        ("status in 'Error'", None),
        ("code > 0", None),
        ("sprig.contains('E', status) ? true : false", None),
        ("(" * 900 + "true" + ")" * 900, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_expressions(expression, holds):
    assert expressions.holds(expression, {"status": "Error", "code": "-1"}) is holds


@pytest.mark.parametrize(
    ("started", "include_started", "daemon", "outcome"),
    [
        (False, False, False, Outcome.RERUN),
        (False, False, True, Outcome.RERUN),
        (True, False, False, Outcome.STARTED),
        (True, True, False, Outcome.RERUN),
        (True, True, True, Outcome.STARTED),
    ],
)
def test_what_default_retry_covers(started, include_started, daemon, outcome):
    policy = DefaultRetry(limit=1, include_started=include_started)
    path, failure = node_names.levels("wf", "wf"), retry_strategy.FailedAttempt(started=started)
    assert (
        retry_strategy.by_default(path, Template(daemon=daemon), None, policy, failure) == outcome
    )
