"""Through real Argo: defaultRetry changes nothing about a workflow but the step that was struck.

Each workflow runs side by side in several namespaces. The policy leaves one of them out, so it has
stock Argo. Another has regang and no fault, and each of the rest has one kind of fault.
"""

from collections import Counter, defaultdict

import pytest
import yaml

from regang.api import names
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from regang_sandbox.workspace import has_ended, steps
from tests.retries.corpus import BY_REFERENCE, CORPUS, PREREQUISITES, SHARED
from tests.workflows import cover_by_default, fence, node_name_of, phases, workflow_of

FAULTS = ("rejection", "eviction", "drain", "fence")
RBAC = "rbac.authorization.k8s.io"


class Run:
    """The workflows in one namespace, each of which suffers the fault once."""

    def __init__(self, workspace, fault, corpus):
        self.fault = fault
        self.api = workspace.add_namespace(labels={"fault": fault})
        self.started = defaultdict(Counter)
        self.struck = {}
        self.workflows = {}
        self._workspace = workspace
        self._pods = workspace.pods.within(self.api.namespace)
        self._doomed = {}
        self._pods.on_start(self._fate)
        # A fence must strike one pod only.
        count, room = (len(corpus) * 2 + 2, 1) if fault == "fence" else (2, 110)
        pool = self.api.namespace
        nodes = (f"{pool}-{index}" for index in range(count))
        workspace.nodes.add(*nodes, gpus=room, pods=room, labels={"pool": pool})
        for each in PREREQUISITES:
            self.api.create(each)

    def advance(self):
        """Inflicts the faults that are due, and returns whether every workflow has ended."""
        self.workflows = {each["metadata"]["name"]: each for each in self.api.list("Workflow")}
        for name, pod in list(self._doomed.items()):
            running = [n["name"] for n in steps(self.workflows[name]) if n["phase"] == "Running"]
            if node_name_of(pod) in running:
                self._strike(self._doomed.pop(name))
        if crashing := self.workflows.get("daemon-crash"):
            self._crash_daemon(crashing)
        return all(map(has_ended, self.workflows.values()))

    def result(self, name):
        status = self.workflows[name]["status"]
        fields = ("type", "phase", "inputs", "outputs")
        nodes = {n["name"]: [n.get(field) for field in fields] for n in status["nodes"].values()}
        # A crashed daemon ends the workflow, which may or may not see its client's end first.
        nodes = {key: node for key, node in nodes.items() if not key.startswith("daemon-crash[2]")}
        return {"phase": status["phase"], "outputs": status.get("outputs"), "nodes": nodes}

    def _fate(self, pod):
        name = workflow_of(pod)
        self.started[name][node_name_of(pod)] += 1
        if self.fault not in FAULTS or name in self.struck or pod["spec"]["nodeSelector"] == SHARED:
            return None
        self.struck[name] = node_name_of(pod)
        if self.fault == "rejection":
            return outcomes.no_healthy_devices()
        self._doomed[name] = pod
        return "echo tails; echo 0 > /tmp/x; sleep infinity"

    def _strike(self, pod):
        if self.fault == "eviction":
            self._pods.end(pod, outcomes.evicted())
        elif self.fault == "drain":
            self.api.evict(pod["metadata"]["name"])
        else:
            fence(self._workspace, pod["spec"]["nodeName"])

    def _crash_daemon(self, stored):
        """The daemon dies of its own bug while the client runs, and then the client finishes."""
        if phases(stored, "client") != ["Running"]:
            return
        victim, code = ("db", 1) if phases(stored, "db") == ["Running"] else ("client", 0)
        (node,) = steps(stored, victim)
        self._pods.end(f"daemon-crash-{victim}-{node['id'].rpartition('-')[2]}", code)


def play(workspace, corpus, faults):
    """Returns a finished Run for stock Argo, for no fault, and for each of the faults."""
    runs = {fault: Run(workspace, fault, corpus) for fault in ("stock", "none", *faults)}
    for definition in corpus:
        for run in runs.values():
            run.api.create(definition)
    waiting = set(runs)

    def all_ended():
        waiting.difference_update([fault for fault in waiting if runs[fault].advance()])
        return not waiting

    try:
        until(all_ended, "every workflow to end", timeout=240)
    except TimeoutError as error:
        for fault, run in runs.items():
            stuck = {name: phases(w) for name, w in run.workflows.items() if not has_ended(w)}
            error.add_note(f"{fault}: {stuck}")
        raise
    return runs


