"""One round of every fault, in a sandbox of its own. See docs/faults.md."""

import pytest

from benchmarks.chaos.batch_queue import TURNED_AWAY
from benchmarks.chaos.devices import ALLOCATED
from benchmarks.chaos.holds import RESERVED
from benchmarks.chaos.kueue_quota import ADMITTED
from benchmarks.chaos.ledger import CRASHED, LOST_RACES, RETRIED_HANGS, RETRIED_TIMEOUTS, SAVED
from benchmarks.chaos.load import AT_ONCE, DRA_GANGS, KUEUE_GANGS
from benchmarks.chaos.mutations import MUTATIONS
from benchmarks.chaos.promises import Promise
from benchmarks.chaos.replica_faults import REJECTED_IN_OUTAGE
from benchmarks.chaos.run import Plan, Run
from regang_sandbox import tools as programs
from regang_sandbox.sandbox import Sandbox
from tests.conftest import skipping_if_unavailable

FAULTS = {
    *("crash", "freeze", "clean_stop", "outage", "api_restart", "race"),
    *("error_storm", "expired_watches", "new_token", "new_certificate"),
    *("node_unhealthy", "node_black_hole", "node_rebooted", "node_shut_down", "node_dead"),
    *("node_drained", "node_deleted", "gang_loses_a_node", "saver_is_drained"),
    *("gang_hangs", "collective_times_out"),
}


@pytest.fixture(scope="module")
def kueue_tools():
    with skipping_if_unavailable():
        return programs.kueue_tools()


@pytest.fixture(scope="module")
def report(tools, argo_tools, kueue_tools, tmp_path_factory):
    with Sandbox() as sandbox:
        run = Run(sandbox, Plan(seed=3, at_once=AT_ONCE | DRA_GANGS | KUEUE_GANGS))
        try:
            return run.play()
        finally:
            if any(run.report.broken.values()):
                run.keep_logs(tmp_path_factory.mktemp("chaos-logs"))


@pytest.mark.parametrize("promise", Promise)
def test_a_promise_is_kept(report, promise):
    assert report.broken[promise] == []


def test_every_fault_was_played_and_felt(report):
    assert report.faults.keys() == FAULTS
    assert report.injected.keys() == {"401", "410", "429", "500", "lost reply"}
    assert report.counts[REJECTED_IN_OUTAGE] == 1
    for felt in (LOST_RACES, CRASHED, SAVED, TURNED_AWAY, ALLOCATED, ADMITTED, *RESERVED.values()):
        assert report.counts[felt] >= 1, felt
    assert report.counts[RETRIED_HANGS] >= 1
    assert report.counts[RETRIED_TIMEOUTS] >= 1
    for kind in ("step", "steps", "plugin"):
        assert report.counts[f"workflows of the kind {kind}"] >= 2
    for kind in DRA_GANGS | KUEUE_GANGS:
        assert report.counts[f"workflows of the kind {kind}"] >= 1
    assert report.counts["workflows that their own bug failed"] >= 1


def test_every_promise_has_a_mutation_that_fits_todays_source(tmp_path):
    assert {mutation.breaks for mutation in MUTATIONS} == set(Promise)
    for mutation in MUTATIONS:
        mutation.copy_to(tmp_path / mutation.name)
