"""The totals that every view of the history shows."""

import pytest

from regang.api.incident import Recovery
from regang.api.outcome import Outcome
from regang.incidents import totals
from regang.kube.meta import timestamp
from tests.incidents.records import START, at, failure, incident

HOUR = 3600
NOW = START + 10 * HOUR


def total(*incidents, since=START):
    return totals.totals(totals.losses(incidents, since, NOW), since, NOW)


def test_idle_time_is_kept_apart_from_work_that_may_be_redone():
    found = total(incident(failure(2 * HOUR, started=0, restarted=2.5 * HOUR, gpus=24)))
    assert (found.failures, found.idle_gpu_hours, found.redone_gpu_hours) == (1, 12, 48)
    assert found.seconds_to_recover.median == HOUR / 2


def test_a_wait_that_goes_on_counts_until_now():
    found = total(incident(failure(9 * HOUR)))
    assert (found.idle_gpu_hours, found.redone_gpu_hours) == (8, 0)
    assert (found.recovery["Waiting"], found.seconds_to_recover) == (1, None)


def test_clocks_that_disagree_give_no_negative_time():
    found = total(incident(failure(100, started=105, restarted=95)))
    assert (found.idle_gpu_hours, found.redone_gpu_hours) == (0, 0)
    assert found.seconds_to_recover.longest == 0


def test_each_failure_of_a_storm_counts_in_its_own_period():
    storm = incident(*(failure(t, restarted=t + 450) for t in (HOUR - 1, HOUR, HOUR + 1)))
    assert total(storm, since=START + HOUR).failures == 2
    periods = totals.over_time(totals.losses([storm], START, NOW), START, NOW, HOUR)
    assert [each.idle_gpu_hours for each in periods] == [1, 2] + [0] * 9


def test_the_costliest_comes_first_and_a_reused_name_is_another_machine():
    found = total(
        incident(failure(0, restarted=HOUR), provider_id="aws:///i-1"),
        incident(failure(0, restarted=2 * HOUR), provider_id="aws:///i-2", namespace="speech"),
    )
    assert [each.provider_id for each in found.nodes] == ["aws:///i-2", "aws:///i-1"]
    assert [(each.name, each.idle_gpu_hours) for each in found.namespaces] == [
        ("speech", 16),
        ("vision", 8),
    ]


@pytest.mark.parametrize(
    ("failures", "faults"),
    [
        ([(0, "platform", "a"), (HOUR, "platform", "a")], 2),
        ([(0, "platform", "a"), (200, "platform", "b"), (400, "platform", "a")], 1),
        ([(0, "none", "a"), (HOUR, "none", "b")], 0),
        ([(0, "tenant", "a"), (HOUR, "tenant", "a"), (2 * HOUR, "platform", "a")], 1),
        ([(0, "tenant", "a"), (HOUR, "tenant", "b")], 2),
    ],
)
def test_a_repeat_offender_was_at_fault_twice_by_more_than_one_tenants_word(failures, faults):
    stored = (incident(failure(t), evidence=word, namespace=ns) for t, word, ns in failures)
    (node,) = total(*stored).nodes
    assert (node.faults, node.repeat_offender) == (faults, faults > 1)


def test_a_ticket_lists_only_the_nodes_own_faults_and_counts_the_unconfirmed_apart():
    (node,) = total(
        incident(failure(0), rule="preempted", evidence="none"),
        incident(failure(HOUR), evidence="tenant"),
        incident(failure(2 * HOUR), evidence="tenant"),
    ).nodes
    assert (node.failures, node.faults, node.unconfirmed_faults) == (3, 0, 2)
    assert (node.rules, node.first_fault) == ({"gpu-ecc-error": 2}, timestamp(START + HOUR))


def test_observe_mode_counts_only_what_enforce_would_have_changed():
    seen = {"observed": True, "outcome": Outcome.OBSERVED}
    dropped = {"recovery": Recovery.NOT_RETRIED, "idle_until": at(HOUR)}
    found = total(
        incident(failure(0, stopped=HOUR, members=4, gpus=32, **seen, **dropped)),
        incident(failure(0, restarted=60, **seen)),
        incident(failure(0, stopped=HOUR, members=4, **dropped)),
    )
    assert found.observed == totals.Observed(failures=2, would_retry=1, idle_gpu_hours=24)
