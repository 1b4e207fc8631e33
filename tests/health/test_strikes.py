import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regang.api import health, names
from regang.api.policy import Quarantine
from regang.kube.meta import epoch
from regang_controller.controllers.nodehealth import strikes
from tests.builders import GPU, node

MINUTE, HOUR, DAY = 60, 3600, 86400


class Timeline:
    """One node's record under a clock that the test moves."""

    needs_probe = False

    def __init__(self):
        self.now = 1_800_000_000
        self.node = node()
        self.record = health.HEALTHY
        self.policy = Quarantine()

    def after(self, seconds=0, *failures, becomes=None):
        self.now += seconds
        self.node = becomes or self.node
        self.record = strikes.advance(
            self.record, self.node, failures, self.policy, self.now, needs_probe=self.needs_probe
        )
        return self.record.state

    def fails(self, after=0, namespace="team", spoofable=False, ago=0):
        at = self.now + after - ago
        failure = strikes.NodeFailure(
            at=at, rule="r", namespace=namespace, pod="p", resource=GPU, spoofable=spoofable
        )
        return self.after(after, failure)

    @property
    def left(self):
        return epoch(self.record.until) - self.now


def test_a_strike_is_followed_by_quarantine_suspicion_and_oblivion():
    life = Timeline()
    assert (life.fails(), life.left) == ("Quarantined", 10 * MINUTE)
    assert life.after(10 * MINUTE - 1) == "Quarantined"
    assert (life.after(1), life.left) == ("Suspect", HOUR)
    assert life.after(HOUR) == "Healthy"
    life.after(7 * DAY)
    assert life.record == health.HEALTHY


def test_a_burst_is_one_strike():
    life = Timeline()
    for _ in range(8):
        life.fails(after=10)
    assert (len(life.record.strikes), life.record.repeats) == (1, 1)


def test_the_lemon_stays_out_longer_each_time():
    life, lengths = Timeline(), []
    for _ in range(5):
        life.fails(after=3 * HOUR)
        lengths.append(life.left)
        life.after(life.left)
    assert lengths == [10 * MINUTE, HOUR, 6 * HOUR, DAY, DAY]
    life.fails(after=DAY)
    assert life.left == 10 * MINUTE


def test_the_reboot_is_released_at_once_but_only_the_first_time():
    life = Timeline()
    life.fails()
    assert life.after(6, becomes=node(allocatable=0)) == "Quarantined"
    assert life.after(200, becomes=node()) == "Healthy"
    life.fails(after=HOUR)
    life.after(6, becomes=node(allocatable=0))
    assert life.after(200, becomes=node()) == "Quarantined"


def test_a_new_leader_does_not_count_an_old_failure_again():
    life = Timeline()
    life.fails()
    life.after(6, becomes=node(allocatable=0))
    life.after(200, becomes=node())
    assert life.fails(after=5, ago=211) == "Healthy"


def test_what_a_tenant_can_stage_needs_a_second_namespace():
    life = Timeline()
    assert {life.fails(after=HOUR, spoofable=True) for _ in range(30)} == {"Healthy"}
    assert life.fails(after=DAY, namespace="team-b", spoofable=True) == "Healthy"
    assert life.fails(after=HOUR, spoofable=True) == "Quarantined"


def test_a_signal_lasts_as_long_as_it_is_raised():
    life = Timeline()
    assert life.after(becomes=node(conditions={"GpuMemWatch": "True"})) == "Quarantined"
    assert life.after(30 * DAY) == "Quarantined"
    assert life.after(becomes=node(conditions={"GpuMemWatch": "False"})) == "Suspect"


def test_an_ignored_signal_hides_neither_another_signal_nor_a_strike():
    life = Timeline()
    life.policy = Quarantine(ignoreSignals=["GpuMemWatch"])
    alarmed = node(conditions={"GpuMemWatch": "True"})
    assert life.after(becomes=alarmed) == "Healthy"
    assert strikes.next_change(life.record) is None
    both = node(conditions={"GpuMemWatch": "True", "KernelDeadlock": "True"})
    assert life.after(becomes=both) == "Quarantined"
    assert life.after(becomes=alarmed) == "Suspect"
    assert life.fails(after=10) == "Quarantined"
    life.after(30 * DAY, becomes=node())
    assert life.record == health.HEALTHY


def test_a_hold_never_expires_and_a_release_forgives():
    life = Timeline()
    life.fails()
    life.record = health.held(life.record, now="2027-01-15T08:00:00Z", reason="ticket")
    assert life.after(365 * DAY) == "Quarantined"
    life.record = health.released(life.record, now="2028-01-15T08:00:00Z")
    assert life.after() == "Healthy"


@settings(derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 2 * DAY), st.booleans(), st.sampled_from([0, 8]))))
def test_every_exclusion_expires_by_the_times_that_the_record_names(history):
    life = Timeline()
    for pause, fails, healthy in history:
        life.node = node(allocatable=healthy)
        life.fails(pause) if fails else life.after(pause)
    for _ in range(3):
        if (due := strikes.next_change(life.record)) is not None:
            assert due > life.now
            life.after(due - life.now)
    assert life.record == health.HEALTHY


@settings(derandomize=True, database=None)
@given(
    st.text()
    | st.dictionaries(
        st.sampled_from(["state", "until", "lastEnd", "repeats", "strikes", "hold", "taintedAt"]),
        st.sampled_from(
            [
                "Quarantined",
                "Suspect",
                "2027-13-01",
                "0001-01-01",
                "0227-01-05T00:00:00Z",
                "9999-12-31T23:59:59Z",
                -5,
                [],
                {},
            ]
        ),
    ).map(lambda fields: msgspec.json.encode({"version": 1} | fields).decode())
)
def test_no_stored_annotation_can_stop_a_node_from_being_judged(stored):
    life = Timeline()
    life.node.metadata.annotations[names.HEALTH] = stored
    life.record = health.read(life.node)
    assert life.fails() == "Quarantined"


@pytest.mark.parametrize("tainted", [True, False])
def test_a_patch_touches_only_our_own_taint(tainted):
    theirs = {"key": "a", "value": "b", "effect": "NoExecute", "timeAdded": "2027-01-01T00:00:00Z"}
    ours = {"key": names.TAINT, "effect": "NoSchedule"}
    before = node(taints=[theirs] if tainted else [ours, theirs])
    patch = health.patch(before, health.HEALTHY, tainted=tainted)
    assert patch["spec"]["taints"] == ([theirs, ours] if tainted else [theirs])


def test_format_1_of_the_record_opens_whole():
    stored = (
        '{"version":1,"state":"Quarantined","until":"2027-01-03T10:10:00Z","strikes":[{"at":'
        '"2027-01-03T10:00:00Z","rule":"r","pod":"a/b"}],"accused":{"at":"2027-01-03T09:00:00Z",'
        '"rule":"s","pod":"c/d"},"repeats":1,"lastEnd":"2027-01-01T00:00:00Z","resource":"x/gpu",'
        '"sawZero":true,"signal":"z","hold":{"at":"2027-01-03T10:01:00Z","reason":"why"},'
        '"taintedAt":"2027-01-03T10:00:00Z","untainted":"because","pinned":["k"],'
        '"recreated":[{"at":"2027-01-03T08:00:00Z","rule":"w","pod":"abc"}]}'
    )
    marked = node()
    marked.metadata.annotations[names.HEALTH] = stored
    assert msgspec.json.encode(health.read(marked)).decode() == stored
