"""A week of faults outlives its pods, its workflows and a leader. The tests go in order."""

import csv
import io
import time

import pytest
import yaml

from regang.api import names
from regang_sandbox.api import ApiError
from regang_sandbox.waiting import until
from tests.cli.running import data, error, run
from tests.incidents.records import failure, incident, manifest
from tests.incidents.week import NODES, Week
from tests.workflows import has_our_taint, record_of, set_policy

OPEN = ("Waiting", "Restarted")


def failures_in(w, namespace=""):
    return [f for each in w.api.list("Incident", namespace) for f in each["spec"]["failures"]]


def leader(w):
    def leading():
        alive = (each for each in w.regang.replicas if each.running)
        return next((each for each in alive if each.metric("regang_leader")), None)

    return until(leading, "a leader")


@pytest.fixture(scope="module")
def w(argo_tools, module_kube):
    return module_kube


@pytest.fixture(scope="module")
def week(w):
    w.nodes.add(*NODES, inert=True, labels={"nvidia.com/gpu.product": "NVIDIA-H100"})
    for node in NODES:
        w.api.patch("Node", node, {"spec": {"providerID": f"aws:///i-{node}"}})
    apis = [w.api, w.add_namespace()]
    played = Week(apis, time.time())
    played.other = apis[1]
    # No incident is written until the pods are gone and only the standby remembers them.
    policy = {"apiVersion": names.API_VERSION, "kind": "ClusterRetryPolicy"}
    off = {"metadata": {"name": names.POLICY}, "spec": {"incidents": {"enabled": False}}}
    w.api.apply(policy | off)
    w.regang.start(replicas=2)
    first = leader(w)
    for api in apis:
        api.delete("Pod", grace=0)
    assert failures_in(w) == []
    first.kill()
    w.api.apply(policy | off | {"spec": {"mode": "Enforce"}})

    def closed():
        found = failures_in(w)
        enough = len(found) >= played.failures["rule"].total()
        return enough and not any(each["recovery"] in OPEN for each in found)

    until(closed, "every failure to be recorded", timeout=90)
    for api in apis:
        for kind in ("Workflow", "Event"):
            api.delete(kind)
        assert api.list("Pod") == api.list("Workflow") == []
    return played


def test_the_report_matches_an_independent_count(w, week):
    report = data("report", "-A", on=w)
    assert report["failures"] == week.failures["rule"].total() > 20
    for by in ("rule", "namespace", "node"):
        shares = {each["name"]: each for each in report[f"{by}s"]}
        assert {name: each["failures"] for name, each in shares.items()} == week.failures[by]
        for field, seconds in (("idleGpuHours", week.idle), ("redoneGpuHours", week.redone)):
            hours = {name: seconds[by][name] / 3600 for name in shares}
            assert {n: each[field] for n, each in shares.items()} == pytest.approx(hours, abs=1e-4)
            assert report[field] == pytest.approx(seconds[by].total() / 3600, abs=1e-4)
    assert report["secondsToRecover"]["longest"] == max(week.recoveries)
    offender = next(each for each in report["nodes"] if each["repeatOffender"])
    assert offender["providerID"] == f"aws:///i-{offender['name']}"
    assert 0 < data("report", "-A", "--since", "3d", on=w)["failures"] < report["failures"]


def test_every_format_and_the_metrics_tell_the_same(w, week):
    report = data("report", "-A", on=w)
    as_yaml = yaml.safe_load(run("report", "-A", "-o", "yaml", on=w).stdout)
    assert as_yaml["nodes"] == report["nodes"]
    total, *rows = csv.DictReader(io.StringIO(run("report", "-A", "-o", "csv", on=w).stdout))
    assert float(total["idleGpuHours"]) == report["idleGpuHours"]
    assert [r["name"] for r in rows if r["by"] == "node"] == [n["name"] for n in report["nodes"]]
    table = run("report", "-A", on=w).stdout
    assert f"{report['idleGpuHours']:,.1f} GPU-hours idle in recovery" in table
    assert "REPEAT-OFFENDER" in table and "aws:///i-gpu-" in table
    replica = leader(w)

    def published(by):
        hours = replica.metric("regang_incident_idle_gpu_hours", window="7d", by=by)
        return hours == pytest.approx(report["idleGpuHours"], abs=1e-3)

    until(lambda: all(map(published, ("rule", "namespace", "node"))), "the metrics")


def test_audit_counts_the_failures_whose_pods_are_gone(w, week):
    audit = data("audit", "-n", w.namespace, on=w)
    rules = data("report", "-n", w.namespace, on=w)["rules"]
    clear = [each for each in rules if each["name"] != "peer-lost"]
    assert audit["infrastructure"] == sum(each["failures"] for each in clear)
    hours = sum(each["idleGpuHours"] + each["redoneGpuHours"] for each in clear)
    assert audit["gpuHoursLost"] == pytest.approx(hours, abs=0.01)


def test_a_namespaces_admin_reads_its_incidents_and_no_others_and_writes_none(w, week):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole"}
    for user, name in (("viewer", "view"), ("owner", "admin")):
        binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding"}
        subjects = [{"kind": "User", "name": user}]
        binding |= {"metadata": {"name": user}, "roleRef": role | {"name": name}}
        w.api.create(binding | {"subjects": subjects})
        tenant = w.api.as_user(user)

        def listed(tenant=tenant):
            try:
                return tenant.list("Incident")
            except ApiError:
                return None

        name = until(listed, f"the {user}'s right")[0]["metadata"]["name"]
        for refused in (
            lambda t=tenant: t.list("Incident", week.other.namespace),
            lambda t=tenant: t.create(manifest(incident(failure(0), namespace=w.namespace))),
            lambda t=tenant, name=name: t.delete("Incident", name),
        ):
            with pytest.raises(ApiError, match="forbidden"):
                refused()


def test_forged_incidents_touch_no_node_and_stay_text(w, week):
    now, formula = time.time(), '=HYPERLINK("x")\x1b[31m'
    for minutes in range(10, 60, 10):
        forged = failure(-60 * minutes, start=now, restarted=0)
        w.api.create(manifest(incident(forged, namespace=w.namespace, node="gpu-0", rule=formula)))
    replica = leader(w)
    labels = {"window": "1h", "by": "rule", "name": "(others)"}
    until(lambda: replica.metric("regang_incident_failures", **labels) == 5, "the forgeries")
    node = w.api.get("Node", "gpu-0")
    assert (has_our_taint(node), record_of(node)) == (False, {})
    as_csv = run("report", "-n", w.namespace, "-o", "csv", on=w).stdout
    assert "'=HYPERLINK" in as_csv
    assert "\x1b" not in as_csv + run("report", "-n", w.namespace, on=w).stdout


def test_age_and_number_are_bounded_by_the_policy(w, week):
    recent = data("report", "-A", "--since", "72h", on=w)["failures"]
    set_policy(w, incidents={"maxAge": "72h"})
    until(lambda: len(failures_in(w)) == recent, "the old incidents to go")
    set_policy(w, incidents={"maxFailures": 4})
    until(lambda: len(failures_in(w)) == 4, "the surplus to go")
    assert len(failures_in(w, week.other.namespace)) == 2


def test_bad_input_and_an_empty_history(w, week):
    assert "such as 7d" in run("report", "--since", "7", on=w, code=2).stderr
    assert "not found" in error("report", "-n", "no-such", on=w)
    assert run("report", on=w).stdout.startswith("No incident in namespace default")
