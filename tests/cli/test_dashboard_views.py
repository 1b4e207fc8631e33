"""The dashboard's filter, and how it puts failures together. These need no browser."""

import msgspec
import pytest

from regang.api import names
from regang.api.incident import Recovery
from regang.argo.workflow import Workflow
from regang.cli.web.board import Board, Choice
from regang.cli.web.query import Query, facts
from regang.incidents.runs import step_key
from regang.incidents.steps import Steps
from regang.kube.meta import Owner, timestamp
from tests.builders import REJECTED, pod
from tests.incidents.records import START, failure, incident

ITEMS = {
    "one": facts(node="gpu-1", namespace="vision", text="Ran out of memory (OOMKilled)"),
    "ten": facts(node="gpu-10", namespace="vision", text="next to gpu-1"),
    "two": facts(node="gpu-2", namespace="speech", gang="fit(0:lr)"),
}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("", "one ten two"),
        ('node: - "', "one ten two"),
        ("gpu-1", "one"),
        ("GPU-", "one ten two"),
        ("gpu-1*", "one ten"),
        ("node:gpu-1*", "one ten"),
        ("gpu-1 gpu-2", "one two"),
        ("node=gpu-1,gpu-2 ns:speech", "two"),
        ("vision -gpu-1", "ten"),
        ("namespace:vis", ""),
        ('"out of memory" oom', "one"),
        ('"memory of"', ""),
        ("fit(0:lr)", "two"),
        ("nod:gpu-1", ""),
    ],
)
def test_the_filter(text, found):
    query = Query(text, {"gpu-1", "gpu-10", "gpu-2"})
    assert [name for name, item in ITEMS.items() if query.matches(item)] == found.split()
    assert bool(query.hint) == text.startswith("nod:")


def failed(name, created, at, **parts):
    ended = {"name": "main", "state": {"terminated": {"exitCode": 1, "finishedAt": timestamp(at)}}}
    status = {"phase": "Failed", "containerStatuses": [ended]}
    made = pod(name, namespace="vision", **{"status": status} | parts)
    made.metadata.creation_timestamp = timestamp(created)
    return made


def listed(pods, incidents=()):
    board = Board("", names.NAMESPACE, lambda: START + 1000)
    for each in pods:
        board.on_pod(None, each)
    for each in incidents:
        board.on_incident(None, each)
    return [(row.pod, row.members, row.rule) for row in board.state(Choice()).failures.rows]


def test_a_gang_that_runs_again_under_its_name_fails_again():
    gang = {"labels": {names.GANG: "fit"}}
    first = [failed("a", START, START + 12, **gang), failed("b", START, START + 10, **gang)]
    again = failed("c", START + 20, START + 30, **gang)
    assert listed([again, *first]) == [("c", 1, "exit-code"), ("b", 2, "exit-code")]


def test_an_incident_takes_the_place_of_its_pod_and_not_of_a_later_one():
    rejected = failed("fit", START, START + 10, status=REJECTED)
    recorded = [incident(failure(10, pod="fit", id=rejected.metadata.uid))]
    assert listed([rejected], recorded) == [("fit", 1, "gpu-ecc-error")]
    assert len(listed([failed("fit", START + 20, START + 30)], recorded)) == 2


def test_a_gang_that_goes_on_loses_only_the_member_that_failed():
    gang = {"labels": {names.GANG: "fit", names.GANG_SIZE: "2"}}
    at_work = [failed(name, START, 0, status={"phase": "Running"}, **gang) for name in "bc"]
    lost = failed("a", START, START + 10, **gang)
    assert listed([*at_work, lost]) == [("a", 1, "exit-code")]
    assert listed([at_work[0], lost]) == [("a", 2, "exit-code")]


def test_an_incident_does_not_hide_an_attempt_that_began_in_its_second():
    def member(attempt, created):
        step = {names.ARGO_NODE_NAME: f"wf({attempt}).member(0:0)"}
        name = f"try-{attempt}"
        return failed(name, created, created + 10, labels={names.GANG: "fit"}, annotations=step)

    first, second = member(0, START), member(1, START + 10)
    for each in (first, second):
        each.metadata.owner_references = (Owner(kind="Workflow", uid="wf", controller=True),)
        each.metadata.labels[names.ARGO_WORKFLOW] = "wf"
    gang = {"gang": "fit", "members": 2, "step": "wf(0).member(1:1)", "step_key": step_key(first)}
    assert listed([first, second], [incident(failure(10, pod="lost", **gang))]) == [
        ("try-1", 1, "exit-code"),
        ("lost", 2, "gpu-ecc-error"),
    ]


@pytest.mark.parametrize(
    ("nodes", "recovery"),
    [
        ({"wf": "Running", "wf(0)": "Failed"}, Recovery.WAITING),
        ({"wf": "Failed", "wf(0)": "Failed"}, Recovery.NOT_RETRIED),
        ({"wf(0)": "Failed", "wf(1)": "Pending"}, Recovery.WAITING),
        ({"wf(0)": "Failed", "wf(1)": "Running"}, Recovery.RESTARTED),
        ({"wf(0)": "Failed", "wf(1)": "Error"}, Recovery.FAILED_AGAIN),
        ({"wf(0)": "Failed", "wf(2)": "Succeeded", "wf(1)": "Error"}, Recovery.SUCCEEDED),
        ({}, None),
    ],
)
def test_what_became_of_a_failed_step(nodes, recovery):
    stored = {
        name: {"name": name, "type": "Retry" if name == "wf" else "Pod", "phase": phase}
        for name, phase in nodes.items()
    }
    workflow = msgspec.convert({"status": {"nodes": stored}}, Workflow)
    assert Steps(workflow).recovery("wf(0)", timestamp(START)) == recovery
