"""Pods that were written for Coscheduling or for Volcano, and their PodGroups' status."""

from typing import NamedTuple

import pytest

from regang.api.gang import Phase
from regang.groups import membership
from regang.kube.meta import Meta
from regang_controller.controllers.podgroup.counts import PodGroupCounts
from regang_controller.scheduler.sources.pod_group import PodGroup
from tests.builders import step_pod
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, foreign, pod, set_phase, waiting
from tests.scheduler.random_cluster import thing

FLAGS = ["--scheduler-name=scheduler-plugins-scheduler", "--scheduler-name=volcano"]


class Dialect(NamedTuple):
    api_version: str
    scheduler: str
    field: str
    key: str
    scheduling: str
    finished: str
    failed: str
    subresource: str
    """Where the status is written. Volcano's CRD has none for it."""

    @property
    def kind(self):
        return f"{self.api_version}/PodGroup"

    def group(self, api, minimum, name="train", metadata=None, **spec):
        spec = {"minMember": minimum, **spec}
        return api.create(thing("PodGroup", name, self.api_version, metadata, spec=spec))

    def pods(self, count, name="train", first=0, **parts):
        parts = {"schedulerName": self.scheduler, self.field: {self.key: name}} | parts
        return [pod(f"{name}-{index}", **parts) for index in range(first, first + count)]

    def shows(self, api, phase, name="train", **counts):
        wanted = {"running": 0, "succeeded": 0, "failed": 0, "phase": phase} | counts
        api.wait(
            self.kind, name, lambda g: wanted.items() <= g["status"].items(), timeout=kit.PATIENCE
        )


COSCHEDULING = Dialect(
    "scheduling.x-k8s.io/v1alpha1",
    "scheduler-plugins-scheduler",
    *("labels", membership.COSCHEDULING_GROUP),
    *("Scheduling", "Finished", "Failed"),
    "status",
)
VOLCANO = Dialect(
    "scheduling.volcano.sh/v1beta1",
    "volcano",
    *("annotations", membership.VOLCANO_GROUP),
    *("Inqueue", "Completed", "Unknown"),
    "",
)
VOLCANO_JOBS = "batch.volcano.sh/v1alpha1"
both = pytest.mark.parametrize("dialect", [COSCHEDULING, VOLCANO], ids=["coscheduling", "volcano"])


def definition(api_version, kind, subresource=""):
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    served["subresources"] = {subresource: {}} if subresource else {}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [served | {"schema": {"openAPIV3Schema": anything}}]
    approval = {"annotations": {"api-approved.kubernetes.io": "unapproved, a test"}}
    name = f"{plural}.{group}"
    return thing("CustomResourceDefinition", name, "apiextensions.k8s.io/v1", approval, spec=spec)


DEFINITIONS = [
    definition(COSCHEDULING.api_version, "PodGroup", COSCHEDULING.subresource),
    definition(VOLCANO.api_version, "PodGroup", VOLCANO.subresource),
    definition(VOLCANO_JOBS, "Job"),
]


@pytest.fixture(scope="module")
def installed(module_kube):
    for each in DEFINITIONS:
        module_kube.api.apply(each)
    yield
    for each in DEFINITIONS:
        module_kube.api.delete(each["kind"], kit.name_of(each))


@pytest.fixture
def w(installed, tuned):
    add_nodes(tuned, 1, 8)
    return tuned


def test_neither_crd_is_needed_and_one_that_is_installed_later_is_used(tuned, request):
    api = tuned.api
    add_nodes(tuned, 1, 8)
    names = {COSCHEDULING: "first", VOLCANO: "second"}
    members = {dialect: create(api, dialect.pods(2, name)) for dialect, name in names.items()}
    bound(api, create(api, [pod("lone", schedulerName="volcano")]))
    for dialect, pods in members.items():
        text = f"its PodGroup ({dialect.api_version}) does not exist"
        waiting(api, pods, text, "WaitingForGang")

    request.getfixturevalue("installed")

    for dialect, name in names.items():
        dialect.group(api, 2, name)
    for pods in members.values():
        bound(api, pods)