def assert_same_but_for_the_struck_step(runs, fault, name):
    stock, run = runs["stock"], runs[fault]
    again = Counter([run.struck[name]] if fault in FAULTS else [])
    assert stock.started[name]
    assert run.started[name] == stock.started[name] + again
    assert run.result(name) == stock.result(name)


@pytest.fixture(scope="module")
def workspace(module_argo):
    module_argo.nodes.add("shared", gpus=0, pods=500, labels=SHARED)
    covered = {"matchExpressions": [{"key": "fault", "operator": "NotIn", "values": ["stock"]}]}
    cover_by_default(
        module_argo,
        {"limit": 2, "includeStarted": True},
        namespaceSelector=covered,
        quarantine={"enabled": False},
    )
    # Argo keeps memoized results in its own namespace, where its stock role cannot write.
    own, metadata = module_argo.api.within("argo"), {"name": "memoize"}
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "update"]}]
    own.apply({"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules})
    binding = {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": metadata}
    binding["roleRef"] = {"apiGroup": RBAC, "kind": "Role", "name": "memoize"}
    own.apply(binding | {"subjects": [{"kind": "ServiceAccount", "name": "argo"}]})
    return module_argo


@pytest.fixture(scope="module")
def runs(workspace):
    # In a step's first seconds, Argo would replace a missing pod by itself.
    workspace.argo.start(env={"RECENTLY_STARTED_POD_DURATION": "0s"})
    return play(workspace, CORPUS, FAULTS)


@pytest.mark.parametrize("fault", ["none", *FAULTS])
@pytest.mark.parametrize("name", [each["metadata"]["name"] for each in CORPUS])
def test_only_the_struck_step_runs_again(runs, name, fault):
    assert_same_but_for_the_struck_step(runs, fault, name)


def test_the_corpus_fails_only_where_it_is_meant_to(runs):
    ends = runs["stock"].workflows
    failed = {name for name, stored in ends.items() if stored["status"]["phase"] != "Succeeded"}
    assert failed - {"daemon-crash"} == {"fail-fast", "exit-handler"}
    assert phases(ends["daemon-crash"], "db") == ["Failed"]


def test_the_status_finalizer_and_strict_references_change_nothing(workspace):
    workspace.argo.start(
        {"workflowRestrictions": {"templateReferencing": "Strict"}},
        {"ARGO_POD_STATUS_CAPTURE_FINALIZER": "true", "RECENTLY_STARTED_POD_DURATION": "0s"},
    )
    runs = play(workspace, [BY_REFERENCE], FAULTS)
    name = BY_REFERENCE["metadata"]["name"]
    assert runs["stock"].result(name)["phase"] == "Succeeded"
    for fault in ("none", *FAULTS):
        assert_same_but_for_the_struck_step(runs, fault, name)


def test_an_administrators_strategy_wins_whatever_its_config_map_is_called(workspace):
    config = {"metricsConfig": {"enabled": False}, "executor": {"image": "argoexec"}}
    config["workflowDefaults"] = {"spec": {"retryStrategy": {"limit": 1}}}
    metadata = {"name": "helm-release-configmap", "namespace": "argo"}
    data = {"config": yaml.safe_dump(config)}
    workspace.api.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    )
    workspace.argo.stop()
    usual = workspace.argo.process
    command = [*usual.command, f"--configmap={metadata['name']}"]
    renamed = workspace.sandbox.supervisor.process("argo-helm", command)
    renamed.env = usual.env
    renamed.start()
    try:
        runs = play(workspace, [BY_REFERENCE], ["rejection"])
    finally:
        renamed.kill()
    name = BY_REFERENCE["metadata"]["name"]
    assert_same_but_for_the_struck_step(runs, "none", name)
    struck = runs["rejection"].workflows[name]
    assert phases(struck) == ["Failed", "Succeeded"]
    assert set(runs["rejection"].started[name].values()) == {1}
    assert names.RERUNS not in struck["metadata"]["annotations"]
