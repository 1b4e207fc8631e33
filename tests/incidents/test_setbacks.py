"""How a step's pods are grouped into failures, and how each is followed. Times are in seconds."""

import pytest

from regang.api import names
from regang.api.incident import Recovery
from regang.argo import node_names
from regang.groups.membership import GangKey, Source
from regang.incidents import setbacks
from regang.incidents.recovery import Aftermath, merged
from regang.incidents.runs import Run
from tests.builders import pod
from tests.incidents.records import START, at, failure


def run(step, created, started=None, ended=None, *, ok=False, size=2, stopped=False):
    """A member's pod. It has failed if it has ended, unless it is `ok`."""
    times = [None if t is None else START + t for t in (created, started, ended)]
    return Run(
        pod=pod(step, annotations={names.STOPPED_FOR: ""} if stopped else {}),
        gang=GangKey("team", Source.LABELS, "train", "", node_names.enclosing(step)),
        status=None,
        step=step,
        attempts=node_names.attempts(step),
        member=node_names.split_attempt(step)[0],
        size=size,
        created=times[0],
        started=times[1],
        ended=times[2],
        failed=None if ok else times[2],
        deleted=False,
    )


GANGS = {
    "a survivor that fails much later": (
        [run("w.a", 0, 1, 100), run("w.b", 0, 1, 700)],
        [(2, True)],
    ),
    "a member created after its peer was rejected": (
        [run("w.a", 0, None, 0), run("w.b", 3, 4, 600)],
        [(2, True)],
    ),
    "the same names, run again": (
        [run("w.a", 0, 1, 9), run("w.b", 0, 1, 9), run("w.a", 9, None, 9), run("w.b", 9, 9, 12)],
        [(2, True), (2, True)],
    ),
    "a member retried alone, and then another's loss": (
        [run("w.a(0)", 0, 1, 50), run("w.a(1)", 51, 55), run("w.b(0)", 0, 1, 70)],
        [(2, True), (2, True)],
    ),
    "a spare is lost, and an hour later one too many": (
        [run("w.a", 0, 1, 50), run("w.b", 0, 1, 3650), run("w.c", 0, 1, 3655, stopped=True)],
        [(1, False), (2, True)],
    ),
    "a member that finished early is not idle": (
        [run("w.a", 0, 1, 20, ok=True), run("w.b", 0, 1, 50)],
        [(1, True)],
    ),
}


@pytest.mark.parametrize(("runs", "expected"), GANGS.values(), ids=GANGS)
def test_a_gangs_failures_are_split_only_where_it_was_at_work_again(runs, expected):
    assert [(len(each.stopped), each.whole) for each in setbacks.find(runs)] == expected


def followed(*runs):
    lost = run("w(0).a", 0, 1, 100)
    stored = failure(100, id=lost.uid, step=lost.step, members=2)
    return Aftermath(stored, [lost, run("w(0).b", 0, 1, 104), *runs], [stored]).from_pods()


@pytest.mark.parametrize(
    ("second", "recovery", "restarted"),
    [
        (run("w(1).b", 110), Recovery.WAITING, None),
        (run("w(1).b", 110, 700), Recovery.RESTARTED, 700),
        (run("w(1).b", 110, 700, 800), Recovery.FAILED_AGAIN, 700),
    ],
)
def test_a_gang_waits_until_its_last_member_runs(second, recovery, restarted):
    found = followed(run("w(1).a", 110, 120), second)
    assert (found.recovery, found.stopped_at) == (recovery, at(104))
    assert found.restarted_at == found.idle_until == at(restarted)


def test_a_late_write_takes_nothing_back():
    done = followed(*(run(f"w(1).{name}", 110, 120, 500, ok=True) for name in "ab"))
    assert done.recovery == Recovery.SUCCEEDED
    stale = failure(100, id=done.id, step=done.step)
    assert merged(done, stale) == merged(stale, done) == done
