"""When a node is probed, what a probe's pod shows, and what follows from that."""

import msgspec
import pydantic
import pytest
from msgspec.structs import replace

from regang.api import health, names
from regang.api.health_tier import HealthTier, health_tier
from regang.api.policy import Probe, Quarantine
from regang_controller.controllers.nodehealth import probe_pod, probe_result, probes, strikes
from regang_controller.controllers.nodehealth.probe_result import Limits, Result
from regang_controller.settings import Image
from regang_sandbox.nodes import outcomes, statuses
from tests.builders import GPU, node, pod, raw_pod
from tests.health.test_strikes import DAY, HOUR, MINUTE, Timeline


class ProbedTimeline(Timeline):
    needs_probe = True

    @property
    def due(self):
        return probes.due(self.record, self.node, self.now)

    def probe(self, outcome):
        assert self.due
        self.record = probes.begin(self.record, self.due, self.now)
        self.after(5)
        assert not probes.is_moot(self.record, self.node, self.now)
        self.record = probes.finish(self.record, self.node, Result(outcome), self.policy, self.now)
        return self.record.state

    def fails_unclearly(self, gang, after=10):
        failure = strikes.UnclearFailure(at=self.now + after, rule="peer-lost", gang=gang)
        return self.after(after, failure)


@pytest.mark.parametrize(
    ("outcome", "state", "left"),
    [
        ("Passed", "Suspect", HOUR),
        ("Inconclusive", "Suspect", HOUR),
        ("Failed", "Quarantined", HOUR),
    ],
)
def test_a_quarantine_that_has_run_out_waits_for_its_probe(outcome, state, left):
    life = ProbedTimeline()
    life.fails()
    life.after(10 * MINUTE - 1)
    assert life.due is None
    assert (life.after(HOUR), life.due) == ("Quarantined", "Quarantine")
    assert (life.probe(outcome), life.left, life.due) == (state, left, None)


def test_each_failed_probe_begins_a_longer_quarantine_and_the_last_ten_are_kept():
    life, lengths = ProbedTimeline(), []
    life.fails()
    for _ in range(12):
        lengths.append(life.left)
        life.after(life.left)
        life.probe("Failed")
    assert lengths[:5] == [10 * MINUTE, HOUR, 6 * HOUR, DAY, DAY]
    assert len(life.record.probes) == 10
    life.after(life.left)
    assert life.probe("Passed") == "Suspect"
    life.after(7 * DAY)
    assert life.record == health.HEALTHY


@pytest.mark.parametrize(("outcome", "state"), [("Passed", "Healthy"), ("Failed", "Quarantined")])
def test_a_rebooted_node_is_probed_at_once(outcome, state):
    life = ProbedTimeline()
    life.fails()
    life.after(6, becomes=node(allocatable=0))
    assert life.after(60, becomes=node()) == "Quarantined"
    assert (life.probe(outcome), life.due) == (state, None)


def test_a_node_without_its_devices_waits_a_day_for_them():
    life = ProbedTimeline()
    life.fails()
    assert (life.after(DAY, becomes=node(allocatable=0)), life.due) == ("Quarantined", None)
    life.after(10 * MINUTE)
    assert life.due == "Quarantine"


def test_a_node_is_probed_once_its_signal_has_cleared():
    life = ProbedTimeline()
    life.after(becomes=node(conditions={"GpuMemWatch": "True"}))
    assert (life.after(DAY), life.due) == ("Quarantined", None)
    assert life.after(becomes=node()) == "Quarantined"
    assert life.probe("Passed") == "Suspect"


@pytest.mark.parametrize("spoofable", [True, False])
@pytest.mark.parametrize("event", ["hold", "signal"])
def test_a_hold_or_a_signal_overtakes_a_probe(event, spoofable):
    life = ProbedTimeline()
    life.fails(spoofable=spoofable)
    life.after(10 * MINUTE)
    life.record = probes.begin(life.record, life.due, life.now)
    if event == "hold":
        life.record = health.held(life.record, now=life.record.probing.at, reason="")
    life.after(becomes=node(conditions={"GpuMemWatch": str(event == "signal")}))
    assert probes.is_moot(life.record, life.node, life.now)


def test_a_failed_probe_confirms_one_namespaces_report():
    life = ProbedTimeline()
    assert (life.fails(spoofable=True), life.due) == ("Healthy", "Report")
    assert (life.probe("Failed"), life.left) == ("Quarantined", 10 * MINUTE)
    assert [strike.rule for strike in life.record.strikes] == ["probe-failed"]
    assert life.record.accused is None


