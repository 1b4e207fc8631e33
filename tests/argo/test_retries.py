import asyncio
import base64
import gzip
import json

import msgspec
import pytest

from regang.api import attempts
from regang.api.outcome import Outcome
from regang.api.policy import DefaultRetry
from regang.kube.meta import timestamp
from regang_controller.argo import default_retry, expressions, hazards, retries
from regang_controller.argo.definitions import Spec, Template, Workflow
from regang_controller.argo.hazards import Safe
from tests.workflows import ON_ERROR, dag, step, task, workflow

NOW = 1_000_000
DEFAULT = default_retry.strategy(DefaultRetry(limit=2))
ON_FAILURE = {"limit": 3}


def prospect(name, *templates, status=None, **spec):
    raw = workflow("wf", *templates, **spec) | {"status": {"phase": "Running", **(status or {})}}
    return retries.prospect(attempts.levels("wf", name), None, msgspec.convert(raw, Workflow), NOW)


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
    assert prospect(f"wf({attempt})", step(retryStrategy=strategy)).outcome == outcome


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
    assert prospect(name, *templates, **spec) == retries.Prospect(outcome)


def test_a_referenced_template_is_found_once_argo_has_stored_it():
    outer = dag({"name": "fit", "templateRef": {"name": "lib", "template": "inner"}})
    with pytest.raises(retries.Unresolved):
        prospect("wf.fit(0).main", outer)
    stored = {"namespaced/lib/inner": dag(task("main"), retryStrategy=ON_ERROR)}
    found = prospect("wf.fit(0).main", outer, status={"storedTemplates": stored})
    assert found.outcome == Outcome.RESHAPED


def test_a_pods_own_strategy_needs_no_workflow():
    own = msgspec.convert(step(retryStrategy=ON_ERROR), Template)
    found = retries.prospect(attempts.levels("wf", "wf(0)"), own, None, NOW)
    assert found.outcome == Outcome.RESHAPED


@pytest.mark.parametrize(
    ("began_ago", "outcome"), [(10, Outcome.RESHAPED), (45, Outcome.SPENT), (61, Outcome.SPENT)]
)
def test_max_duration_spends_the_retries(began_ago, outcome):
    backoff = {"duration": "10", "factor": 2, "maxDuration": "1m"}
    nodes = {"id": {"name": "wf(0)", "startedAt": timestamp(NOW - began_ago)}}
    template = step(retryStrategy=ON_ERROR | {"backoff": backoff})
    assert prospect("wf(1)", template, status={"nodes": nodes}).outcome == outcome

    packed = base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()
    defaults = {"retryStrategy": ON_ERROR | {"backoff": backoff | {"duration": "1"}}}
    template = step(retryStrategy={"backoff": {"duration": "10"}})
    found = prospect(
        "wf(1)", template, status={"compressedNodes": packed}, templateDefaults=defaults
    )
    assert found.outcome == outcome


def test_a_limit_that_cannot_be_worked_out_is_not_taken_for_no_limit():
    template = step(retryStrategy=ON_ERROR | {"limit": "{{=1 + 1}}"})
    nodes = {"id": {"name": "wf(0)"}}
    assert prospect("wf(0)", template, status={"nodes": nodes}).outcome == Outcome.UNSURE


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
    ("authors", "expected"),
    [
        ({}, retries.Prospect(Outcome.RESHAPED, by_default=True)),
        ({"retryStrategy": ON_FAILURE}, retries.Prospect(Outcome.POLICY)),
        ({"retryStrategy": ON_ERROR}, retries.Prospect(Outcome.RESHAPED)),
    ],
)
def test_default_retry_yields_to_an_authors_enclosing_strategy(authors, expected):
    templates = dag(task("main"), **authors), step()
    assert prospect("wf(0).main(0)", *templates, retryStrategy=DEFAULT) == expected


@pytest.mark.parametrize(
    ("data", "has_default", "references_only"),
    [
        ({}, False, False),
        ({"workflowRestrictions": "templateReferencing: Strict"}, False, True),
        ({"config": "workflowRestrictions: {templateReferencing: Secure}"}, False, True),
        ({"workflowDefaults": "spec: {retryStrategy: {limit: 1}}"}, True, False),
        ({"config": "[not, a, mapping]"}, False, True),
    ],
)
def test_argos_settings(data, has_default, references_only):
    found = default_retry.read_settings(data)
    assert bool(found.defaults.retry_strategy) == has_default
    assert found.references_only == references_only


def from_library(name):
    return {"name": name, "templateRef": {"name": "lib", "template": name}}


LIBRARY = workflow(
    "lib",
    {"name": "notify", "steps": [[task("post")]]},
    {"name": "post", "http": {"url": "http://127.0.0.1:1"}},
    {"name": "tidy", "steps": [[task("main", hooks={"exit": {"template": "main"}})]]},
    dag(task("main", onExit="main"), name="hooked"),
    dag(task("main"), name="cached", memoize={"key": "k"}),
    dag(task("main"), name="locked", synchronization={"mutexes": [{"name": "m"}]}),
    {"name": "pair", "steps": [[task("main"), task("other", "main", when="a == b")]]},
    {"name": "needy-pair", "steps": [[task("main"), task("needy")]]},
    {"name": "choosy-loop", "steps": [[task("main", withItems=[1, 2], when="{{item}} == 1")]]},
    step(name="needy", inputs={"artifacts": [{"name": "data", "path": "/data"}]}),
    step(name="impatient", timeout="1m"),
    step(name="retried", timeout="1m", retryStrategy=ON_ERROR),
    dag(task("main"), task("again"), name="again"),
    step(),
)
DEADLINE = {"activeDeadlineSeconds": 60}


@pytest.mark.parametrize(
    ("entry", "spec", "defaults", "safe"),
    [
        ("again", DEADLINE, {}, Safe.EVERYWHERE),
        ("tidy", {}, {}, Safe.ON_PODS),
        ("pair", {}, {}, Safe.EVERYWHERE),
        ("needy", {}, {}, Safe.EVERYWHERE),
        ("needy-pair", {}, {}, Safe.ON_PODS),
        ("choosy-loop", {}, {}, Safe.ON_PODS),
        ("tidy", DEADLINE, {}, Safe.NOWHERE),
        ("hooked", {}, {}, Safe.NOWHERE),
        ("impatient", {}, {}, Safe.NOWHERE),
        ("cached", {}, {}, Safe.NOWHERE),
        ("locked", {}, {}, Safe.NOWHERE),
        ("retried", {}, {}, Safe.EVERYWHERE),
        ("again", {"templateDefaults": {"timeout": "1m"}}, {}, Safe.NOWHERE),
        ("{{item}}", {}, {}, Safe.NOWHERE),
        ("missing", {}, {}, Safe.NOWHERE),
        ("notify", {"onExit": "main"}, {}, Safe.EVERYWHERE),
        ("again", {"onExit": "main"}, DEADLINE, Safe.NOWHERE),
        ("again", {}, {"hooks": {"exit": from_library("notify")}}, Safe.NOWHERE),
    ],
)
def test_workflows_that_a_strategy_would_harm(entry, spec, defaults, safe):
    async def fetch(reference):
        return msgspec.convert(LIBRARY, Workflow)

    own = workflow("wf", dag(from_library(entry)), step(), **spec)["spec"]
    specs = msgspec.convert([own, defaults], list[Spec])
    assert asyncio.run(hazards.assess(specs, fetch)) == safe
