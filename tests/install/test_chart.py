"""The chart, as the real helm renders it."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client import REGISTRY

import regang_controller.manager  # noqa: F401 - registers every metric
from hack import manifests
from regang_controller import settings
from regang_sandbox.api import read_documents
from tests.install.test_manual import blocks

CHART = manifests.MANIFESTS / "chart"
EVERYTHING = [
    "--set=plugin.namespaces={a,123}",
    "--set=policy.mode=Observe",
    "--set=controller.schedulerNames={volcano}",
    *(f"--set=monitoring.{part}=true" for part in ("serviceMonitor", "alerts", "dashboard")),
    "--set=monitoring.labels.release=prometheus",
]


@pytest.fixture(scope="module")
def rendered(tools):
    return read_documents(manifests.render(*EVERYTHING))


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def test_the_generated_files_are_current(tools):
    stale = [path.name for path, text in manifests.generated().items() if path.read_text() != text]
    assert stale == [], "run `make manifests`"


def test_helm_finds_no_fault_and_renders_the_same_bytes_twice(tools):
    subprocess.run([tools.helm, "lint", "--strict", CHART, *EVERYTHING], check=True)
    assert manifests.render(*EVERYTHING) == manifests.render(*EVERYTHING)


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("mode=Observe", "mode"),
        ("policy.Mode=Observe", "Mode"),
        ("policy.mode=observe", "Observe"),
        ("policy.quarantine.enable=false", "enable"),
        ("argo.namespce=workflows", "namespce"),
        ("plugin.namespaces=team-a", "array"),
        ("image.tag=20250101", "string"),
        ("controller.podLabels.team=7", "string"),
        ("plugin.env[0].vaule=1", "vaule"),
        ("controller.affinity.nodeAfinity.x=y", "nodeAfinity"),
        ("networkPolicy.metricsFrom[0].cidr=10.0.0.0/8", "cidr"),
    ],
)
def test_a_mistyped_value_stops_helm_before_it_installs_anything(tools, mistake, named):
    """Helm creates the Deployment even if the policy is refused, and that would enforce."""
    command = [tools.helm, "template", CHART, f"--set={mistake}"]
    refusal = subprocess.run(command, capture_output=True, text=True).stderr
    assert "schema" in refusal
    assert named in refusal


def test_the_schema_takes_the_manuals_policy_and_free_form_values(tools, tmp_path):
    (example,) = blocks("policy.md", "yaml")
    spec = yaml.safe_load(example)["spec"]
    controller = {"nodeSelector": {"pool": "cpu"}, "resources": {"limits": {"cpu": 2}}}
    values = {"policy": spec | {"deadNodeTimeout": None}, "controller": controller, "global": {}}
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    objects = read_documents(manifests.render(f"--values={tmp_path / 'values.yaml'}"))
    (policy,) = of_kind(objects, "ClusterRetryPolicy")
    assert policy["spec"].items() >= spec.items()


def test_an_operators_values_reach_the_pods_and_the_api_server_takes_them(kube, tmp_path):
    variable = {"name": "NO_PROXY", "value": "10.96.0.0/16"}
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    nodes = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    prometheus = [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]
    api_server = [{"ipBlock": {"cidr": "10.0.0.0/28"}}]
    values = {
        "controller": {
            "env": [variable],
            "podLabels": {"cost-center": "42"},
            "podAnnotations": {"note": "a: b\nc"},
            "affinity": {"nodeAffinity": nodes},
            "port": 9443,
        },
        "plugin": {"namespaces": ["a"], "env": [variable]},
        "networkPolicy": {"enabled": True, "metricsFrom": prometheus, "egressTo": api_server},
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    objects = read_documents(manifests.render(f"--values={tmp_path / 'values.yaml'}"))

    def stored(kind):
        (obj,) = of_kind(objects, kind)
        obj["metadata"]["namespace"] = kube.namespace
        return kube.api.create(obj, dryRun="All", fieldValidation="Strict")["spec"]

    controller, job = (stored(kind)["template"] for kind in ("Deployment", "Job"))
    policy = stored("NetworkPolicy")
    (components,) = policy["podSelector"]["matchExpressions"]
    for pod in (controller, job):
        labels = pod["metadata"]["labels"]
        assert (
            labels.items() >= {"cost-center": "42", **policy["podSelector"]["matchLabels"]}.items()
        )
        assert labels[components["key"]] in components["values"]
        assert pod["metadata"]["annotations"] == {"note": "a: b\nc"}
        assert pod["spec"]["affinity"]["nodeAffinity"] == nodes
        assert variable in pod["spec"]["containers"][0]["env"]
    assert "podAntiAffinity" in controller["spec"]["affinity"]
    assert not stored("Service")["selector"].items() <= job["metadata"]["labels"].items()
    admitted = {rule["ports"][0]["port"]: rule.get("from") for rule in policy["ingress"]}
    assert (admitted, policy["egress"]) == ({9443: None, 8080: prometheus}, [{"to": api_server}])
    (plugin,) = of_kind(objects, "ConfigMap")
    assert yaml.safe_load(plugin["data"]["sidecar.container"])["env"] == [variable]


def test_an_operators_anti_affinity_replaces_ours(tools):
    objects = read_documents(manifests.render("--set-json=controller.affinity.podAntiAffinity={}"))
    (deployment,) = of_kind(objects, "Deployment")
    assert deployment["spec"]["template"]["spec"]["affinity"] == {"podAntiAffinity": {}}


def test_a_pod_label_that_would_hide_the_pods_from_their_service_is_refused(tools):
    label = r"--set=controller.podLabels.app\.kubernetes\.io/name=mine"
    done = subprocess.run([tools.helm, "template", CHART, label], capture_output=True, text=True)
    assert "regang selects its pods by app.kubernetes.io/name" in done.stderr


def test_the_values_that_release_0_1_0_lacked_may_be_absent(tools):
    """`helm upgrade --reuse-values` leaves out the defaults of the new chart."""
    new = ("env", "podLabels", "podAnnotations", "affinity")
    absent = [f"--set=controller.{name}=null" for name in new] + ["--set=plugin.env=null"]
    old = manifests.render(*EVERYTHING, *absent, "--set=networkPolicy=null")
    assert old == manifests.render(*EVERYTHING)
    lists = [f"--set=networkPolicy.{n}=null" for n in ("webhooksFrom", "metricsFrom", "egressTo")]
    objects = read_documents(manifests.render("--set=networkPolicy.enabled=true", *lists))
    (policy,) = of_kind(objects, "NetworkPolicy")
    assert policy["spec"]["egress"] == [{}]


def test_the_controller_accepts_the_deployments_flags(rendered):
    (deployment,) = of_kind(rendered, "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert settings.parse(container["args"]).scheduler_names == ["regang", "volcano"]


def test_the_controller_learns_its_image_from_the_chart(tools, monkeypatch):
    image = ("repository=example.com/r", "tag=v2", "pullSecrets[0].name=a", "pullSecrets[1].name=b")
    objects = read_documents(manifests.render(*(f"--set=image.{each}" for each in image)))
    (deployment,) = of_kind(objects, "Deployment")
    for variable in deployment["spec"]["template"]["spec"]["containers"][0]["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value", ""))
    assert settings.parse([]).image == settings.Image("example.com/r:v2", ["a", "b"])


def test_each_plugin_namespace_gets_the_plugin(rendered):
    accounts = of_kind(rendered, "ServiceAccount")
    assert {each["metadata"]["namespace"] for each in accounts} == {"regang", "a", "123"}


def test_every_right_is_explained_and_none_is_a_wildcard():
    lines = (manifests.MANIFESTS / "install.yaml").read_text().splitlines()
    rules = [index for index, line in enumerate(lines) if line.strip().startswith("- apiGroups")]
    groups_of_rules = [index for index in rules if lines[index - 1].strip() == "rules:"]
    assert rules
    assert groups_of_rules == []
    roles = [each for each in read_documents("\n".join(lines)) if each["kind"].endswith("Role")]
    assert "*" not in json.dumps([role["rules"] for role in roles])


def test_every_pod_passes_pod_security_restricted(kube, rendered):
    api = kube.add_namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    specs = [
        each["spec"]["template"]["spec"]
        for each in rendered
        if each["kind"] in ("Deployment", "Job")
    ]
    plugin = next(m for m in of_kind(rendered, "ConfigMap") if "sidecar.container" in m["data"])
    specs.append({"containers": [yaml.safe_load(plugin["data"]["sidecar.container"])]})
    assert len(specs) == 3
    for spec in specs:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}
        api.create(pod | {"spec": spec | {"serviceAccountName": "default"}}, dryRun="All")


def test_alerts_and_dashboard_name_only_metrics_that_exist(rendered):
    (alerts,) = of_kind(rendered, "PrometheusRule")
    (board,) = [
        m["data"]["regang.json"]
        for m in of_kind(rendered, "ConfigMap")
        if "regang.json" in m["data"]
    ]
    exported = {family.name for family in REGISTRY.collect() if family.name.startswith("regang_")}

    def named_in(text):
        return {re.sub("_(total|bucket)$", "", name) for name in re.findall(r"regang_\w+", text)}

    assert named_in(json.dumps([alerts, json.loads(board)])) <= exported