@both
def test_a_group_starts_whole_and_its_status_follows_it_to_the_end(w, dialect):
    api, members = w.api, dialect.pods(3)
    dialect.group(api, 3)
    waiting(api, create(api, members[:2]), "gang train: 2 of 3 pods exist", "WaitingForGang")
    dialect.shows(api, "Pending")

    create(api, members[2:])
    bound(api, members)
    dialect.shows(api, dialect.scheduling)
    set_phase(api, members, "Running")
    dialect.shows(api, "Running", running=3)
    set_phase(api, members[:2], "Succeeded")
    dialect.shows(api, "Running", running=1, succeeded=2)
    kit.delete(api, members[:2])
    set_phase(api, members[2:], "Succeeded")
    dialect.shows(api, dialect.finished, succeeded=3)


def test_a_step_whose_sidecar_argo_killed_counts_as_succeeded():
    def ended(name, code):
        return {
            "name": name,
            "state": {"terminated": {"exitCode": code, "startedAt": "2026-01-01T00:00:00Z"}},
        }

    ends = [ended("wait", 0), ended("main", 0), ended("board", 143)]
    tally = PodGroupCounts()
    tally.put(step_pod(status={"phase": "Failed", "containerStatuses": ends}), now=0)
    counts, _ = tally.read(PodGroup(Meta(uid="group")), Phase.RUNNING, now=0)
    assert (counts.succeeded, counts.failed) == (1, 0)


@both
def test_wrong_phase(w, dialect):
    api = w.api
    dialect.group(api, 2)
    members = create(api, dialect.pods(3))
    bound(api, members)
    set_phase(api, members, "Running")

    set_phase(api, members[:1], "Failed")
    dialect.shows(api, "Running", running=2, failed=1)
    kit.delete(api, members[:1])
    set_phase(api, members[1:2], "Failed")
    dialect.shows(api, dialect.failed, running=1, failed=2)

    replacement = create(api, dialect.pods(1, first=3))
    bound(api, replacement)
    set_phase(api, replacement, "Running")
    dialect.shows(api, "Running", running=2, failed=2)


def test_wrong_phase_a_group_that_is_run_again_is_not_running_before_its_pods_are(w):
    api, dialect = w.api, COSCHEDULING
    dialect.group(api, 2)
    first, second = dialect.pods(2), dialect.pods(2, first=2)
    bound(api, create(api, first))
    set_phase(api, first, "Succeeded")
    dialect.shows(api, "Finished", succeeded=2)

    waiting(api, create(api, second[:1]), "1 of 2 pods exist", "WaitingForGang")
    dialect.shows(api, "Pending")
    create(api, second[1:])
    bound(api, second)
    set_phase(api, second, "Failed")
    dialect.shows(api, "Failed", failed=2)


def test_wrong_phase_a_group_that_was_evicted_whole_is_not_running(w):
    api, dialect = w.api, COSCHEDULING
    dialect.group(api, 2)
    members = create(api, dialect.pods(2))
    bound(api, members)
    set_phase(api, members, "Running")
    dialect.shows(api, "Running", running=2)

    create(api, [foreign("usurper", "n0", 8)])
    kit.delete(api, members)

    waiting(api, create(api, members), "0 of 2 pods fit")
    dialect.shows(api, "Scheduling")


def test_the_status_is_right_after_a_restart_and_remembers_deleted_pods(w):
    api, dialect = w.api, COSCHEDULING
    dialect.group(api, 3), dialect.group(api, 2, "partly")
    members, partly = create(api, dialect.pods(3)), create(api, dialect.pods(2, "partly"))
    bound(api, members + partly)
    set_phase(api, partly[:1], "Succeeded")
    dialect.shows(api, "Scheduling", "partly", succeeded=1)

    w.regang.disable()
    set_phase(api, members, "Running")
    kit.delete(api, partly)
    w.regang.start(flags=FLAGS)

    dialect.shows(api, "Running", running=3)
    bound(api, replacement := create(api, partly[1:]))
    set_phase(api, replacement, "Succeeded")
    dialect.shows(api, "Finished", "partly", succeeded=2)


