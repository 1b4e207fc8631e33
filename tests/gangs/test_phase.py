import itertools
from dataclasses import replace

import pytest

from regang.api.gang import Phase
from regang.groups.phase import Counts, decide

SMALL = [
    Counts(minimum=minimum, pending=p, running=r, succeeded=s, failed=f, due=d)
    for minimum in range(1, 5)
    for p, r, s, f, d in itertools.product(range(5), repeat=5)
]
PROGRESS = {Phase.PENDING: 0, Phase.SCHEDULING: 1, Phase.RUNNING: 2}


@pytest.mark.parametrize(
    ("counts", "phase"),
    [
        (Counts(minimum=2), Phase.PENDING),
        (Counts(minimum=2, pending=1), Phase.PENDING),
        (Counts(minimum=2, pending=1, running=1), Phase.SCHEDULING),
        (Counts(minimum=2, running=2, failed=1), Phase.RUNNING),
        (Counts(minimum=2, running=1, succeeded=2), Phase.RUNNING),
        (Counts(minimum=2, succeeded=2, failed=1), Phase.SUCCEEDED),
        (Counts(minimum=3, pending=2, failed=1), Phase.FAILED),
        (Counts(minimum=3, pending=2, failed=1, due=1), Phase.PENDING),
    ],
)
def test_phase_follows_the_counts(counts, phase):
    assert decide(counts) == phase


def test_wrong_phase_a_group_fails_only_when_it_cannot_reach_its_minimum():
    for counts, previous in itertools.product(SMALL, PROGRESS):
        hopeful = counts.pending + counts.running + counts.due
        best = replace(counts, pending=0, running=0, due=0, succeeded=counts.succeeded + hopeful)
        doomed = counts.failed > 0 and decide(best) != Phase.SUCCEEDED
        assert (decide(counts, previous) == Phase.FAILED) == doomed, counts


def test_a_group_succeeds_only_when_nothing_is_left_to_run():
    for counts in SMALL:
        done = counts.succeeded >= counts.minimum and counts.pending == counts.running == 0
        assert (decide(counts) == Phase.SUCCEEDED) == done, counts


def test_deleting_finished_pods_never_rewinds_a_phase():
    for counts in SMALL:
        before = decide(counts)
        for succeeded, failed in itertools.product(
            range(counts.succeeded + 1), range(counts.failed + 1)
        ):
            after = decide(replace(counts, succeeded=succeeded, failed=failed), before)
            if before.final:
                assert after == before, counts
            else:
                assert after.final or PROGRESS[after] >= PROGRESS[before], counts