def test_a_second_namespace_still_confirms_a_report_after_a_pass():
    life = ProbedTimeline()
    life.fails(spoofable=True)
    assert life.probe("Passed") == "Healthy"
    assert life.fails(after=10, namespace="other", spoofable=True) == "Quarantined"


def test_a_report_soon_after_a_release_is_probed_and_counts_as_a_repeat():
    life = ProbedTimeline()
    life.fails()
    life.fails(after=5, spoofable=True)
    life.after(life.left)
    life.probe("Passed")
    assert life.due is None
    life.fails(spoofable=True)
    assert (life.probe("Failed"), life.left) == ("Quarantined", HOUR)


def test_unrelated_gangs_make_a_node_suspect_and_only_its_probe_can_strike_it():
    life = ProbedTimeline()
    assert {life.fails_unclearly("team/a") for _ in range(5)} == {"Healthy"}
    assert (life.fails_unclearly("team/b", after=DAY), life.due) == ("Healthy", None)
    assert (life.fails_unclearly("team/c"), life.due) == ("Suspect", "UnclearFailures")
    assert life.record.strikes == ()
    assert life.probe("Failed") == "Quarantined"


@pytest.mark.parametrize(("outcome", "most"), [("Passed", 4), ("Inconclusive", 24)])
def test_a_tenant_that_reports_all_day_causes_few_probes_and_writes(outcome, most):
    life, probed, changes = ProbedTimeline(), 0, 0
    for index in range(DAY // 70):
        before = life.record
        life.fails(after=60, spoofable=True)
        life.fails_unclearly(f"team/{index}")
        changes += life.record != before
        if life.due:
            probed += 1
            assert life.probe(outcome) != "Quarantined"
    assert 1 <= probed <= most
    assert changes <= 2 * 25


def test_our_scheduler_avoids_a_node_only_until_the_probe_is_on_it():
    def tier(**probing):
        entry = health.Probing("2027-01-01T00:00:00Z", "Report", **probing)
        marked, record = node(), replace(health.HEALTHY, probing=entry)
        marked.metadata.annotations[names.HEALTH] = msgspec.json.encode(record).decode()
        return health_tier(marked)

    assert (tier(), tier(scheduled=True)) == (HealthTier.AWAITS_PROBE, HealthTier.HEALTHY)


def test_probes_are_stored_as_further_fields_of_format_1():
    stored = (
        '{"version":1,"unclear":[{"at":"2027-01-03T09:00:00Z","rule":"r","pod":"a/b"}],"probing":'
        '{"at":"2027-01-03T10:00:00Z","trigger":"Report","pod":"regang/p","uid":"u","scheduled":'
        'true},"probes":[{"at":"2027-01-02T10:00:00Z","endedAt":"2027-01-02T10:00:05Z","trigger":'
        '"Quarantine","result":"Failed","message":"m"}]}'
    )
    marked = node()
    marked.metadata.annotations[names.HEALTH] = stored
    assert msgspec.json.encode(health.read(marked)).decode() == stored
    marked.metadata.annotations[names.HEALTH] = stored.replace("2027-01-02T10:00:05Z", "soon")
    assert health.read(marked) == health.HEALTHY


SPEC, STARTED = raw_pod()["spec"], "2027-01-01T00:00:00Z"
TOO_FEW = outcomes.allocation_failed(
    f"requested number of devices unavailable for {GPU}. Requested: 8, Available: 7"
)


def ended(how):
    return statuses.finished(SPEC, STARTED, {"main": statuses.terminated(STARTED, how)}, how)


def rejected(rejection):
    return statuses.rejected(rejection, STARTED)


def wedged(*waiting):
    return statuses.wedged(SPEC, STARTED, outcomes.Wedged(*waiting))


@pytest.mark.parametrize(
    ("status", "options", "outcome"),
    [
        (ended(outcomes.Exit(0)), {}, "Passed"),
        (ended(outcomes.Exit(1)), {}, "Failed"),
        (ended(outcomes.DEADLINE_EXCEEDED), {}, "Failed"),
        (ended(outcomes.start_error()), {}, "Failed"),
        (rejected(outcomes.GPU_IS_LOST), {"contested": True}, "Failed"),
        (rejected(outcomes.no_healthy_devices()), {}, "Failed"),
        (rejected(TOO_FEW), {}, "Failed"),
        (wedged(), {"age": 600}, "Failed"),
        (
            wedged("ContainerCreating", ""),
            {"age": 600, "events": [("FailedCreatePodSandBox", "no IP addresses available")]},
            "Failed",
        ),
        (rejected(TOO_FEW), {"contested": True}, "Inconclusive"),
        (rejected(outcomes.Rejection("OutOfcpu", "no room")), {}, "Inconclusive"),
        (rejected(outcomes.SHUTTING_DOWN), {}, "Inconclusive"),
        (
            ended(outcomes.start_error('exec: "dcgmi": executable file not found')),
            {},
            "Inconclusive",
        ),
        (ended(outcomes.Exit(127)), {}, "Inconclusive"),
        (ended(outcomes.Exit(1, message="exec /bin/true: exec format error")), {}, "Inconclusive"),
        (ended(outcomes.OOM_KILLED), {}, "Inconclusive"),
        (ended(outcomes.LOST_IN_REBOOT), {}, "Inconclusive"),
        (ended(outcomes.evicted()), {}, "Inconclusive"),
        (wedged("ImagePullBackOff", "Back-off pulling image"), {"age": 600}, "Inconclusive"),
        ({"phase": "Pending"}, {"age": 600}, "Inconclusive"),
        ({"phase": "Pending"}, {"age": 20, "node": ""}, "Inconclusive"),
        (statuses.running(SPEC, STARTED, {}), {"age": DAY}, "Inconclusive"),
        ({"phase": "Pending"}, {"age": 19, "node": ""}, None),
        (wedged(), {"age": 599}, None),
        (statuses.running(SPEC, STARTED, {}), {"age": 1800}, None),
    ],
)
def test_result(status, options, outcome):
    options = {"age": 5, "node": "n", "contested": False} | options
    probe = pod(status=status, nodeName=options.pop("node"), activeDeadlineSeconds=1800)
    result = probe_result.read(probe, limits=Limits.of(Quarantine(), tainted=False), **options)
    assert (result and result.outcome) == outcome


def test_a_pod_that_exits_0_in_its_deletion_has_not_passed():
    probe = pod(status=ended(outcomes.Exit(0)), nodeName="n")
    probe.metadata.deletion_timestamp = STARTED
    assert probe_result.read(probe, 5, Limits(20, 20), contested=False).outcome == "Inconclusive"


def template(container=(), **spec):
    return {
        "spec": {"containers": [{"name": "test", "image": "theirs", **dict(container)}], **spec}
    }


@pytest.mark.parametrize(
    ("custom", "device", "image"),
    [
        (None, GPU, "ours"),
        (template(), GPU, "theirs"),
        (template(), None, "ours"),
        (template(nodeSelector={"vendor": "a"}), GPU, "theirs"),
        (template(nodeSelector={"vendor": "b"}), GPU, "ours"),
    ],
)
def test_a_template_is_used_only_on_the_nodes_that_it_suits(custom, device, image):
    chosen = probe_pod.choose_template(custom, Image("ours"), node(labels={"vendor": "a"}), device)
    assert chosen["spec"]["containers"][0]["image"] == image


@pytest.mark.parametrize(("own", "asked"), [({}, {GPU: "5"}), ({GPU: 2}, {GPU: 2})])
def test_a_probe_gets_the_free_devices_and_tolerates_all_but_kubernetes_taints(own, asked):
    taints = [{"key": "dedicated"}, {"key": "node.kubernetes.io/unschedulable"}]
    given = template({"resources": {"limits": own}})
    spec = probe_pod.build(given, node(taints=taints), {GPU: 5})["spec"]
    assert spec["containers"][0]["resources"]["limits"] == asked
    assert [each["key"] for each in spec["tolerations"]] == ["dedicated", names.TAINT]
    assert "tolerations" not in given["spec"]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (template()["spec"], "spec"),
        ({"spec": {"containers": [{"name": "test"}]}}, "image"),
        (template(nodeName="a"), "remove nodeName"),
        (template(priorityClassName="system-node-critical"), "remove priorityClassName"),
        (template(restartPolicy="Always"), "restartPolicy"),
        (template({"resources": None}), "resources"),
    ],
)
def test_a_template_that_regang_cannot_use_is_refused(given, named):
    with pytest.raises(pydantic.ValidationError) as refusal:
        Probe(template=given)
    assert any(named in f"{each['loc']} {each['msg']}" for each in refusal.value.errors())