@both
def test_only_groups_that_we_schedule_are_written_to(w, dialect):
    api, elsewhere = w.api, w.add_namespace()
    for each in (api, elsewhere):
        dialect.group(each, 1)
    dialect.group(api, 1, "handed-over"), dialect.group(api, 1, "empty")
    earlier = create(api, dialect.pods(1, "handed-over"))
    set_phase(api, earlier, "Failed")
    dialect.shows(api, dialect.failed, "handed-over", failed=1)

    set_phase(elsewhere, create(elsewhere, dialect.pods(2, schedulerName="other")), "Running")
    create(api, dialect.pods(1, "handed-over", first=1, schedulerName="other"))
    kit.catch_up(api)
    theirs = {"status": {"phase": "Running", "running": 1, "failed": 0}}
    handed_over = api.patch(dialect.kind, "handed-over", theirs, sub=dialect.subresource)
    set_phase(api, create(api, dialect.pods(1)), "Running")

    dialect.shows(api, "Running", running=1)
    assert api.get(dialect.kind, "handed-over") == handed_over
    assert "status" not in api.get(dialect.kind, "empty")
    assert "status" not in elsewhere.get(dialect.kind, "train")


def test_the_plan_is_made_from_the_pods_and_not_from_min_resources(w):
    api = w.api
    COSCHEDULING.group(api, 2, minResources={"nvidia.com/gpu": "1"})
    members = create(api, COSCHEDULING.pods(2, gpus=8))
    waiting(api, members, "1 of 2 pods fit")

    add_nodes(w, 1, 8, "more")
    bound(api, members)


def test_a_lower_min_member_takes_effect_at_once(w):
    COSCHEDULING.group(w.api, 3)
    members = create(w.api, COSCHEDULING.pods(3, gpus=4))
    waiting(w.api, members, "2 of 3 pods fit")

    w.api.patch(COSCHEDULING.kind, "train", {"spec": {"minMember": 2}})

    bound(w.api, members[:2])


def test_volcanos_minimum_for_each_task_is_kept(w):
    api = w.api
    VOLCANO.group(api, 2, minTaskMember={"master": 1, "worker": 1})
    workers = VOLCANO.pods(2, gpus=4, labels={membership.VOLCANO_ROLE: "worker"})
    master = VOLCANO.pods(1, first=2, gpus=4, labels={membership.VOLCANO_ROLE: "master"})
    waiting(api, create(api, workers), "0 of 1 pods of the task 'master' exist", "WaitingForGang")

    bound(api, create(api, master) + workers[:1])


def test_volcanos_minimum_for_each_task_yields_to_a_lower_min_member(w):
    """As a Volcano Job with `minAvailable: 2` and one task of 4 replicas declares it."""
    api = w.api
    VOLCANO.group(api, 2, minTaskMember={"worker": 4})
    workers = create(api, VOLCANO.pods(4, gpus=4, labels={membership.VOLCANO_ROLE: "worker"}))

    bound(api, workers[:2])
    set_phase(api, workers[:2], "Running")
    VOLCANO.shows(api, "Running", running=2)


def test_a_kubeflow_job_is_admitted_and_stays_so_while_it_makes_its_pods(w):
    api = w.api
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "train", "uid": "1"}
    VOLCANO.group(api, 2, metadata={"ownerReferences": [owner | {"controller": True}]})
    VOLCANO.shows(api, "Inqueue")

    set_phase(api, create(api, VOLCANO.pods(1)), "Succeeded")

    VOLCANO.shows(api, "Inqueue", succeeded=1)


def test_a_volcano_job_is_admitted_only_if_it_names_us(w):
    api = w.api
    for name, scheduler in (("theirs", "other"), ("ours", "volcano")):
        job = api.create(thing("Job", name, VOLCANO_JOBS, spec={"schedulerName": scheduler}))
        owner = {"apiVersion": VOLCANO_JOBS, "kind": "Job", "name": name, "controller": True}
        owner["uid"] = job["metadata"]["uid"]
        VOLCANO.group(api, 2, name, {"ownerReferences": [owner]})

    VOLCANO.shows(api, "Inqueue", "ours")
    assert "status" not in api.get(VOLCANO.kind, "theirs")


def test_a_rule_of_volcanos_that_is_not_modelled_is_named(w):
    VOLCANO.group(w.api, 1, networkTopology={"mode": "hard", "highestTierAllowed": 1})

    waiting(w.api, create(w.api, VOLCANO.pods(1)), "networkTopology", "Unsupported")
